"""The form and weight of each term of a head's loss.

With p a probability and t its target, `bce` is -t ln p - (1 - t) ln(1 - p), and `squared` is (p - t)^2 / 2.
A truth's mixup weight multiplies its box term (after `max_delta`), and the other terms of the slots that it owns.
"""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from yolosdk.spec.base import Frozen

Form = Literal["bce", "squared"]


class BoxLoss(Frozen):
    form: Literal["coordinates", "iou", "giou", "diou", "ciou"] = "coordinates"
    """A term for each encoded coordinate, or 1 minus an overlap measure of the decoded box."""
    weight: NonNegativeFloat = 1
    centre: Form = "bce"
    """For `coordinates`. With s = `scale_x_y` and t the offset in the cell: s * form(p, (t + (s - 1) / 2) / s)."""
    size: Literal["squared", "absolute"] = "squared"
    """For `coordinates`: half the squared, or the absolute, difference from the encoded size."""
    small_box_boost: bool = True
    """For `coordinates`: multiply by 2 minus the share of the input that the truth covers."""
    min_size_px: NonNegativeFloat = 0
    """A shorter side of a truth is encoded as this length."""
    overlap_gradient: Literal["exact", "darknet"] = "exact"
    """For the overlap forms: the derivative of the loss, with boxes in pixels; or the update rule of AlexeyAB's
    Darknet, with boxes in fractions of the input, which is not a derivative."""
    max_delta: PositiveFloat | None = None
    """For the `darknet` rule: each component of a claim's weighted gradient is clipped to this."""


class Focal(Frozen):
    focal_gamma: NonNegativeFloat = 0
    """Multiply each `bce` or `squared` term by |p - t| to this power."""


class ObjectnessLoss(Focal):
    form: Form = "bce"
    positive_weight: NonNegativeFloat = 1
    negative_weight: NonNegativeFloat = 1
    target: Literal["one", "iou", "overlap"] = "one"
    """An assigned slot aims at 1, or at the IoU of its box with its owner (`rescore`). Under `overlap`
    (`objectness_smooth`) assignment plays no part and every slot has the negative weight: one that would be ignored
    aims at its best IoU m, one above `truth_iou` aims at m^2 (as does its class, unless a later claim names it), and
    all others at 0. No gradient flows through a target."""


class ClassLoss(Focal):
    form: Literal["bce", "squared", "cross_entropy"] = "bce"
    weight: NonNegativeFloat = 1
    smoothing: float = Field(default=0, ge=0, lt=0.5)
    """Targets are 1 minus this, and this."""


class ClassBalance(Frozen):
    """Darknet's `counters_per_class`."""

    factors: tuple[PositiveFloat, ...]
    """One for each class. It scales a claim's box term (before `max_delta`), the objectness term of a slot that it
    owns, and the term of each claimed class."""
    first_claim_factor: NonNegativeFloat = 1
    """Also scales the term of a slot's first claimed class, unless it is claimed again (`cls_normalizer`)."""


class EarlyPrior(Frozen):
    """Early in training, unassigned slots are drawn to their anchor in the middle of their cell.

    The term is weight * the sum of squared(p_x, 1/2), squared(p_y, 1/2), squared(z_w, 0) and squared(z_h, 0).
    """

    until_seen: PositiveInt = 12800
    weight: PositiveFloat = 0.01


class Loss(Frozen):
    box: BoxLoss = Field(default_factory=BoxLoss)
    objectness: ObjectnessLoss = Field(default_factory=ObjectnessLoss)
    classes: ClassLoss = Field(default_factory=ClassLoss)
    balance: ClassBalance | None = None
    early_prior: EarlyPrior | None = None

    @model_validator(mode="after")
    def _focal_has_a_form(self) -> Self:
        if self.classes.form == "cross_entropy" and self.classes.focal_gamma:
            raise ValueError("focal_gamma applies to the forms bce and squared: set it to 0 for cross_entropy")
        return self
