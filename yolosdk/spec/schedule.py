"""The training keys of a Darknet cfg, which the `cfg` recipe follows."""

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from yolosdk.spec.base import Frozen

Policy = Literal["constant", "step", "steps", "exp", "poly", "sigmoid", "random", "sgdr"]


class CfgTraining(Frozen):
    """Names and defaults are Darknet's. `jitter`, `random` and `resize` come from the last head."""

    batch: PositiveInt = 1
    subdivisions: PositiveInt = 1
    max_batches: NonNegativeInt = 0
    learning_rate: NonNegativeFloat = 0.001
    learning_rate_min: NonNegativeFloat = 0.00001
    momentum: NonNegativeFloat = 0.9
    decay: NonNegativeFloat = 0.0001
    burn_in: NonNegativeInt = 0
    power: float = 4
    policy: Policy = "constant"
    step: PositiveInt = 1
    scale: NonNegativeFloat = 1
    steps: tuple[int, ...] = ()
    scales: tuple[NonNegativeFloat, ...] = ()
    gamma: float = 1
    sgdr_cycle: PositiveInt | None = None
    """None stands for `max_batches`."""
    sgdr_mult: PositiveInt = 2

    flip: bool = True
    hue: NonNegativeFloat | None = None
    """None where the cfg is silent, which Darknet reads as 0. A stated 0 forbids hue shifts under every recipe."""
    saturation: PositiveFloat = 1
    exposure: PositiveFloat = 1
    mosaic: bool = False
    mixup: bool = False
    jitter: NonNegativeFloat = 0.2
    resize: PositiveFloat = 1
    random: NonNegativeFloat = 0

    placement: Literal["aspect_jitter", "side_jitter", "expand_crop"] = "side_jitter"
    """How a training image is put on the canvas: as in pjreddie's Darknet, in AlexeyAB's, or in GluonCV."""
    multi_scale: Literal["fixed_range", "relative"] = "relative"
    """Under `random`: squares of 320 to 608 pixels, or the cfg's size times a random factor."""

    unsupported: tuple[str, ...] = ()
    """Each `key=value` of the cfg that changes only how Darknet trains, and that the `cfg` recipe cannot follow."""
