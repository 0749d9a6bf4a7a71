"""Target generation: sparse claims, and the dense view of them."""

from collections.abc import Sequence
from typing import NamedTuple

from yolosdk.ops.arrays import as_float, as_index, join, lookup, scatter_add
from yolosdk.ops.assign import Claims, assign, class_counts, settle
from yolosdk.ops.coding import encode_boxes, small_box_boost
from yolosdk.ops.heads import GroupHeads
from yolosdk.ops.plan import Group, Tables
from yolosdk.ops.protocol import ArrayOps, Tensor
from yolosdk.ops.truths import CleanTruths, PaddedTruths, boxes_of, clean_truths
from yolosdk.spec import TargetLayout


class SparseTargets(NamedTuple):
    truths: CleanTruths
    claims: tuple[Claims, ...]
    """One for each group of heads."""


class DenseTargets(NamedTuple):
    """float32, a row for each slot, in the spec's layout. A shared slot holds its owner's values."""

    objectness: Tensor
    """[B, S, 1]: the mixup weight, or 1."""
    centre: Tensor
    """[B, S, 2]: the offset from the cell's corner, in cells."""
    scale: Tensor
    """[B, S, 2]: the raw values that decode to the size."""
    weights: Tensor
    """[B, S, 2]: the small-box boost, or 1 where the spec has none."""
    classes: Tensor
    """[B, S, K]: 1 for each claimed class and 0 for the others, not smoothed."""


def sparse_targets(
    ops: ArrayOps,
    groups: Sequence[Group],
    clip_truths: bool,
    channels_last: bool,
    tables: Sequence[Tables],
    truths: PaddedTruths,
    heads: Sequence[Tensor] | None,
) -> SparseTargets:
    clean = clean_truths(ops, truths, tables[0].extent, groups[0].num_classes, clip_truths)
    claims = [
        assign(ops, group, table, clean, None if heads is None else GroupHeads(ops, group, heads, channels_last))
        for group, table in zip(groups, tables, strict=True)
    ]
    return SparseTargets(clean, tuple(claims))


def dense_targets(
    ops: ArrayOps, groups: Sequence[Group], layout: TargetLayout, tables: Sequence[Tables], targets: SparseTargets
) -> DenseTargets:
    parts = [_owned_rows(ops, *each) for each in zip(groups, tables, targets.claims, strict=True)]
    rows, owns, *fields = [join(ops, each, 2) for each in zip(*parts, strict=True)]
    rows, batch = as_index(ops, rows), ops.shape(rows)[0]
    slot_count = sum([ops.shape(table.slots)[2] for table in tables])
    arrays = []
    for values, fill in zip(fields, (0, layout.box_fill, layout.box_fill, 0, layout.class_fill), strict=True):
        width = ops.shape(values)[1]
        indices = rows * width + as_index(ops, ops.arange(width, values))[None, :, None]
        filled = ops.full((batch, slot_count, width), fill, values)
        arrays.append(scatter_add(ops, filled, indices, ops.where(owns > 0, values - fill, 0.0)))
    return DenseTargets(*arrays)


def _owned_rows(ops: ArrayOps, group: Group, tables: Tables, claims: Claims) -> tuple[Tensor, ...]:
    """Give each claim's dense row, whether it owns that row, and its values of the five arrays: all [B, F, N]."""
    ownership, boxes = settle(ops, claims, tables), boxes_of(claims.truth)
    owns = as_float(ops, ownership.owns)[:, None]
    encoded = encode_boxes(ops, group.rules, boxes, lookup(ops, tables.slots, claims.slot))
    boost = small_box_boost(boxes, tables.extent) if group.rules.loss.box.small_box_boost else owns
    classes = ops.minimum(class_counts(ops, group, claims, ownership), 1)
    rows = lookup(ops, tables.dense_rows, claims.slot)
    return rows, owns, claims.truth[:, 5:], encoded.centre, encoded.size, ops.concat([boost, boost], 1), classes
