"""One detection head: its anchors, how it codes boxes, and how it is trained."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from yolosdk.spec.assignment import Assignment
from yolosdk.spec.base import Frozen
from yolosdk.spec.loss import Loss

MAX_ANCHORS = 256


class AnchorSet(Frozen):
    """Prior box sizes as (width, height), and which of them one head predicts."""

    sizes_px: tuple[tuple[PositiveFloat, PositiveFloat], ...] = Field(min_length=1, max_length=MAX_ANCHORS)
    mask: tuple[NonNegativeInt, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _mask_in_range(self) -> Self:
        highest, count = max(self.mask), len(self.sizes_px)
        if highest >= count:
            raise ValueError(f"mask names anchor {highest}, but there are {count}: use 0 to {count - 1}")
        if len(set(self.mask)) < len(self.mask):
            raise ValueError(f"mask {list(self.mask)} names an anchor twice: remove the repeat")
        return self

    @property
    def own_px(self) -> tuple[tuple[float, float], ...]:
        """The sizes that this head predicts, in the order of its channels."""
        return tuple(self.sizes_px[index] for index in self.mask)


class BoxCoding(Frozen):
    """How raw values z become a box. Without `new_coords`, p = logistic(z) and a size is anchor * exp(z)."""

    scale_x_y: PositiveFloat = 1
    """s in: centre = (cell + s * p - (s - 1) / 2) * stride."""
    new_coords: bool = False
    """The network has applied the logistic to every channel, so p = z; and a size is anchor * 4 z^2."""


class Head(Frozen):
    """Channel a * (5 + K) + e holds x, y, w, h, objectness and the K classes of anchor a."""

    stride: PositiveInt
    anchors: AnchorSet
    coding: BoxCoding = Field(default_factory=BoxCoding)
    class_activation: Literal["logistic", "softmax", "linear"] = "logistic"
    assignment: Assignment = Field(default_factory=Assignment)
    loss: Loss = Field(default_factory=Loss)

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        forms = {"logistic": ("bce", "squared"), "softmax": ("cross_entropy",), "linear": ("squared",)}
        allowed = forms[self.class_activation]
        if self.loss.classes.form not in allowed:
            raise ValueError(f"{self.class_activation} classes need the class loss form {' or '.join(allowed)}")
        if self.coding.new_coords and (self.class_activation != "logistic" or self.loss.early_prior):
            raise ValueError("new_coords needs logistic classes, and no early prior")
        if self.class_activation == "softmax" and self.loss.balance:
            raise ValueError("a class balance needs a term for each class: use logistic classes, or no balance")
        if self.assignment.neighbour_cells and self.coding.scale_x_y < 2:
            raise ValueError("neighbour_cells needs centres that can leave their cell: set scale_x_y to 2")
        return self
