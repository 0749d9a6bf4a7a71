"""The loss, slot by slot. Targets and masks are settled first; the gradient is the finite difference of the rest."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from yolosdk.spec import DetectionSpec, Head, Size
from yolosdk_conformance.reference import boxes, heads, targets
from yolosdk_conformance.reference.heads import Raw, Slot
from yolosdk_conformance.reference.judge import Judge
from yolosdk_conformance.reference.slopes import darknet_direction, slope
from yolosdk_conformance.reference.targets import Claim, Label, Truth

BOX, OBJECTNESS, CLASSES = range(3)
EDGE_UNIT_PX = 20
"""Edges lie further from the origin than probabilities do, so they round more coarsely."""


class Term(NamedTuple):
    part: int
    fields: Sequence[int]
    """The raw values that it depends on."""
    value: Callable[[Raw], float]
    update: Sequence[float] | None = None
    """What stands in for the gradient, under a rule that is not a derivative."""


class Answer(NamedTuple):
    parts: np.ndarray
    """[B, 3]: each image's box, objectness and class terms."""
    gradients: list[np.ndarray]
    """For each head: the gradient of each image's own loss."""
    dense: np.ndarray
    """[B, S, 7 + K], as in `dense_rows`."""


def solve(
    judge: Judge,
    spec: DetectionSpec,
    size: Size,
    labels: Sequence[Sequence[Label]],
    tensors: Sequence[np.ndarray],
    seen: int | None = None,
) -> Answer:
    parts, gradients, dense = np.zeros((len(labels), 3)), [np.zeros(tensor.shape) for tensor in tensors], []
    for image, given in enumerate(labels):
        truths, raws = targets.usable_truths(spec, size, given), heads.raw_values(spec, size, tensors, image)
        claims = targets.claims_by_slot(judge, spec, size, truths, raws)
        dense.append(targets.dense_rows(spec, size, claims))
        for slot, raw in raws.items():
            gradient = gradients[slot.head][heads.place_of(spec, image, slot)]
            for term in SlotLoss(judge, spec.heads[slot.head], size, slot, raw, claims[slot], truths).terms(seen):
                parts[image, term.part] += term.value(raw)
                for field in term.fields:
                    gradient[field] += slope(term.value, raw, field) if term.update is None else term.update[field]
    return Answer(parts, gradients, np.array(dense))


