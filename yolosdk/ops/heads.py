"""Reading from and writing to head tensors. Only this file knows their layout.

A head is [B, A * (5 + K), H, W], or [B, H, W, A * (5 + K)] with channels last.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from yolosdk.ops.arrays import as_float, as_index, gather, join, scatter_add
from yolosdk.ops.plan import Group
from yolosdk.ops.protocol import ArrayOps, Dim, Tensor


class HeadGradient(NamedTuple):
    """All that is not zero in one head's gradient."""

    planes: Tensor
    """[B, F, A, H, W]: objectness alone, or the box as well."""
    indices: Tensor
    """[B, 5 + K, N]: the claims' places in the flattened head."""
    claims: Tensor
    """[B, 5 + K, N]: what is added there. Of the claims to one slot, all but one hold zeros."""


class GroupHeads:
    """The head tensors of one group."""

    def __init__(self, ops: ArrayOps, group: Group, heads: Sequence[Tensor], channels_last: bool) -> None:
        self._ops, self._group, self._channels_last = ops, group, channels_last
        self._tensors = [heads[index] for index in group.members]
        self._grids = [ops.shape(head)[1:3] if channels_last else ops.shape(head)[2:] for head in self._tensors]

    def planes(self, start: int, stop: int) -> Tensor:
        """Give the fields from `start` to `stop` of every slot, as float32 [B, stop - start, S]."""
        ops = self._ops
        axes = (0, 3, 2, 1) if self._channels_last else (0, 2, 1, 3)
        parts = [ops.permute_dims(part, axes) for part in self._fields(start, stop)]
        return as_float(ops, join(ops, [ops.reshape(part, (*ops.shape(part)[:2], -1)) for part in parts], 2))

    def largest_class_value(self) -> Tensor:
        """Give the largest raw class value of every slot, as float32 [B, S]."""
        ops = self._ops
        parts = [
            ops.permute_dims(ops.max(part, 3), (0, 2, 1)) if self._channels_last else ops.max(part, 2)
            for part in self._fields(5, 5 + self._group.num_classes)
        ]
        return as_float(ops, join(ops, [ops.reshape(part, (ops.shape(part)[0], -1)) for part in parts], 1))

    def claimed(self, slots: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Read all fields of the slots [B, N] that the claims name.

        Returns:
            float32 [B, 5 + K, N], and for each head the places that were read.
        """
        ops, width = self._ops, 5 + self._group.num_classes
        channels, indices = as_index(ops, ops.arange(width, slots))[None, :, None], []
        for anchors, cells, first_slot, claims in self._spans(ops.shape(slots)[1]):
            local = slots[:, None, claims] - first_slot
            # The half keeps the quotient off whole numbers, where a division by reciprocal could fall short.
            anchor = ops.floor((local + 0.5) / cells)
            anchor, cell = as_index(ops, anchor), as_index(ops, local - anchor * cells)
            if self._channels_last:
                indices.append((cell * anchors + anchor) * width + channels)
            else:
                indices.append(anchor * (width * cells) + cell + channels * cells)
        values = [gather(ops, head, places) for head, places in zip(self._tensors, indices, strict=True)]
        return as_float(ops, join(ops, values, 2)), indices

    def split(self, planes: Tensor, indices: list[Tensor], claims: Tensor) -> list[HeadGradient]:
        """Share a group's gradient, planes [B, F, S] and claims [B, 5 + K, N], among its heads."""
        ops, gradients = self._ops, []
        spans = zip(self._spans(ops.shape(claims)[2]), self._grids, indices, strict=True)
        for (anchors, cells, first_slot, own_claims), grid, places in spans:
            own_planes = planes[:, :, first_slot : first_slot + anchors * cells]
            own_planes = ops.reshape(own_planes, (*ops.shape(planes)[:2], anchors, *grid))
            gradients.append(HeadGradient(own_planes, places, claims[:, :, own_claims]))
        return gradients

    def _fields(self, start: int, stop: int) -> list[Tensor]:
        """Slice each head to [B, A, F, H * W], or to [B, H * W, A, F] with channels last."""
        ops, width, parts = self._ops, 5 + self._group.num_classes, []
        for head, anchors, (rows, columns) in zip(self._tensors, self._group.anchor_counts, self._grids, strict=True):
            batch = ops.shape(head)[0]
            if self._channels_last:
                parts.append(ops.reshape(head, (batch, rows * columns, anchors, width))[:, :, :, start:stop])
            else:
                parts.append(ops.reshape(head, (batch, anchors, width, rows * columns))[:, :, start:stop])
        return parts

    def _spans(self, claim_count: Dim) -> list[tuple[int, Dim, Dim, slice]]:
        """Give each head's anchors, cells, first slot and claims."""
        group, spans, first_slot, first_lane = self._group, [], 0, 0
        truths = claim_count // sum(group.lane_counts)
        for anchors, lanes, (rows, columns) in zip(group.anchor_counts, group.lane_counts, self._grids, strict=True):
            claims = (
                slice(first_lane * truths, (first_lane + lanes) * truths) if len(group.members) > 1 else slice(None)
            )
            spans.append((anchors, rows * columns, first_slot, claims))
            first_slot, first_lane = first_slot + anchors * rows * columns, first_lane + lanes
        return spans


def write_gradient(ops: ArrayOps, gradient: HeadGradient, upstream: Tensor, dtype: Any, channels_last: bool) -> Tensor:
    """Make a head's whole gradient, scaled by upstream [B]. This is the only tensor of that size that is made."""
    batch, fields, anchors, rows, columns = ops.shape(gradient.planes)
    width = ops.shape(gradient.claims)[1]
    planes = ops.astype(gradient.planes * ops.reshape(upstream, (-1, 1, 1, 1, 1)), dtype)
    claims = ops.astype(gradient.claims * ops.reshape(upstream, (-1, 1, 1)), dtype)
    if channels_last:
        axes, axis, shape = (0, 3, 4, 2, 1), 4, (batch, rows, columns, anchors * width)
    else:
        axes, axis, shape = (0, 2, 1, 3, 4), 2, (batch, anchors * width, rows, columns)
    whole = ops.pad(ops.permute_dims(planes, axes), axis, 5 - fields, width - 5)
    return ops.reshape(scatter_add(ops, whole, gradient.indices, claims), shape)
