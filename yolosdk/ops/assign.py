"""Which slots the truths claim, and which claim owns a slot."""

from typing import NamedTuple

from yolosdk.ops.arrays import as_float, as_index, flatten, gather, lookup
from yolosdk.ops.coding import decode_boxes
from yolosdk.ops.heads import GroupHeads
from yolosdk.ops.iou import best_overlap, shape_iou
from yolosdk.ops.plan import Group, Tables
from yolosdk.ops.protocol import ArrayOps, Tensor
from yolosdk.ops.truths import CleanTruths, boxes_of


class Claims(NamedTuple):
    """The sparse targets of one group of heads. An inactive claim names a real slot and holds a real box."""

    slot: Tensor
    """float32 [B, N]: counted by head, anchor, row and column."""
    active: Tensor
    """[B, N] mask."""
    truth: Tensor
    """float32 [B, 6, N]: centre and size in pixels, class, weight."""
    order: Tensor
    """float32 [B, N]: each claim's own place, from 0. The last active claim to a slot owns it."""


class Ownership(NamedTuple):
    of_slot: Tensor
    """float32 [B, S]: the owner's place among the claims, or -1."""
    of_claim: Tensor
    """float32 [B, N]: the place of the owner of an active claim's slot; an inactive claim's own place."""
    owns: Tensor
    """[B, N] mask."""


def assign(ops: ArrayOps, group: Group, tables: Tables, truths: CleanTruths, heads: GroupHeads | None) -> Claims:
    """Make a group's claims. `heads` may be None unless its rules need the predictions."""
    rules, lanes = group.rules.assignment, tables.lanes
    grid, step, stride, first_slot = lanes[:, :2], lanes[:, 2:4], lanes[:, 4:5], lanes[:, 5]
    truth_boxes = boxes_of(truths.fields)
    position = truth_boxes.centre[:, :, None] / stride  # [B, 2, R, M]
    cell = ops.clip(ops.floor(position), grid * 0, grid - 1)
    active = truths.valid[:, None]
    predicted = None
    if heads is not None and rules.needs_predictions:
        predicted = decode_boxes(ops, group.rules.coding, heads.planes(0, 4), tables.slots)

    if predicted is not None and rules.match_on == "predictions":
        sizes = _sizes_in_cell(
            ops, predicted.size, cell[:, 1, 0] * grid[:, 0, 0] + cell[:, 0, 0], group.anchor_counts[0]
        )
        fit, own_number = shape_iou(ops, truth_boxes.size, sizes), lanes[:, 8]
        best = anchor = as_float(ops, ops.argmax(fit, 1))[:, None]
    else:
        fit, own_number = shape_iou(ops, truth_boxes.size, tables.anchors), lanes[:, 7]
        best = as_float(ops, ops.argmax(fit, 1))[:, None]
        place = best + lanes[:, 6]
        anchor = ops.reshape(lookup(ops, tables.places, flatten(ops, place)), ops.shape(place))

    if rules.extra_anchor_iou is None:
        active, anchor = ops.logical_and(active, anchor >= 0), ops.maximum(anchor, 0)
    else:
        truth_places = as_index(ops, _places(ops, best[:, 0]))[:, None]
        own_fit = gather(ops, fit, as_index(ops, own_number) * ops.shape(fit)[2] + truth_places)
        active = ops.logical_and(active, ops.where(best == own_number, 2.0, own_fit) > rules.extra_anchor_iou)
        anchor = lanes[:, 8]
    if rules.neighbour_cells:
        wanted = cell + step * ops.where(position - cell < 0.5, -1.0, 1.0)
        cell = ops.clip(wanted, grid * 0, grid - 1)
        active = ops.logical_and(active, ops.sum(ops.abs(cell - wanted), 1) == 0)

    slot = first_slot + (anchor * grid[:, 1] + cell[:, 1]) * grid[:, 0] + cell[:, 0]  # [B, R, M]
    # Inactive claims all name one slot of their head, so that reading and writing them stays in the cache.
    slot = ops.where(active, slot, first_slot)
    active = flatten(ops, as_float(ops, active) + slot * 0) > 0
    truth = ops.reshape(truths.fields[:, :, None] + stride * 0, (ops.shape(slot)[0], 6, -1))
    slot = flatten(ops, slot)

    if predicted is not None and rules.truth_iou is not None:
        overlap = best_overlap(ops, predicted, truth_boxes, truths.valid, name_truth=True)
        assert overlap.truth is not None
        fields = as_index(ops, ops.arange(6, slot))[None, :, None] * ops.shape(truths.valid)[1]
        truth = ops.concat([gather(ops, truths.fields, fields + as_index(ops, overlap.truth[:, None])), truth], 2)
        active = ops.concat([overlap.iou > rules.truth_iou, active], 1)
        slot = ops.concat([_places(ops, overlap.iou), slot], 1)
    return Claims(slot, active, truth, _places(ops, slot))


def settle(ops: ArrayOps, claims: Claims, tables: Tables) -> Ownership:
    """Find the owners by a maximum, which gives the same result in whatever order a device scatters."""
    slot = as_index(ops, claims.slot)
    nobody = ops.full((ops.shape(slot)[0], ops.shape(tables.slots)[2]), -1, claims.slot)
    of_slot = ops.scatter_max(nobody, slot, ops.where(claims.active, claims.order, -1.0))
    of_claim = ops.where(claims.active, ops.take_along_axis(of_slot, slot), claims.order)
    return Ownership(of_slot, of_claim, ops.logical_and(claims.active, of_claim == claims.order))


def class_places(ops: ArrayOps, claims: Claims, ownership: Ownership) -> Tensor:
    """Give where each claim's class stands in its owner's column of a flattened [B, K, N]."""
    return as_index(ops, claims.truth[:, 4]) * ops.shape(claims.slot)[1] + as_index(ops, ownership.of_claim)


def class_counts(ops: ArrayOps, group: Group, claims: Claims, ownership: Ownership) -> Tensor:
    """Count, for each owner, the claims that name each class under the collision rule: float32 [B, K, N]."""
    batch, count = ops.shape(claims.slot)
    counted = claims.active if group.rules.assignment.class_collision == "union" else ownership.owns
    zeros = ops.full((batch, group.num_classes * count), 0, claims.slot)
    counts = ops.scatter_add(zeros, class_places(ops, claims, ownership), as_float(ops, counted))
    return ops.reshape(counts, (batch, group.num_classes, count))


def _places(ops: ArrayOps, x: Tensor) -> Tensor:
    """Number the columns of x [B, N] from 0, as float32 [B, N]."""
    batch, count = ops.shape(x)
    return ops.arange(count, x)[None] + ops.full((batch, 1), 0, x)


def _sizes_in_cell(ops: ArrayOps, sizes: Tensor, cells: Tensor, anchors: int) -> Tensor:
    """Read sizes [B, 2, S] for all anchors of one head at cells [B, M], giving [B, 2, A, M]."""
    planes = as_index(ops, ops.arange(2 * anchors, cells))[None, :, None] * (ops.shape(sizes)[2] // anchors)
    found = gather(ops, sizes, planes + as_index(ops, cells)[:, None])
    return ops.reshape(found, (ops.shape(cells)[0], 2, anchors, -1))
