"""The declaration of a detector's heads, targets and loss."""

import math
from collections.abc import Sequence
from typing import Any, Self

from pydantic import Field, model_validator

from yolosdk.errors import SpecError
from yolosdk.files import StrPath
from yolosdk.spec.assignment import TargetLayout
from yolosdk.spec.base import Frozen, Size
from yolosdk.spec.head import Head

MAX_CLASSES = 100_000
MAX_INPUT_SIDE = 16_384


class DetectionSpec(Frozen):
    """All that reorg, target generation, the loss and decoding need to know. It holds no tensors."""

    num_classes: int = Field(ge=1, le=MAX_CLASSES)
    heads: tuple[Head, ...] = Field(min_length=1, max_length=64)
    layout: TargetLayout = Field(default_factory=TargetLayout)
    clip_truths: bool = True
    """Clip truths to the input before anything else. If off, they keep their size, and their cell is clamped."""

    @model_validator(mode="after")
    def _a_factor_for_each_class(self) -> Self:
        for head in self.heads:
            if head.loss.balance and len(head.loss.balance.factors) != self.num_classes:
                raise ValueError(f"{len(head.loss.balance.factors)} balance factors for {self.num_classes} classes")
        return self

    @staticmethod
    def preset(
        name: str,
        *,
        num_classes: int = 80,
        anchors: Sequence[Sequence[float]] | None = None,
        dialect: str | None = None,
    ) -> "DetectionSpec":
        """Give the heads of a built-in architecture. `anchors` are (width, height) in pixels, small to large."""
        from yolosdk.spec.model import ModelSpec

        return ModelSpec.preset(name, num_classes=num_classes, anchors=anchors, dialect=dialect).detection

    @staticmethod
    def from_cfg(path: StrPath, *, dialect: str | None = None) -> "DetectionSpec":
        """Read the heads of a Darknet cfg, as `alexeyab` unless told otherwise."""
        from yolosdk.spec.model import ModelSpec

        return ModelSpec.from_cfg(path, dialect=dialect).detection

    def with_heads(self, **changes: Any) -> Self:
        """Copy with the same fields changed in every head."""
        return self.replace(heads=tuple(head.replace(**changes) for head in self.heads))

    @property
    def stride(self) -> int:
        """The number that both sides of the input must be multiples of."""
        return math.lcm(*(head.stride for head in self.heads))

    def grid_sizes(self, input_size: Size) -> tuple[Size, ...]:
        """Give each head's (rows, columns)."""
        height, width = checked_input_size(input_size, self.stride)
        return tuple((height // head.stride, width // head.stride) for head in self.heads)

    def head_shapes(self, input_size: Size) -> tuple[tuple[int, int, int], ...]:
        """Give each head's (channels, rows, columns)."""
        grids = zip(self.heads, self.grid_sizes(input_size), strict=True)
        return tuple((len(head.anchors.mask) * (5 + self.num_classes), *grid) for head, grid in grids)


def checked_input_size(size: Size | int, stride: int) -> Size:
    """Give (height, width) for a side or a pair, or raise with the nearest sizes that fit the stride."""
    sides = tuple(size) if isinstance(size, Sequence) else (size, size)
    if len(sides) != 2:
        raise SpecError(f"the input size must be (height, width), not {size}")
    for name, side in zip(("height", "width"), sides, strict=True):
        if not 0 < side <= MAX_INPUT_SIDE:
            raise SpecError(f"the input {name} is {side}: use {stride} to {MAX_INPUT_SIDE}")
        if side % stride:
            below = int(side) // stride * stride
            nearest = f"{below} or {below + stride}" if below else stride
            raise SpecError(f"the input {name} {side} is not a multiple of the stride, {stride}: use {nearest}")
    return int(sides[0]), int(sides[1])
