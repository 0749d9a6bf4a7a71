"""The terms of the assigned slots. Tensors are float32 [B, fields, N]."""

from typing import NamedTuple

from yolosdk.ops.arrays import as_float, as_index, flatten, gather, lookup, scatter_add
from yolosdk.ops.assign import Claims, Ownership, class_counts, class_places
from yolosdk.ops.box_loss import box_term
from yolosdk.ops.coding import class_probability, decode_boxes, log_softmax
from yolosdk.ops.iou import TINY, paired_iou
from yolosdk.ops.plan import Group, Tables
from yolosdk.ops.protocol import ArrayOps, Tensor
from yolosdk.ops.terms import Term, probability_term
from yolosdk.ops.truths import boxes_of

LIMB = 4096.0
"""Half of float32's 24 bits: up to this many whole numbers below it add up exactly."""


class ClaimTerms(NamedTuple):
    """Values are [B, 1, N]. Only an owner's gradients are not zero."""

    box: Term
    objectness: Term
    classes: Term


def claim_terms(
    ops: ArrayOps, group: Group, tables: Tables, claims: Claims, ownership: Ownership, raw: Tensor
) -> ClaimTerms:
    """Compute the three terms from the raw values [B, 5 + K, N] of the claimed slots."""
    head, loss = group.rules, group.rules.loss
    slots, truth = lookup(ops, tables.slots, claims.slot), boxes_of(claims.truth)
    owns, mixup = ownership.owns[:, None], claims.truth[:, 5:]
    balance = lookup(ops, tables.balance, claims.truth[:, 4]) if loss.balance else 1.0
    iou = None
    if loss.objectness.target != "one":
        iou = paired_iou(ops, decode_boxes(ops, head.coding, raw, slots), truth)

    classes, class_target = _class_term(ops, group, tables, claims, ownership, raw[:, 5:], iou)
    box = box_term(ops, head, raw, slots, truth, tables.extent, balance * loss.box.weight).times(mixup)
    if head.assignment.box_collision == "last":
        box = box.masked(ops, owns)
    else:
        box = box.masked(ops, claims.active[:, None])
        if head.assignment.box_collision == "sum_over_classes":
            below = class_probability(ops, head, raw[:, 5:]) < class_target
            rising = ops.maximum(ops.sum(as_float(ops, below), 1), 1)
            box = box.times(1 / ops.take_along_axis(rising, as_index(ops, ownership.of_claim))[:, None])
        box = Term(box.value, _sum_at_owners(ops, box.gradient, ownership))

    rules = loss.objectness
    if rules.target == "overlap":
        objectness = Term(mixup * 0, mixup * 0)
    else:
        target = 1.0 if iou is None else iou
        objectness = probability_term(
            ops, rules.form, raw[:, 4:5], target, activated=head.coding.new_coords, focal_gamma=rules.focal_gamma
        )
        objectness = objectness.times(mixup * (balance * rules.positive_weight)).masked(ops, owns)
    return ClaimTerms(box, objectness, classes.times(mixup * loss.classes.weight).masked(ops, owns))


def _class_term(
    ops: ArrayOps, group: Group, tables: Tables, claims: Claims, ownership: Ownership, raw: Tensor, iou: Tensor | None
) -> tuple[Term, Tensor]:
    """Give the term before its weights, and the targets [B, K, N]."""
    head, rules = group.rules, group.rules.loss.classes
    counts = class_counts(ops, group, claims, ownership)
    target = ops.where(counts > 0, 1 - rules.smoothing, rules.smoothing)
    if iou is not None and head.loss.objectness.target == "overlap" and head.assignment.truth_iou is not None:
        # The claims made by overlap come first, one for each slot.
        by_overlap = ops.logical_and(claims.active, claims.order < ops.shape(tables.slots)[2])
        aim = ops.where(by_overlap, iou[:, 0] * iou[:, 0] - (1 - rules.smoothing), 0.0)
        target = target + _where_claimed_once(ops, group, claims, ownership, counts, aim)

    if rules.form == "cross_entropy":
        log_p = log_softmax(ops, raw)
        term = Term(-target * log_p, ops.exp(log_p) * ops.sum(target, 1)[:, None] - target)
    else:
        activated = head.coding.new_coords or head.class_activation == "linear"
        term = probability_term(ops, rules.form, raw, target, activated=activated, focal_gamma=rules.focal_gamma)

    if balance := head.loss.balance:
        owner, backwards = as_index(ops, ownership.of_claim), ops.where(claims.active, 1 / (claims.order + 1), 0.0)
        earliest = ops.take_along_axis(ops.scatter_max(backwards * 0, owner, backwards), owner)
        extra = ops.where(ops.logical_and(claims.active, earliest == backwards), balance.first_claim_factor - 1, 0.0)
        factors = ops.permute_dims(tables.balance, (0, 2, 1))
        term = term.times(
            ops.where(
                counts > 0, factors * (1 + _where_claimed_once(ops, group, claims, ownership, counts, extra)), 1.0
            )
        )
    return Term(ops.sum(term.value, 1)[:, None], term.gradient), target


def _where_claimed_once(
    ops: ArrayOps, group: Group, claims: Claims, ownership: Ownership, counts: Tensor, values: Tensor
) -> Tensor:
    """Put values [B, N] at their class in their owner's column of [B, K, N], unless that class is claimed again."""
    values = ops.where(ownership.owns, values, 0.0) if group.rules.assignment.class_collision == "last" else values
    return ops.where(counts == 1, scatter_add(ops, counts * 0, class_places(ops, claims, ownership), values), 0.0)


def _sum_at_owners(ops: ArrayOps, values: Tensor, ownership: Ownership) -> Tensor:
    """Add up values [B, F, N] at each slot's owner, to the same bits in whatever order a device adds.

    Each value is cut into two whole numbers, relative to the largest in its sum, and those add up exactly.
    """
    _, fields, count = ops.shape(values)
    places = (
        as_index(ops, ops.arange(fields, values))[None, :, None] * count + as_index(ops, ownership.of_claim)[:, None]
    )
    flat_places, sizes = flatten(ops, places), flatten(ops, ops.abs(values))
    peak = ops.reshape(ops.scatter_max(ops.full(ops.shape(sizes), TINY, sizes), flat_places, sizes), ops.shape(values))
    scaled = values / gather(ops, peak, places) * LIMB
    high = ops.floor(scaled)
    low = ops.floor((scaled - high) * LIMB)
    high, low = [scatter_add(ops, ops.full(ops.shape(values), 0, values), places, limb) for limb in (high, low)]
    return (high + low / LIMB) / LIMB * peak
