"""Finite differences, and the update rule that AlexeyAB's Darknet uses in place of the overlap's derivative."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from yolosdk_conformance.reference.boxes import (
    Box,
    aspect_angle,
    enclosing,
    shared_lengths,
    squared_diagonal,
    squared_distance,
)
from yolosdk_conformance.reference.judge import Judge

STEP = 1e-6


def slope(function: Callable[[list[float]], float], at: Sequence[float], place: int, step: float = STEP) -> float:
    """Differentiate by one argument, by central differences."""
    above, below = list(at), list(at)
    above[place] += step
    below[place] -= step
    return (function(above) - function(below)) / (2 * step)


def darknet_direction(judge: Judge, form: str, box: Box, truth: Box) -> np.ndarray:
    """Give the way in which Darknet moves (x, y, width, height). Both boxes are in fractions of the input."""

    def slopes(function: Callable[[Box], float]) -> np.ndarray:
        return np.array([slope(lambda values: function(Box(*values)), box, place, 1e-8) for place in range(4)])

    def shared(moved: Box) -> float:
        # Not clamped at 0: two gaps make a positive area.
        return math.prod(shared_lengths(moved, truth))

    def union(moved: Box) -> float:
        return moved.area + truth.area - shared(moved)

    sizes_doubled, direction = np.array([1, 1, 2, 2]), np.zeros(4)
    # Near a union of 0 the rule divides by rounding errors, so a wide berth counts as close.
    has_union = judge.above(union(box), 0, unit=2000 * (box.area + truth.area))
    if has_union and (form == "iou" or min(shared_lengths(box, truth)) > 0):
        direction += sizes_doubled * slopes(lambda moved: shared(moved) / union(moved))
    if form == "giou":
        direction += sizes_doubled * slopes(lambda moved: union(moved) / enclosing(moved, truth).area)
    if form in ("diou", "ciou"):
        diagonal = squared_diagonal(box, truth)
        direction += 2 / diagonal * np.array([truth.x - box.x, truth.y - box.y, 0, 0])
        growth = slopes(lambda moved: squared_diagonal(moved, truth))
        direction += squared_distance(box, truth) / diagonal**2 * np.array([-1, -1, 1, 1]) * growth
    if form == "ciou":
        angle = aspect_angle(box, truth)
        aspect = 4 * angle**2 / math.pi**2
        alpha = aspect / (1 - shared(box) / union(box) + aspect + 1e-6)
        direction += alpha * 8 * angle / math.pi**2 * np.array([0, 0, box.height, -box.width])
    return direction
