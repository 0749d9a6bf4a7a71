"""Between a head's raw values and boxes. Tensors are float32 [B, fields, N]; x comes before y."""

from typing import NamedTuple

from yolosdk.ops.arrays import product
from yolosdk.ops.protocol import ArrayOps, Tensor
from yolosdk.spec import BoxCoding, Head

MAX_LOG_SIZE = 25.0
"""Size logits are clipped to this, so that areas stay finite and above 0 in float32."""


class Boxes(NamedTuple):
    centre: Tensor
    size: Tensor

    def corners(self) -> tuple[Tensor, Tensor]:
        half = self.size * 0.5
        return self.centre - half, self.centre + half


def probability(ops: ArrayOps, coding: BoxCoding, raw: Tensor) -> Tensor:
    return raw if coding.new_coords else ops.sigmoid(raw)


def class_probability(ops: ArrayOps, head: Head, raw: Tensor) -> Tensor:
    """Activate raw class values [B, K, N]."""
    if head.class_activation == "softmax":
        return ops.exp(log_softmax(ops, raw))
    return raw if head.class_activation == "linear" else probability(ops, head.coding, raw)


def log_softmax(ops: ArrayOps, raw: Tensor) -> Tensor:
    shifted = raw - ops.max(raw, 1)[:, None]
    return shifted - ops.log(ops.sum(ops.exp(shifted), 1))[:, None]


def size_factor(ops: ArrayOps, coding: BoxCoding, raw: Tensor) -> Tensor:
    """Give a size as a multiple of its anchor."""
    return raw * raw * 4 if coding.new_coords else ops.exp(ops.clip(raw, -MAX_LOG_SIZE, MAX_LOG_SIZE))


def decode_boxes(ops: ArrayOps, coding: BoxCoding, raw: Tensor, slots: Tensor) -> Boxes:
    """Decode the first four fields of `raw` to pixels. `slots` holds the matching columns of `Tables.slots`."""
    offset, scale = probability(ops, coding, raw[:, :2]), coding.scale_x_y
    if scale != 1:
        offset = offset * scale - (scale - 1) / 2
    return Boxes((slots[:, :2] + offset) * slots[:, 4:], slots[:, 2:4] * size_factor(ops, coding, raw[:, 2:4]))


def encode_boxes(ops: ArrayOps, head: Head, boxes: Boxes, slots: Tensor) -> Boxes:
    """Give the centre's offset from the slot's cell, in cells, and the raw values that decode to the size."""
    smallest = head.loss.box.min_size_px
    ratio = (ops.maximum(boxes.size, smallest) if smallest else boxes.size) / slots[:, 2:4]
    size = ops.exp(ops.log(ratio) * 0.5) * 0.5 if head.coding.new_coords else ops.log(ratio)
    return Boxes(boxes.centre / slots[:, 4:] - slots[:, :2], size)


def small_box_boost(boxes: Boxes, extent: Tensor) -> Tensor:
    """Give 2 minus the share of the input that each box covers, [B, 1, N]."""
    return 2 - product(boxes.size / extent)
