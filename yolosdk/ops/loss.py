"""The loss of every kind of head. The forward pass also keeps the little of the gradient that is not zero."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from yolosdk.ops.arrays import as_float
from yolosdk.ops.assign import Claims, settle
from yolosdk.ops.claim_loss import claim_terms
from yolosdk.ops.coding import decode_boxes, probability
from yolosdk.ops.heads import GroupHeads, HeadGradient, write_gradient
from yolosdk.ops.iou import best_overlap
from yolosdk.ops.plan import Group, Tables
from yolosdk.ops.protocol import ArrayOps, Tensor
from yolosdk.ops.targets import SparseTargets, sparse_targets
from yolosdk.ops.terms import Term, probability_term
from yolosdk.ops.truths import CleanTruths, PaddedTruths, boxes_of


class LossPass(NamedTuple):
    per_image: Tensor
    """[B]"""
    summary: Tensor
    """[5]: the mean box, objectness and class terms, then the number of invalid and of clipped truths."""
    gradients: list[HeadGradient]
    """In the order of the heads."""


def loss_forward(
    ops: ArrayOps,
    groups: Sequence[Group],
    clip_truths: bool,
    channels_last: bool,
    tables: Sequence[Tables],
    heads: Sequence[Tensor],
    given: PaddedTruths | SparseTargets,
    seen: Tensor | None,
) -> LossPass:
    """Compute the loss from truths or from targets. `seen` is float32 [1], or None where no early prior applies."""
    if isinstance(given, PaddedTruths):
        given = sparse_targets(ops, groups, clip_truths, channels_last, tables, given, heads)
    parts = None
    by_head: dict[int, HeadGradient] = {}
    for group, table, claims in zip(groups, tables, given.claims, strict=True):
        own, gradients = _group_loss(
            ops, group, table, GroupHeads(ops, group, heads, channels_last), given.truths, claims, seen
        )
        parts = own if parts is None else parts + own
        by_head.update(zip(group.members, gradients, strict=True))
    counts = ops.concat([given.truths.invalid[:, None], given.truths.clipped[:, None]], 1)
    summary = ops.concat([ops.mean(parts, 0), ops.sum(counts, 0)], 0)
    return LossPass(ops.sum(parts, 1), summary, [by_head[index] for index in range(len(heads))])


def loss_backward(
    ops: ArrayOps, dtypes: Sequence[Any], channels_last: bool, gradients: Sequence[HeadGradient], upstream: Tensor
) -> list[Tensor]:
    """Give each head's gradient in its own dtype, from the gradient [B] of `per_image`."""
    pairs = zip(gradients, dtypes, strict=True)
    return [write_gradient(ops, gradient, upstream, dtype, channels_last) for gradient, dtype in pairs]


def _group_loss(
    ops: ArrayOps,
    group: Group,
    tables: Tables,
    heads: GroupHeads,
    truths: CleanTruths,
    claims: Claims,
    seen: Tensor | None,
) -> tuple[Tensor, list[HeadGradient]]:
    """Give the box, objectness and class terms of each image, [B, 3], and the heads' gradients."""
    ownership = settle(ops, claims, tables)
    raw, indices = heads.claimed(claims.slot)
    terms = claim_terms(ops, group, tables, claims, ownership, raw)
    box, objectness, classes = [ops.sum(term.value, 2) for term in terms]

    planes, free = heads.planes(0, 5), ownership.of_slot < 0
    background = _background(ops, group, tables, heads, planes, truths, free)
    objectness, plane_gradient = objectness + ops.sum(background.value, 1)[:, None], background.gradient[:, None]
    prior = group.rules.loss.early_prior
    if prior is not None and seen is not None:
        pull = (
            _prior(ops, planes).times(as_float(ops, seen < prior.until_seen) * prior.weight).masked(ops, free[:, None])
        )
        box, plane_gradient = box + ops.sum(pull.value, 2), ops.concat([pull.gradient, plane_gradient], 1)

    claim_gradient = ops.concat([term.gradient for term in terms], 1)
    return ops.concat([box, objectness, classes], 1), heads.split(plane_gradient, indices, claim_gradient)


def _background(
    ops: ArrayOps, group: Group, tables: Tables, heads: GroupHeads, planes: Tensor, truths: CleanTruths, free: Tensor
) -> Term:
    """Give the objectness term [B, S] of the slots that no claim sets."""
    head = group.rules
    assignment, rules = head.assignment, head.loss.objectness
    smooth, target, counted = rules.target == "overlap", None, free
    if assignment.ignore_iou is not None or (smooth and assignment.truth_iou is not None):
        boxes = decode_boxes(ops, head.coding, planes, tables.slots)
        above = min([iou for iou in (assignment.ignore_iou, assignment.truth_iou) if iou is not None])
        best = matched = best_overlap(ops, boxes, boxes_of(truths.fields), truths.valid, above=above).iou
        if assignment.ignore_class_probability is not None:
            matched = ops.where(
                _largest_class_probability(ops, group, heads) > assignment.ignore_class_probability, best, 0.0
            )
        limit = 2.0 if assignment.ignore_iou is None else assignment.ignore_iou
        if smooth:
            target = ops.where(matched > limit, matched, 0.0)
            if assignment.truth_iou is not None:
                target = ops.where(best > assignment.truth_iou, best * best, target)
        else:
            # Written so that a NaN stays in the loss, where the caller will see it.
            counted = ops.where(matched > limit, 0.0, as_float(ops, free)) > 0
    term = probability_term(
        ops, rules.form, planes[:, 4], target, activated=head.coding.new_coords, focal_gamma=rules.focal_gamma
    ).times(rules.negative_weight)
    return term if smooth else term.masked(ops, counted)


def _largest_class_probability(ops: ArrayOps, group: Group, heads: GroupHeads) -> Tensor:
    largest, activation = heads.largest_class_value(), group.rules.class_activation
    if activation == "softmax":
        return 1 / ops.sum(ops.exp(heads.planes(5, 5 + group.num_classes) - largest[:, None]), 1)
    return largest if activation == "linear" else probability(ops, group.rules.coding, largest)


def _prior(ops: ArrayOps, planes: Tensor) -> Term:
    centre, size = probability_term(ops, "squared", planes[:, :2], 0.5, activated=False), planes[:, 2:4]
    return Term(ops.sum(centre.value + size * size * 0.5, 1)[:, None], ops.concat([centre.gradient, size], 1))
