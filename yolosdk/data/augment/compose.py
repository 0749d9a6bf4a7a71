"""One training picture, from one image, a mosaic of four, or a blend of two such pictures."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from yolosdk.data.augment.colour import recolour
from yolosdk.data.augment.config import Augmentation
from yolosdk.data.augment.placement import place
from yolosdk.data.augment.warp import warp


class Source(NamedTuple):
    pixels: np.ndarray
    """uint8 [H, W, C], which is only read."""
    boxes: np.ndarray
    """float64 [N, 4], in these pixels."""
    classes: np.ndarray


class Labels(NamedTuple):
    boxes: np.ndarray
    """float32 [N, 4], within the picture and with area."""
    classes: np.ndarray
    weights: np.ndarray
    """float32 [N]"""


def compose(sources: Iterator[Source], out: np.ndarray, config: Augmentation, rng: np.random.Generator) -> Labels:
    """Paint all of `out`, uint8 [H, W, C], from the first of `sources` and as many more as the draw needs."""
    first = _picture(sources, out, config, rng)
    if rng.random() >= config.mixup:
        return first
    other = np.empty_like(out)
    second = _picture(sources, other, config, rng)
    share = 0.5 if config.mixup_beta is None else rng.beta(config.mixup_beta, config.mixup_beta)
    cv2.addWeighted(out, share, other, 1 - share, 0, dst=out)
    if config.mixup_beta is not None:
        first.weights[:], second.weights[:] = share, 1 - share
    return _joined([first, second])


def _picture(sources: Iterator[Source], out: np.ndarray, config: Augmentation, rng: np.random.Generator) -> Labels:
    rows, columns = out.shape[:2]
    if rng.random() >= config.mosaic or min(rows, columns) < 2:
        return _tile(next(sources), out, slice(0, rows), slice(0, columns), config, rng)
    row, column = (min(max(round(side * rng.uniform(0.2, 0.8)), 1), side - 1) for side in (rows, columns))
    windows = [
        (down, across)
        for down in (slice(0, row), slice(row, rows))
        for across in (slice(0, column), slice(column, columns))
    ]
    shuffled = [windows[index] for index in rng.permutation(4).tolist()]
    return _joined([_tile(next(sources), out, down, across, config, rng) for down, across in shuffled])


def _tile(
    source: Source, out: np.ndarray, down: slice, across: slice, config: Augmentation, rng: np.random.Generator
) -> Labels:
    """Place an image as if it had the whole canvas, and show it through one window."""
    rows, columns = out.shape[:2]
    rect, kept = place((source.pixels.shape[0], source.pixels.shape[1]), source.boxes, (rows, columns), config, rng)
    rect = rect.moved(_slide(rect.left, rect.width, across, columns), _slide(rect.top, rect.height, down, rows))
    window = out[down, across]
    boxes, visible = warp(source.pixels, source.boxes, rect, window, config, rng)
    recolour(window, config, rng)

    boxes = (boxes + [across.start, down.start] * 2).astype(np.float32)
    side = (boxes[:, 2:] - boxes[:, :2]).min(axis=1)
    keep = (side > 0) & (side >= config.min_side_px) & (visible >= config.min_visible)
    if kept is not None:
        keep &= kept
    return Labels(boxes[keep], source.classes[keep], np.ones(np.count_nonzero(keep), np.float32))


def _slide(start: float, length: float, window: slice, side: int) -> float:
    """Give the move into a window's own pixels that brings the image's visible corner to where the tiles meet."""
    if window.start > 0:
        return -max(start, 0)
    return window.stop - min(start + length, side) if window.stop < side else 0


def _joined(parts: Sequence[Labels]) -> Labels:
    return Labels(*map(np.concatenate, zip(*parts, strict=True)))
