"""Counting what had to be mended in a dataset, and mending its boxes."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from yolosdk.data.images import Header

MISSING_IMAGES = "missing images"
MISSING_LABELS = "missing label files"
# Fractions with six decimals overshoot the edge by less than this. That is rounding, and not a fault.
_ROUNDING_PX = 0.01


@dataclass
class Repairs:
    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)

    def add(self, reason: str, place: object, count: int = 1) -> None:
        if count:
            self.counts[reason] += count
            self.examples.setdefault(reason, str(place))


def repair_boxes(
    boxes: np.ndarray, limits: np.ndarray, repairs: Repairs, place_of: Callable[[int], object]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Put corners in order and clip them to the image.

    Args:
        boxes: [N, 4] xyxy.
        limits: [N, 2], the width and height of each box's image.
    Returns:
        The boxes in order, the same clipped, and bool [N]: which have any area left.
    """
    ordered = np.hstack([np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])])
    clipped = ordered.clip(0, np.tile(limits, 2))
    empty = (ordered[:, 2:] == ordered[:, :2]).any(axis=1)
    kept = np.asarray((clipped[:, 2:] > clipped[:, :2]).all(axis=1))
    found = {
        "boxes of zero size, dropped": empty,
        "boxes outside their image, dropped": ~kept & ~empty,
        "boxes with swapped corners": kept & (ordered != boxes).any(axis=1),
        "boxes clipped to their image": kept & (np.abs(clipped - ordered) > _ROUNDING_PX).any(axis=1),
    }
    for reason, rows in found.items():
        if rows.any():
            repairs.add(reason, place_of(int(rows.argmax())), int(rows.sum()))
    return ordered, clipped, kept


def turned_upright(boxes: np.ndarray, header: Header) -> np.ndarray:
    """Move xyxy boxes that were drawn on the stored pixels to the upright image, for orientations 5 to 8."""
    height, width = header.size
    turned = boxes[:, [1, 0, 3, 2]]
    if header.orientation in (6, 7):
        turned[:, [0, 2]] = width - turned[:, [2, 0]]
    if header.orientation in (7, 8):
        turned[:, [1, 3]] = height - turned[:, [3, 1]]
    return turned
