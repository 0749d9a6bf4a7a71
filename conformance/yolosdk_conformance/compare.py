"""Comparing arrays, and saying where they differ."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from yolosdk_conformance.case import Mismatch

Axis = str | Sequence[str]
"""An axis's name, or the words for each of its places."""


class Tolerance(NamedTuple):
    absolute: float
    relative: float

    def __str__(self) -> str:
        return f"{self.absolute:.3g} + {self.relative:g} * |expected|" if any(self) else "no difference"


EXACT = Tolerance(0, 0)
CLOSE = Tolerance(1e-6, 1e-5)
"""For a few float32 operations on values near 1."""
CODED = Tolerance(1e-5, 1e-5)
"""For values made from the difference of two pixel coordinates, and for sums of many products."""
PIXELS = Tolerance(1e-4, 1e-5)
GRADIENT = Tolerance(1e-5, 1e-4)
DARKNET = Tolerance(1e-4, 1e-4)
"""For gradients recorded from Darknet, and for its overlap rule, whose parts are about 100 times a true gradient's."""
HALF = Tolerance(1e-5, 1e-3)
"""For a gradient that is rounded to float16 once."""


def fields(*names: str) -> list[str]:
    return [f"field={name}" for name in names]


def compare(
    name: str,
    got: Any,
    expected: Any,
    tolerance: Tolerance = CLOSE,
    axes: Sequence[Axis] = (),
    rule: str | None = None,
) -> None:
    """Raise a `Mismatch` for the value that is furthest out. A NaN matches nothing."""
    got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    if got.shape != expected.shape:
        raise Mismatch(f"the shape of {name}", f"{got.shape}   expected: {expected.shape}", rule)
    with np.errstate(invalid="ignore"):
        excess = np.abs(got - expected) - tolerance.absolute - tolerance.relative * np.abs(expected)
    wrong = ~((excess <= 0) | (got == expected))
    if not wrong.any():
        return
    worst = np.unravel_index(np.argmax(np.where(wrong, np.nan_to_num(excess, nan=np.inf), -1)), got.shape)
    if got.ndim:
        name += f"[{', '.join(_place(axes, axis, int(index)) for axis, index in enumerate(worst))}]"
        name += f"; {wrong.sum()} of {wrong.size} values differ"
    raise Mismatch(name, f"{_number(got[worst])}   expected: {_number(expected[worst])}   allowed: {tolerance}", rule)


def require(holds: Any, where: str, got: object, expected: object, rule: str | None = None) -> None:
    if not holds:
        raise Mismatch(where, f"{got}   expected: {expected}", rule)


def _place(axes: Sequence[Axis], axis: int, index: int) -> str:
    if not axes:
        return str(index)
    return f"{axes[axis]}={index}" if isinstance(axes[axis], str) else axes[axis][index]


def _number(value: float) -> str:
    return f"{value:.6f}" if value == 0 or 1e-3 <= abs(value) < 1e9 else f"{value:.6e}"
