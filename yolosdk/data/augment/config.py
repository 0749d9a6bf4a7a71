"""What may be done to a training image."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from yolosdk.spec import ModelSpec
from yolosdk.spec.base import Fraction, Frozen

Limit = Annotated[float, Field(ge=1, le=100)]
Zoom = Annotated[float, Field(ge=0.01, le=100)]
MAX_JITTER = 0.95


class Augmentation(Frozen):
    """The defaults change nothing: the image is fitted to the input as it is for prediction."""

    placement: Literal["none", "aspect_jitter", "side_jitter", "expand_crop", "scale_shift"] = "none"
    """Where the image lands on the canvas: by `fit` alone; as in pjreddie's Darknet, in AlexeyAB's or in GluonCV; or
    by `fit`, followed by a log-uniform zoom, a change of aspect and a shift."""
    fit: Literal["stretch", "letterbox"] = "stretch"
    """`aspect_jitter` always keeps the jittered aspect, whatever this says."""
    jitter: float = Field(default=0, ge=0, le=MAX_JITTER)
    """How far the width and the height, or under `side_jitter` each edge, may move, as a share of the image."""
    scale: tuple[Zoom, Zoom] = (1, 1)
    """The least and the greatest zoom. `expand_crop` has its own."""
    shift: Fraction = 0
    """Under `scale_shift`: how far the centre may move, as a share of the canvas."""
    flip: Fraction = 0
    """The probability of a left-right mirror."""
    flip_vertical: Fraction = 0
    mosaic: Fraction = 0
    """The probability that four images meet at a point within 20% to 80% of each axis."""
    mixup: Fraction = 0
    """The probability of a blend with a second picture."""
    mixup_beta: PositiveFloat | None = 1.5
    """The blend is drawn from Beta(this, this), and each box is weighted by its picture's share. None blends evenly
    and leaves the weights at 1, as AlexeyAB's Darknet does."""
    colour: Literal["hsv", "linear"] = "hsv"
    """Darknet's changes in HSV, or GluonCV's in RGB, of which each applies half the time."""
    hue: Fraction = 0
    """The greatest shift of hue, as a share of the full turn."""
    saturation: Limit = 1
    """The greatest factor. The least is its inverse under `hsv`, and as far below 1 under `linear`."""
    exposure: Limit = 1
    """Likewise."""
    brightness: Fraction = 0
    """Under `linear`: the most that is added or taken away, as a share of white."""
    fill: Literal["image_mean"] | tuple[Fraction, Fraction, Fraction] = (0.5, 0.5, 0.5)
    """The colour of the canvas."""
    interpolation: Literal["linear", "random"] = "linear"
    """`random` draws from nearest, linear, cubic, area and Lanczos."""
    min_visible: Fraction = 0
    """A box is dropped if less than this share of its area stays on the canvas."""
    min_side_px: NonNegativeFloat = 0
    """A box is dropped if it comes out narrower or lower than this."""

    @model_validator(mode="after")
    def _scale_rises(self) -> Self:
        if self.scale[0] > self.scale[1]:
            raise ValueError(f"scale is {self.scale}: give the least zoom first")
        return self

    @classmethod
    def from_cfg(cls, spec: ModelSpec) -> Self:
        """Give what the model's original framework would do with these training keys."""
        keys = spec.training
        plain = cls(
            placement=keys.placement,
            fit=spec.preprocessing.fit,
            flip=0.5 * keys.flip,
            mosaic=0.5 * keys.mosaic,
            mixup=0.5 * keys.mixup,
        )
        if keys.placement == "expand_crop":
            return plain.replace(
                mixup=float(keys.mixup),
                colour="linear",
                hue=0.1 if keys.hue is None else min(keys.hue, 1),
                saturation=1.5,
                exposure=1.5,
                brightness=32 / 255,
                fill=spec.preprocessing.mean,
                interpolation="random",
            )
        darknet = plain.replace(
            jitter=min(keys.jitter, MAX_JITTER),
            hue=min(keys.hue or 0, 1),
            saturation=_limit(keys.saturation),
            exposure=_limit(keys.exposure),
            mixup_beta=None,
        )
        if keys.placement == "aspect_jitter":
            return darknet.replace(min_side_px=0.001 * min(spec.input_size))
        zoom = _limit(keys.resize)
        # A `resize` below 1 only zooms out.
        return darknet.replace(scale=(1 / zoom, zoom if keys.resize > 1 else 1), fill="image_mean", min_side_px=1)


def _limit(factor: float) -> float:
    """Darknet draws a factor or its inverse with even odds, so a limit and its inverse mean the same."""
    return min(max(factor, 1 / factor), 100)
