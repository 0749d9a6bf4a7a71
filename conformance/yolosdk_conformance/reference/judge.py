"""Decisions, and how close each came to going the other way."""

import math
from collections.abc import Sequence

SAFE_GAP = 1e-4
"""Rounding to float32 moves an IoU, a probability or an offset in a cell by a tenth of this at most."""


class Judge:
    """The reference makes every comparison here, so that a random case can be redrawn if rounding could flip one."""

    def __init__(self) -> None:
        self.closest = math.inf

    @property
    def is_clear(self) -> bool:
        return self.closest > SAFE_GAP

    def above(self, value: float, limit: float, unit: float = 1) -> bool:
        self.closest = min(self.closest, abs(value - limit) / unit)
        return value > limit

    def first_best(self, values: Sequence[float]) -> int:
        best = values.index(max(values))
        for other, value in enumerate(values):
            if other != best:
                self.above(values[best], value)
        return best

    def floor(self, value: float) -> int:
        self.above(value, round(value))
        return math.floor(value)
