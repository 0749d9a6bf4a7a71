"""Slots, and what their raw values mean."""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from yolosdk.spec import DetectionSpec, Head, Size
from yolosdk_conformance.reference.boxes import Box

Raw = Sequence[float]
"""One slot's x, y, w, h, objectness and classes, as the network gives them."""


class Slot(NamedTuple):
    head: int
    anchor: int
    row: int
    column: int

    def __str__(self) -> str:
        return f"head={self.head}, anchor={self.anchor}, row={self.row}, column={self.column}"


def slots_of(spec: DetectionSpec, size: Size, index: int) -> list[Slot]:
    """List one head's slots by anchor, row and column."""
    head = spec.heads[index]
    lengths = len(head.anchors.mask), size[0] // head.stride, size[1] // head.stride
    return [Slot(index, *place) for place in product(*map(range, lengths))]


def all_slots(spec: DetectionSpec, size: Size) -> list[Slot]:
    return [slot for index in range(len(spec.heads)) for slot in slots_of(spec, size, index)]


def place_of(spec: DetectionSpec, image: int, slot: Slot) -> tuple[int, slice, int, int]:
    """Give the index of a slot's values in its head, [B, A * (5 + K), H, W]."""
    fields = 5 + spec.num_classes
    return image, slice(slot.anchor * fields, (slot.anchor + 1) * fields), slot.row, slot.column


def raw_values(spec: DetectionSpec, size: Size, heads: Sequence[np.ndarray], image: int) -> dict[Slot, Raw]:
    return {slot: heads[slot.head][place_of(spec, image, slot)].tolist() for slot in all_slots(spec, size)}


def logistic(z: float) -> float:
    return (1 + math.tanh(z / 2)) / 2


def probability(head: Head, z: float) -> float:
    return z if head.coding.new_coords else logistic(z)


def class_probabilities(head: Head, raw: Raw) -> list[float]:
    if head.class_activation == "softmax":
        return [math.exp(z) / sum(map(math.exp, raw[5:])) for z in raw[5:]]
    return [z if head.class_activation == "linear" else probability(head, z) for z in raw[5:]]


def anchor_px(head: Head, slot: Slot) -> tuple[float, float]:
    return head.anchors.sizes_px[head.anchors.mask[slot.anchor]]


def decode_box(head: Head, slot: Slot, raw: Raw) -> Box:
    spread = head.coding.scale_x_y
    x, y = (
        (cell + spread * probability(head, z) - (spread - 1) / 2) * head.stride
        for cell, z in ((slot.column, raw[0]), (slot.row, raw[1]))
    )
    width, height = (
        anchor * (4 * z**2 if head.coding.new_coords else math.exp(z))
        for anchor, z in zip(anchor_px(head, slot), raw[2:4], strict=True)
    )
    return Box(x, y, width, height)


def encode_box(head: Head, slot: Slot, box: Box) -> list[float]:
    """Give the centre's offsets from the cell's corner, then the raw values that decode to the size."""
    ratios = [
        max(side, head.loss.box.min_size_px) / anchor
        for side, anchor in zip((box.width, box.height), anchor_px(head, slot), strict=True)
    ]
    sizes = [math.sqrt(ratio / 4) if head.coding.new_coords else math.log(ratio) for ratio in ratios]
    return [box.x / head.stride - slot.column, box.y / head.stride - slot.row, *sizes]


def decode(spec: DetectionSpec, size: Size, heads: Sequence[np.ndarray]) -> np.ndarray:
    """Give [B, S, 5 + K]: corners in pixels, objectness and class probabilities."""

    def row(slot: Slot, raw: Raw) -> list[float]:
        head = spec.heads[slot.head]
        return [*decode_box(head, slot, raw).corners, probability(head, raw[4]), *class_probabilities(head, raw)]

    images = [raw_values(spec, size, heads, image) for image in range(len(heads[0]))]
    return np.array([[row(slot, raw) for slot, raw in image.items()] for image in images])
