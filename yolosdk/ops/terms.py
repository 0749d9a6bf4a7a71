"""The elementwise forms of the loss, each with its derivative."""

from typing import NamedTuple

from yolosdk.ops.protocol import ArrayOps, Tensor

SMALLEST_PROBABILITY = 1e-7


class Term(NamedTuple):
    value: Tensor
    gradient: Tensor
    """With respect to the head's raw values."""

    def times(self, weight: Tensor | float) -> "Term":
        if isinstance(weight, int | float) and weight == 1:
            return self
        return Term(self.value * weight, self.gradient * weight)

    def masked(self, ops: ArrayOps, mask: Tensor) -> "Term":
        """Select, because multiplying by 0 would let an infinity through as NaN."""
        return Term(ops.where(mask, self.value, 0.0), ops.where(mask, self.gradient, 0.0))


def probability_term(
    ops: ArrayOps, form: str, raw: Tensor, target: Tensor | None, *, activated: bool, focal_gamma: float = 0
) -> Term:
    """Compare the logistic of `raw` with `target`, or `raw` itself if it is `activated`. None is a target of 0."""
    p = raw if activated else ops.sigmoid(raw)
    error = p if target is None else p - target
    if form == "squared":
        term = Term(error * error * 0.5, error if activated else error * p * (1 - p))
    elif activated:
        safe = ops.clip(p, SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
        against = -ops.log(1 - safe)
        value = against if target is None else against - target * (ops.log(safe) + against)
        term = Term(value, error / (safe * (1 - safe)))
    else:
        term = Term(ops.softplus(raw) if target is None else ops.softplus(raw) - target * raw, error)
    if not focal_gamma:
        return term
    square = ops.maximum(error * error, 1e-30)
    factor = ops.exp(ops.log(square) * (focal_gamma / 2))
    log_slope = error / square * focal_gamma
    log_slope = log_slope if activated else log_slope * p * (1 - p)
    return Term(term.value * factor, (term.gradient + term.value * log_slope) * factor)


def distance_term(ops: ArrayOps, form: str, error: Tensor) -> Term:
    if form == "squared":
        return Term(error * error * 0.5, error)
    return Term(ops.abs(error), ops.where(error > 0, 1.0, ops.where(error < 0, -1.0, 0.0)))
