"""The learning rate and the input size of each update."""

import math
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from yolosdk.spec import Size
from yolosdk.spec.base import Fraction, Frozen
from yolosdk.spec.schedule import Policy


class Moment(NamedTuple):
    """Where an update stands in its run."""

    number: int
    """From 1."""
    progress: float
    """The share of the budget that is spent once it is done."""


class Schedule(Frozen):
    """Darknet's rate policies under their own keys, and `cosine`."""

    rate: NonNegativeFloat
    policy: Policy | Literal["cosine"] = "cosine"
    final_share: Fraction = 0.02
    """`cosine` ends at this share of the rate."""
    burn_in: NonNegativeInt = 0
    """For so many updates, the rate rises as (number / burn_in) ^ power."""
    burn_in_share: float = Field(default=1, gt=0, le=1)
    """The burn-in is over after this share of the budget at the latest."""
    power: float = 1
    max_batches: NonNegativeInt = 0
    """The length that the keys below were written for. They are stretched to the budget; with 0 they count updates."""
    step: PositiveInt = 1
    scale: NonNegativeFloat = 1
    steps: tuple[int, ...] = ()
    scales: tuple[NonNegativeFloat, ...] = ()
    gamma: float = 1
    learning_rate_min: NonNegativeFloat = 0.00001
    sgdr_cycle: PositiveInt | None = None
    sgdr_mult: PositiveInt = 2

    def at(self, moment: Moment, seed: int = 0) -> float:
        warmth = max(moment.number / self.burn_in, moment.progress / self.burn_in_share) if self.burn_in else 1
        if warmth < 1:
            return self.rate * warmth**self.power
        number = round(moment.progress * self.max_batches) if self.max_batches else moment.number
        match self.policy:
            case "cosine":
                return _cosine(self.rate, self.rate * self.final_share, moment.progress)
            case "step":
                return self.rate * self.scale ** (number // self.step)
            case "steps":
                # Darknet stops at the first step that is still to come.
                passed = next((place for place, step in enumerate(self.steps) if step > number), len(self.steps))
                return self.rate * math.prod(self.scales[:passed])
            case "exp":
                return self.rate * self.gamma**number
            case "poly":
                return self.rate * max(0, 1 - moment.progress) ** self.power
            case "sigmoid":
                return self.rate / (1 + math.exp(min(700, self.gamma * (number - self.step))))
            case "random":
                return self.rate * np.random.default_rng([seed, moment.number]).random() ** self.power
            case "sgdr":
                cycle = self.sgdr_cycle or self.max_batches or number
                while number > cycle:
                    number, cycle = number - cycle, cycle * self.sgdr_mult
                return _cosine(self.rate, self.learning_rate_min, number / cycle)
        return self.rate


class Sizing(Frozen):
    """How the size of the training images varies about the model's input size."""

    kind: Literal["fixed", "fixed_range", "relative", "growing"] = "fixed"
    """Random squares within `range_px` (pjreddie, GluonCV); the size times a random factor, plus one stride
    (AlexeyAB); or from the size divided by `factor` up to the size itself, over `growth_share` of the budget."""
    range_px: tuple[PositiveInt, PositiveInt] = (320, 608)
    factor: float = Field(default=1.4, ge=1, le=4)
    growth_share: float = Field(default=0.6, gt=0, le=1)
    every: PositiveInt = 10
    """A random size lasts for so many updates."""
    final_updates: NonNegativeInt = 0
    """So many updates at the end have the largest of the random sizes, but no more than a tenth of the run."""

    def largest(self, size: Size, stride: int) -> Size:
        if self.kind == "fixed_range":
            return _scaled((max(self.range_px),) * 2, 1, stride)
        return _scaled(size, self.factor, stride, extra=1) if self.kind == "relative" else size

    def at(self, moment: Moment, size: Size, stride: int, seed: int) -> Size:
        if self.kind == "growing":
            return _scaled(size, self.factor ** min(0, moment.progress / self.growth_share - 1), stride)
        period = (moment.number - 1) // self.every
        ending = moment.progress > 0.9 and moment.number * (1 / moment.progress - 1) < self.final_updates
        if self.kind == "fixed" or ending or (self.kind == "relative" and period == 0):
            return self.largest(size, stride)
        random = np.random.default_rng([seed, period])
        if self.kind == "relative":
            return _scaled(size, random.uniform(1, self.factor) ** random.choice([-1, 1]), stride, extra=1)
        low, high = _scaled((min(self.range_px), max(self.range_px)), 1, stride)
        side = int(random.choice(np.arange(low, high + 1, stride)))
        return side, side


def _cosine(first: float, last: float, share: float) -> float:
    return last + (first - last) * (1 + math.cos(math.pi * min(share, 1))) / 2


def _scaled(size: tuple[int, ...], factor: float, stride: int, extra: int = 0) -> Size:
    height, width = (max(1, math.floor(side * factor / stride + 0.5) + extra) * stride for side in size)
    return height, width
