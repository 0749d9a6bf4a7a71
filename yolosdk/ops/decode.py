"""Decoding every slot of every head."""

from collections.abc import Sequence
from typing import NamedTuple

from yolosdk.ops.arrays import join
from yolosdk.ops.coding import class_probability, decode_boxes, probability
from yolosdk.ops.heads import GroupHeads
from yolosdk.ops.plan import Group, Tables
from yolosdk.ops.protocol import ArrayOps, Tensor


class Decoded(NamedTuple):
    """float32, with slots in the order head, anchor, row, column."""

    boxes: Tensor
    """[B, S, 4], xyxy in the input's pixels, not clipped."""
    objectness: Tensor
    """[B, S]"""
    classes: Tensor
    """[B, S, K] probabilities. A score is this times objectness."""


def decode(
    ops: ArrayOps, groups: Sequence[Group], channels_last: bool, tables: Sequence[Tables], heads: Sequence[Tensor]
) -> Decoded:
    by_head = {}
    for group, table in zip(groups, tables, strict=True):
        raw, coding = GroupHeads(ops, group, heads, channels_last).planes(0, 5 + group.num_classes), group.rules.coding
        low, high = decode_boxes(ops, coding, raw, table.slots).corners()
        fields = [low, high, probability(ops, coding, raw[:, 4:5]), class_probability(ops, group.rules, raw[:, 5:])]
        values, start = ops.concat(fields, 1), 0
        for index, anchors in zip(group.members, group.anchor_counts, strict=True):
            rows, columns = ops.shape(heads[index])[1:3] if channels_last else ops.shape(heads[index])[2:]
            by_head[index] = values[:, :, start : start + anchors * rows * columns]
            start += anchors * rows * columns
    values = ops.permute_dims(join(ops, [by_head[index] for index in range(len(heads))], 2), (0, 2, 1))
    return Decoded(values[:, :, :4], values[:, :, 4], values[:, :, 5:])
