"""Detecting in overlapping tiles of a large image, and joining what the seams divide."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from yolosdk.errors import ConfigError
from yolosdk.inference.detections import Detections
from yolosdk.spec import Size

MIN_SIDE = 32
MATCH_IOU = 0.45
"""Two tiles show the same object if its boxes agree this well inside the part that the tiles share."""
EDGE_SHARE = 0.05
"""A box that ends this near a seam, as a share of the tile's side, may have been cut there."""
FRAGMENT_SHARE = 0.7
"""A cut box is a fragment of another tile's larger box if this much of it lies inside that one."""
GREY = 128


@dataclass(frozen=True)
class Tiling:
    size: Size
    overlap: float = 0.2
    """The least share of a tile's side that it has in common with the next."""

    def __post_init__(self) -> None:
        if len(self.size) != 2 or not all(
            isinstance(side, int | np.integer) and side >= MIN_SIDE for side in self.size
        ):
            raise ConfigError(f"tile is {self.size}: give sides of {MIN_SIDE} pixels or more, such as 416")
        if not 0.05 <= self.overlap <= 0.75:
            raise ConfigError(f"overlap is {self.overlap}: give a share of the tile from 0.05 to 0.75, such as 0.2")

    def windows(self, height: int, width: int) -> np.ndarray:
        """Give full-size tiles, spread evenly from border to border: [T, 4] xyxy."""
        corners = product(self._starts(height, self.size[0]), self._starts(width, self.size[1]))
        return np.array([(left, top, left + self.size[1], top + self.size[0]) for top, left in corners])

    def _starts(self, length: int, side: int) -> list[int]:
        slack = max(length - side, 0)
        return np.linspace(0, slack, math.ceil(slack / (side * (1 - self.overlap))) + 1).round().astype(int).tolist()


def detect_tiled(
    detect: Callable[[Sequence[np.ndarray]], list[Detections]],
    pixels: np.ndarray,
    tiling: Tiling,
    batch: int,
    max_detections: int | None = None,
) -> Detections:
    height, width = pixels.shape[:2]
    windows, parts = tiling.windows(height, width), []
    for start in range(0, len(windows), batch):
        parts += detect([_cut(pixels, window) for window in windows[start : start + batch]])
    tile = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    boxes = np.concatenate([part.xyxy for part in parts]) + windows[tile][:, [0, 1, 0, 1]]
    scores = np.concatenate([part.confidence for part in parts])
    classes = np.concatenate([part.class_id for part in parts])
    leaders, joined = join_across_seams(np.minimum(boxes, (width, height) * 2), scores, classes, tile, windows)
    leaders, joined = leaders[:max_detections], joined[:max_detections].astype(np.float32)
    return replace(
        parts[0], xyxy=joined, confidence=scores[leaders], class_id=classes[leaders], width=width, height=height
    )


def join_across_seams(
    boxes: np.ndarray, scores: np.ndarray, classes: np.ndarray, tile: np.ndarray, windows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Group the views of each object, at most one from each tile, with the best matches first.

    Args:
        boxes: [N, 4] xyxy in the whole image.
        tile: [N], ascending: the row of `windows` in which each box was found.
    Returns:
        Each object's best-scoring index, and its box, by falling score.
    """
    trusted, kept = _away_from_seams(windows), _areas(boxes) > 0
    matches: list[tuple[float, int, int]] = []
    for ours, theirs, shared in _neighbours(boxes, classes, tile, windows):
        matches += _matches(boxes, ours, theirs, shared)
        for own, rival in ((ours, theirs), (theirs, ours)):
            kept[own] &= ~_fragments(boxes[own], trusted[tile[own[0]]], boxes[rival], trusted[tile[rival[0]]])
    groups = {index: [index] for index in np.flatnonzero(kept).tolist()}
    for _, first, second in sorted(matches, reverse=True):
        one, other = groups.get(first), groups.get(second)
        if one and other and set(tile[one]).isdisjoint(tile[other]):
            one += other
            groups.update(dict.fromkeys(other, one))
    ranked = [sorted(group, key=lambda member: -scores[member]) for index, group in groups.items() if group[0] == index]
    ranked.sort(key=lambda group: -scores[group[0]])
    joined = [_whole_box(boxes[group], trusted[tile[group]]) for group in ranked]
    return np.array([group[0] for group in ranked], dtype=np.intp), np.reshape(joined, (-1, 4))


def _cut(pixels: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Where the image is smaller than a tile, fill the rest, so that objects keep their scale."""
    left, top, right, bottom = window
    part = pixels[top:bottom, left:right]
    missing = (0, bottom - top - part.shape[0]), (0, right - left - part.shape[1]), (0, 0)
    return np.pad(part, missing, constant_values=GREY)


def _common(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    corners = np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:])
    return np.concatenate(corners, axis=-1)