@dataclass
class SlotLoss:
    judge: Judge
    head: Head
    size: Size
    slot: Slot
    raw: Raw
    claims: list[Claim]
    truths: list[Truth]

    def __post_init__(self) -> None:
        self.box = heads.decode_box(self.head, self.slot, self.raw)
        self.best_iou = max((boxes.iou(self.box, truth.box) for truth in self.truths), default=0)

    def terms(self, seen: int | None) -> Iterator[Term]:
        yield from self._objectness()
        prior, rule = self.head.loss.early_prior, self.head.assignment.box_collision
        if self.claims:
            aims = self._class_aims()
            yield self._classes(aims)
            share = 1.0
            if rule == "sum_over_classes":
                pairs = zip(aims, heads.class_probabilities(self.head, self.raw), strict=True)
                share /= max(1, sum(self.judge.above(target, p) for (target, _), p in pairs))
            for claim in self.claims[-1:] if rule == "last" else self.claims:
                yield self._box(claim.truth, share * claim.truth.weight)
        elif prior and seen is not None and seen < prior.until_seen:

            def drawn(raw: Raw) -> float:
                gaps = heads.logistic(raw[0]) - 0.5, heads.logistic(raw[1]) - 0.5, raw[2], raw[3]
                return prior.weight * sum(gap**2 / 2 for gap in gaps)

            yield Term(BOX, range(4), drawn)

    def _objectness(self) -> Iterator[Term]:
        loss = self.head.loss.objectness
        target, weight = 0.0, loss.negative_weight
        if loss.target == "overlap":
            if any(claim.by_overlap for claim in self.claims):
                target = self.best_iou**2
            elif self._is_ignored():
                target = self.best_iou
        elif self.claims:
            owner = self.claims[-1].truth
            target = boxes.iou(self.box, owner.box) if loss.target == "iou" else 1
            weight = loss.positive_weight * owner.weight * self._balance(owner.class_id)
        elif self._is_ignored():
            return
        self._keep_clear_of_focal_cusp(loss.focal_gamma, heads.probability(self.head, self.raw[4]), target)
        yield Term(OBJECTNESS, [4], lambda raw: weight * self._miss(loss.form, raw[4], target, loss.focal_gamma))

    def _is_ignored(self) -> bool:
        rules = self.head.assignment
        if rules.ignore_iou is None or not self.judge.above(self.best_iou, rules.ignore_iou):
            return False
        surest = max(heads.class_probabilities(self.head, self.raw))
        return rules.ignore_class_probability is None or self.judge.above(surest, rules.ignore_class_probability)

    def _class_aims(self) -> list[tuple[float, float]]:
        """Give each class's target and factor."""
        loss, named = self.head.loss, targets.claimed_classes(self.head, self.claims)
        first, *later = self.claims
        aims = []
        for class_id, p in enumerate(heads.class_probabilities(self.head, self.raw)):
            target = 1 - loss.classes.smoothing if class_id in named else loss.classes.smoothing
            factor = self._balance(class_id) if class_id in named else 1
            # A class that is named, but by no later claim, is that of the first.
            if class_id in named and all(claim.truth.class_id != class_id for claim in later):
                if loss.objectness.target == "overlap" and first.by_overlap:
                    target = self.best_iou**2
                if loss.balance:
                    factor *= loss.balance.first_claim_factor
            self._keep_clear_of_focal_cusp(loss.classes.focal_gamma, p, target)
            aims.append((target, factor))
        return aims

    def _classes(self, aims: list[tuple[float, float]]) -> Term:
        loss = self.head.loss.classes
        weight = loss.weight * self.claims[-1].truth.weight

        def value(raw: Raw) -> float:
            total = 0.0
            for z, p, (target, factor) in zip(raw[5:], heads.class_probabilities(self.head, raw), aims, strict=True):
                if loss.form == "cross_entropy":
                    total += factor * -target * math.log(p)
                elif self.head.class_activation == "linear":
                    total += factor * abs(z - target) ** loss.focal_gamma * (z - target) ** 2 / 2
                else:
                    total += factor * self._miss(loss.form, z, target, loss.focal_gamma)
            return weight * total

        return Term(CLASSES, range(5, len(self.raw)), value)

    def _box(self, truth: Truth, share: float) -> Term:
        """`share` is the part of the weight that applies after `max_delta`."""
        loss = self.head.loss.box
        weight = loss.weight * self._balance(truth.class_id)
        if loss.form == "coordinates":
            return self._coordinates(truth, share * weight)
        for place, edge in enumerate(self.box.corners):
            for other in truth.box.corners[place % 2 :: 2]:
                self.judge.above(edge, other, EDGE_UNIT_PX)
        units = self.size if loss.overlap_gradient == "darknet" else (1, 1)
        goal = truth.box.as_fractions(units)

        def value(raw: Raw) -> float:
            box = heads.decode_box(self.head, self.slot, raw).as_fractions(units)
            return share * weight * (1 - boxes.overlap(loss.form, box, goal))

        if loss.overlap_gradient == "exact":
            return Term(BOX, range(4), value)
        direction = darknet_direction(self.judge, loss.form, self.box.as_fractions(units), goal)
        if not self.head.coding.new_coords:
            direction[2:] *= np.exp(self.raw[2:4])
        limit = loss.max_delta or math.inf
        return Term(BOX, range(4), value, (-share * np.clip(weight * direction, -limit, limit)).tolist())

    def _coordinates(self, truth: Truth, weight: float) -> Term:
        loss, spread = self.head.loss.box, self.head.coding.scale_x_y
        goal = heads.encode_box(self.head, self.slot, truth.box)
        weight *= targets.small_box_boost(self.head, self.size, truth.box)
        if loss.size == "absolute":
            for field in (2, 3):
                self.judge.above(self.raw[field], goal[field])

        def value(raw: Raw) -> float:
            centre = sum(
                spread * self._miss(loss.centre, raw[f], (goal[f] + (spread - 1) / 2) / spread) for f in (0, 1)
            )
            gaps = [raw[field] - goal[field] for field in (2, 3)]
            return weight * (centre + sum(abs(gap) if loss.size == "absolute" else gap**2 / 2 for gap in gaps))

        return Term(BOX, range(4), value)

    def _miss(self, form: str, z: float, target: float, focal_gamma: float = 0) -> float:
        p = heads.probability(self.head, z)
        if form == "squared":
            miss = (p - target) ** 2 / 2
        elif self.head.coding.new_coords:
            miss = -target * math.log(p) - (1 - target) * math.log(1 - p)
        else:
            miss = math.log1p(math.exp(z)) - target * z
        return abs(p - target) ** focal_gamma * miss

    def _balance(self, class_id: int) -> float:
        return self.head.loss.balance.factors[class_id] if self.head.loss.balance else 1

    def _keep_clear_of_focal_cusp(self, gamma: float, p: float, target: float) -> None:
        if gamma and 0 < target < 1:
            self.judge.above(p, target, unit=10)
