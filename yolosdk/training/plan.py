"""What a run is to do, and how far it has come. Both are stored in its snapshots."""

import math
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from yolosdk.spec.base import Frozen
from yolosdk.training.recipe import Recipe

MIN_UPDATES_BETWEEN_VALIDATIONS = 100


class Plan(Frozen):
    """The budget is `updates` or `seconds`."""

    recipe: Recipe
    seed: NonNegativeInt
    updates: PositiveInt | None = None
    seconds: PositiveFloat | None = None
    train_images: PositiveInt
    val_images: PositiveInt
    options: dict[str, Any]
    """What was asked for, as a config file would say it."""

    @property
    def validate_every(self) -> int:
        """In epochs. Validating an image costs about a third of training on one."""
        for_cost = round(20 * self.val_images / 3 / self.train_images)
        for_change = math.ceil(MIN_UPDATES_BETWEEN_VALIDATIONS * self.recipe.batch / self.train_images)
        return self.recipe.validate_every or max(for_cost, for_change)


class Update(NamedTuple):
    number: int
    """From 1."""
    epoch: float
    progress: float
    """The share of the budget that is spent."""
    rate: float
    size: tuple[int, int]
    loss: float
    """The mean over the batch's images."""


class Record(Frozen):
    """One row of `results.csv`: an epoch, or the part of one with which a run ends."""

    epoch: float
    updates: int
    seconds: float
    rate: float
    loss: float
    box: float
    objectness: float
    classes: float
    map50: float | None = None
    """On `val`, where it was scored."""


class Position(BaseModel):
    """All that the loop remembers besides tensors."""

    updates: NonNegativeInt = 0
    seconds: NonNegativeFloat = 0
    setup_seconds: NonNegativeFloat = 0
    """Spent before the first update. A schedule is fitted to the rest of a budget in seconds."""
    closing_seconds: NonNegativeFloat = 0
    """What the last validation and the last save are expected to take."""
    passes: NonNegativeInt = 0
    """The subdivisions that fit in memory."""
    sums: tuple[float, float, float, float] = (0, 0, 0, 0)
    """Since the last record: the box, objectness and class terms, and the images."""
    history: list[Record] = Field(default_factory=list)
    finished: bool = False

    @property
    def scores(self) -> list[float]:
        return [record.map50 for record in self.history if record.map50 is not None]

    def progress(self, plan: Plan, number: int) -> float:
        """Give the share of the budget that is spent with update `number`, as far as the clock can tell."""
        if plan.updates is not None:
            return number / plan.updates
        assert plan.seconds is not None
        span = plan.seconds - min(self.closing_seconds, plan.seconds / 4) - self.setup_seconds
        return min(1, max(1e-9, (self.seconds - self.setup_seconds) / span)) if span > 0 else 1