def _areas(boxes: np.ndarray) -> np.ndarray:
    return np.maximum(boxes[..., 2:] - boxes[..., :2], 0).prod(axis=-1)


def _holds(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    return (_common(outer, inner) == inner).all(axis=-1)


def _neighbours(
    boxes: np.ndarray, classes: np.ndarray, tile: np.ndarray, windows: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each pair of tiles and each class, give both tiles' boxes in the part that they share, and that part."""
    members = np.split(np.arange(len(tile)), np.searchsorted(tile, np.arange(1, len(windows))))
    for first in np.unique(tile):
        shared = _common(windows[first], windows)
        for second in first + 1 + np.flatnonzero(_areas(shared[first + 1 :])):
            ours, theirs = (
                members[side][_areas(_common(boxes[members[side]], shared[second])) > 0] for side in (first, second)
            )
            for class_id in np.intersect1d(classes[ours], classes[theirs]):
                yield ours[classes[ours] == class_id], theirs[classes[theirs] == class_id], shared[second]


def _matches(
    boxes: np.ndarray, ours: np.ndarray, theirs: np.ndarray, shared: np.ndarray
) -> Iterator[tuple[float, int, int]]:
    """Compare boxes only inside what both tiles show, where a whole view and a cut one look alike."""
    one, other = _common(boxes[ours], shared)[:, None], _common(boxes[theirs], shared)
    overlap = _areas(_common(one, other))
    iou = overlap / (_areas(one) + _areas(other) - overlap)
    row, column = np.nonzero(iou > MATCH_IOU)
    return zip(iou[row, column].tolist(), ours[row].tolist(), theirs[column].tolist(), strict=True)


def _fragments(own: np.ndarray, own_trusted: np.ndarray, rivals: np.ndarray, rival_trusted: np.ndarray) -> np.ndarray:
    """Mark boxes at a seam that lie in a larger box of a tile with a clear view. Networks misjudge such slivers."""
    area = _areas(own)[:, None]
    covered = (_areas(_common(own[:, None], rivals)) > FRAGMENT_SHARE * area) & (_areas(rivals) > area)
    return covered.any(axis=1) & ~_holds(own_trusted, own) & _holds(rival_trusted, own)


def _away_from_seams(windows: np.ndarray) -> np.ndarray:
    """Shrink each tile by a margin, on the sides that are not the image's border."""
    border = np.concatenate([windows[:, :2].min(axis=0), windows[:, 2:].max(axis=0)])
    margin = np.tile(windows[0, 2:] - windows[0, :2], 2) * (EDGE_SHARE, EDGE_SHARE, -EDGE_SHARE, -EDGE_SHARE)
    return np.where(windows == border, windows, windows + margin)


def _whole_box(views: np.ndarray, trusted: np.ndarray) -> np.ndarray:
    """Take the best view from a tile that shows the whole object. If no tile does, span all views."""
    span = np.concatenate([views[:, :2].min(axis=0), views[:, 2:].max(axis=0)])
    whole = _holds(trusted, span)
    return views[whole.argmax()] if whole.any() else span
