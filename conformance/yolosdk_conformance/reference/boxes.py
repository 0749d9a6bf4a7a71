"""Boxes, and the measures of their overlap."""

import math
from typing import NamedTuple


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    @staticmethod
    def from_corners(left: float, top: float, right: float, bottom: float) -> "Box":
        return Box((left + right) / 2, (top + bottom) / 2, right - left, bottom - top)

    @property
    def corners(self) -> tuple[float, float, float, float]:
        return self.x - self.width / 2, self.y - self.height / 2, self.x + self.width / 2, self.y + self.height / 2

    @property
    def area(self) -> float:
        return self.width * self.height

    def as_fractions(self, input_size: tuple[int, int]) -> "Box":
        height, width = input_size
        return Box(self.x / width, self.y / height, self.width / width, self.height / height)


def shared_lengths(a: Box, b: Box) -> tuple[float, float]:
    """Give the width and height that two boxes have in common. A gap between them is negative."""
    p, q = a.corners, b.corners
    return min(p[2], q[2]) - max(p[0], q[0]), min(p[3], q[3]) - max(p[1], q[1])


def enclosing(a: Box, b: Box) -> Box:
    p, q = a.corners, b.corners
    return Box.from_corners(min(p[0], q[0]), min(p[1], q[1]), max(p[2], q[2]), max(p[3], q[3]))


def intersection(a: Box, b: Box) -> float:
    width, height = shared_lengths(a, b)
    return width * height if width > 0 and height > 0 else 0


def iou(a: Box, b: Box) -> float:
    shared = intersection(a, b)
    return shared / (a.area + b.area - shared) if shared else 0


def shape_iou(size: tuple[float, float], box: Box) -> float:
    return iou(Box(box.x, box.y, *size), box)


def squared_distance(a: Box, b: Box) -> float:
    return (a.x - b.x) ** 2 + (a.y - b.y) ** 2


def squared_diagonal(a: Box, b: Box) -> float:
    both = enclosing(a, b)
    return both.width**2 + both.height**2


def aspect_angle(box: Box, truth: Box) -> float:
    return math.atan(truth.width / truth.height) - math.atan(box.width / box.height)


def overlap(form: str, box: Box, truth: Box) -> float:
    """Give the IoU, GIoU, DIoU or CIoU, as published."""
    plain = iou(box, truth)
    if form == "iou":
        return plain
    if form == "giou":
        whole, union = enclosing(box, truth).area, box.area + truth.area - intersection(box, truth)
        return plain - (whole - union) / whole
    distance = plain - squared_distance(box, truth) / squared_diagonal(box, truth)
    if form == "diou":
        return distance
    aspect = 4 * aspect_angle(box, truth) ** 2 / math.pi**2
    alpha = aspect / (1 - plain + aspect + 1e-6)
    return distance - alpha * aspect
