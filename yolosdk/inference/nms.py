"""Greedy non-maximum suppression, in bounded time and memory."""

import warnings
from typing import NamedTuple

import numpy as np

from yolosdk.errors import YoloSdkWarning

MAX_CANDIDATES = 30_000
"""The most boxes of one image that are compared. Only a network that is barely trained gives more."""
BLOCK = 128
"""So many boxes are settled at once."""
RIVALS = 512
"""So many kept boxes meet a block at once, in tables that stay in the cache."""


class Rule(NamedTuple):
    iou: float
    distance_exponent: float | None
    extent: tuple[float, float]


def suppress(
    xyxy: np.ndarray,
    scores: np.ndarray,
    class_ids: np.ndarray | None = None,
    *,
    iou: float = 0.45,
    agnostic: bool = False,
    distance_exponent: float | None = None,
    image_size: tuple[int, int] = (1, 1),
    max_candidates: int | None = None,
    max_detections: int | None = None,
) -> np.ndarray:
    """Keep each box unless its IoU with a better kept box of its class is above `iou`.

    Of equal scores, the earlier one is the better. Rows that are not finite are dropped, with a warning.

    Args:
        xyxy: [N, 4].
        agnostic: Let boxes of different classes suppress one another.
        distance_exponent: As in `Suppression`. Distances are in fractions of `image_size`, (height, width).
        max_candidates: Compare only the best so many boxes.
    Returns:
        The indices of the kept boxes, best first.
    """
    boxes, scores = np.asarray(xyxy, np.float32).reshape(-1, 4), np.asarray(scores)
    classes = np.zeros(len(boxes), np.intp) if agnostic or class_ids is None else np.asarray(class_ids)
    if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
        usable = np.isfinite(boxes).all(1) & np.isfinite(scores)
        warn_of_non_finite(int((~usable).sum()))
        order = np.flatnonzero(usable)[best(scores[usable], max_candidates or MAX_CANDIDATES)]
    else:
        order = best(scores, max_candidates or MAX_CANDIDATES)
    rule = Rule(iou, distance_exponent, (image_size[1], image_size[0]))
    # No box depends on a worse one, so the best few often settle all that is wanted.
    count = 4 * (max_detections or len(order))
    while True:
        some = order[:count]
        kept = some[_survivors(boxes[some], classes[some], rule)] if len(some) > 1 else some
        if max_detections and len(kept) >= max_detections:
            return kept[:max_detections]
        if count >= len(order):
            break
        count *= 4
    if not max_candidates and len(order) == MAX_CANDIDATES < len(scores):
        message = f"more than {MAX_CANDIDATES:,} boxes of an image pass the threshold: only the best so many are used"
        warnings.warn(message, YoloSdkWarning, stacklevel=2)
    return kept


def best(scores: np.ndarray, count: int) -> np.ndarray:
    """Give the indices of the highest `count` scores, best first. Ties go to the lower index."""
    if len(scores) <= count:
        return np.argsort(-scores, kind="stable")
    lowest = np.partition(scores, -count)[-count]
    above = np.flatnonzero(scores > lowest)
    return np.concatenate([above[best(scores[above], count)], np.flatnonzero(scores == lowest)[: count - len(above)]])


def warn_of_non_finite(count: int) -> None:
    warnings.warn(f"dropped {count} boxes with a value that is not finite", YoloSdkWarning, stacklevel=3)


def _survivors(boxes: np.ndarray, classes: np.ndarray, rule: Rule) -> np.ndarray:
    """Give the mask of the kept boxes, which come best first."""
    with np.errstate(all="ignore"):
        fields = np.empty((5, len(boxes)), np.float32)
        fields[:4], fields[4] = boxes.T, (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
        if len(boxes) <= BLOCK:
            return _settle(fields, classes, rule)
        by_class = np.argsort(classes, kind="stable")
        fields, classes, kept = fields.take(by_class, 1), classes[by_class], np.ones(len(boxes), bool)
        for start in range(0, len(boxes), BLOCK):
            # Only the block's first class can have begun in an earlier block.
            first, last = (np.searchsorted(classes, classes[start], side) for side in ("left", "right"))
            shared, block = slice(start, min(last, start + BLOCK)), slice(start, start + BLOCK)
            rivals = fields.take(first + np.flatnonzero(kept[first:start]), 1)
            for begin in range(0, rivals.shape[1], RIVALS):
                kept[shared] &= ~_overlapping(fields[:, shared], rivals[:, begin : begin + RIVALS], rule).any(1)
            left = start + np.flatnonzero(kept[block])
            kept[left] = _settle(fields.take(left, 1), classes[left], rule)
    mask = np.empty_like(kept)
    mask[by_class] = kept
    return mask


def _settle(fields: np.ndarray, classes: np.ndarray, rule: Rule) -> np.ndarray:
    """Each round makes at least one more box's fate final, and a round that changes nothing is the greedy answer."""
    rank = np.arange(len(classes))
    beats = _overlapping(fields, fields, rule) & (classes[:, None] == classes) & (rank[:, None] < rank)
    kept = ~beats.any(0)
    while ((again := ~beats[kept].any(0)) != kept).any():
        kept = again
    return kept


def _overlapping(a: np.ndarray, b: np.ndarray, rule: Rule) -> np.ndarray:
    """Compare corners and areas [5, M] with [5, N], giving a mask [M, N]."""
    sides = np.minimum(a[2:4, :, None], b[2:4, None])
    sides -= np.maximum(a[:2, :, None], b[:2, None])
    np.maximum(sides, 0, out=sides)
    shared = sides[0] * sides[1]
    overlap = shared / (a[4, :, None] + b[4] - shared)
    close: np.ndarray = overlap > rule.iou
    if rule.distance_exponent is not None:
        rows, columns = close.nonzero()
        extent = np.array(rule.extent * 2, np.float32)[:, None]
        one, other = a[:4, rows] / extent, b[:4, columns] / extent
        gap = (one[:2] + one[2:] - other[:2] - other[2:]) / 2
        enclosing = np.maximum(one[2:], other[2:]) - np.minimum(one[:2], other[:2])
        penalty = ((gap**2).sum(0) / (enclosing**2).sum(0)) ** rule.distance_exponent
        close[rows, columns] = overlap[rows, columns] - penalty > rule.iou
    return close
