"""A network as a list of layers, with the shapes of its tensors."""

import math
from typing import NamedTuple, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from yolosdk.errors import SpecError
from yolosdk.spec.base import Frozen, Size
from yolosdk.spec.layers import (
    AvgPool,
    Connected,
    Convolution,
    Layer,
    MaxPool,
    Multiply,
    Output,
    Reorg,
    ReorgMode,
    Route,
    Shortcut,
    Softmax,
    Upsample,
)

MAX_LAYERS = 4096
MAX_PARAMETERS = 500_000_000
MAX_LAYER_VALUES = 1 << 30
"""In the output of one layer, for one image."""
MAX_WINDOW = 1024
STATISTICS = ("mean", "variance")
"""The roles of the tensors that batch norm measures, and that no optimiser moves."""


class Shape(NamedTuple):
    channels: int
    height: int
    width: int

    def __str__(self) -> str:
        return f"{self.channels}x{self.height}x{self.width}"


class LayerError(SpecError):
    """A layer does not fit its inputs. Readers use `index` to name the place in the user's file."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(index, problem)
        self.index, self.problem = index, problem

    def __str__(self) -> str:
        return f"layer {self.index}: {self.problem}"


class BatchNorm(Frozen):
    """y = scale * (x - mean) / sqrt(variance + epsilon) + bias."""

    epsilon: PositiveFloat = 1e-5
    momentum: float = Field(default=0.1, gt=0, le=1)
    """The share of each batch in the running statistics, which take its unbiased variance."""


class Graph(Frozen):
    """Layers are numbered from 0, as in a cfg. The input counts as layer -1."""

    input_shape: tuple[PositiveInt, PositiveInt, PositiveInt]
    """(channels, height, width). Unless a layer is `connected`, the network runs at other sizes too."""
    layers: tuple[Layer, ...] = Field(min_length=1, max_length=MAX_LAYERS)
    batch_norm: BatchNorm = Field(default_factory=BatchNorm)

    @model_validator(mode="after")
    def _layers_fit(self) -> Self:
        total = 0
        for name, shape in self.tensor_shapes().items():
            total += math.prod(shape)
            if total > MAX_PARAMETERS:
                problem = f"brings the parameters to {total:,}, over the limit of {MAX_PARAMETERS:,}: use fewer filters"
                raise LayerError(split_name(name)[0], problem)
        return self

    @property
    def outputs(self) -> tuple[int, ...]:
        """The layers whose tensors the network returns: the heads, or else the last layer."""
        heads = tuple(index for index, layer in enumerate(self.layers) if isinstance(layer, Output))
        return heads or (len(self.layers) - 1,)

    def inputs_of(self, index: int) -> tuple[int, ...]:
        layer = self.layers[index]
        if isinstance(layer, Route):
            return layer.sources
        return (index - 1, *layer.sources) if isinstance(layer, Shortcut | Multiply) else (index - 1,)

    def shapes(self, input_size: Size | None = None) -> dict[int, Shape]:
        """Give the output shape of every layer, and that of the input under -1."""
        shapes = {-1: Shape(self.input_shape[0], *(input_size or self.input_shape[1:]))}
        for index, layer in enumerate(self.layers):
            try:
                if (latest := max(self.inputs_of(index))) >= index:
                    raise ValueError(f"reads layer {latest}, which does not come before it")
                shapes[index] = _output_shape(layer, [shapes[source] for source in self.inputs_of(index)])
                if min(shapes[index]) < 1:
                    raise ValueError(f"its input, {shapes[index - 1]}, is too small: use a larger input size")
                _check_limits(layer, shapes[index])
                self._check_sharing(index, shapes)
            except ValueError as problem:
                raise LayerError(index, str(problem)) from None
        return shapes

    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        """Give the name and shape of every stored tensor, in the order of Darknet's weights file.

        A name is `<layer>.<role>`. The roles are `weight` (OIHW, or out by in), `bias` (beta under batch norm), and
        under batch norm `scale`, `mean` and `variance`.
        """
        shapes = self.shapes()
        return {
            f"{index}.{role}": shape
            for index, layer in enumerate(self.layers)
            if not (isinstance(layer, Convolution) and layer.shares is not None)
            for role, shape in _tensor_shapes(layer, shapes[index - 1]).items()
        }

    def _check_sharing(self, index: int, shapes: dict[int, Shape]) -> None:
        layer = self.layers[index]
        if isinstance(layer, Convolution) and layer.shares is not None:
            owner = self.layers[layer.shares] if layer.shares < index else None
            if not isinstance(owner, Convolution) or owner.shares is not None:
                raise ValueError(
                    f"shares layer {layer.shares}, which is not an earlier convolution with its own weights"
                )
            if _tensor_shapes(owner, shapes[layer.shares - 1]) != _tensor_shapes(layer, shapes[index - 1]):
                raise ValueError(f"shares layer {layer.shares}, whose tensors have other shapes")


def split_name(name: str) -> tuple[int, str]:
    """Split a tensor's name into its layer and its role."""
    index, role = name.split(".")
    return int(index), role


def reorg_shape(shape: Shape, stride: int, mode: ReorgMode, inverse: bool) -> Shape:
    channels, height, width = shape
    if stride < 1:
        raise SpecError(f"reorg needs a stride of 1 or more, not {stride}")
    area = stride * stride
    divisor = area ** ((mode == "darknet") + inverse)
    if channels % divisor:
        raise SpecError(f"this reorg of stride {stride} needs a multiple of {divisor} channels, but found {channels}")
    if inverse:
        return Shape(channels // area, height * stride, width * stride)
    if height % stride or width % stride:
        raise SpecError(f"reorg needs sides that are multiples of its stride, {stride}, but found {height}x{width}")
    return Shape(channels * area, height // stride, width // stride)


def _check_limits(layer: Layer, output: Shape) -> None:
    if math.prod(output) > MAX_LAYER_VALUES:
        raise ValueError(f"its output, {output}, is over the limit of {MAX_LAYER_VALUES:,} values: use smaller sizes")
    if isinstance(layer, Convolution | MaxPool) and max(layer.size, layer.padding, *layer.stride) > MAX_WINDOW:
        raise ValueError(f"its size, padding or stride is over the limit of {MAX_WINDOW}: use a smaller one")


def _tensor_shapes(layer: Layer, before: Shape) -> dict[str, tuple[int, ...]]:
    if isinstance(layer, Shortcut) and layer.weights != "none":
        return {"weight": (len(layer.sources) + 1, before.channels if layer.weights == "per_channel" else 1)}
    if not isinstance(layer, Convolution | Connected):
        return {}
    vector = (layer.filters,)
    norm = dict.fromkeys(("scale", *STATISTICS) if layer.batch_norm else (), vector)
    if isinstance(layer, Connected):
        return {"bias": vector, "weight": (layer.filters, before.channels * before.height * before.width), **norm}
    return {"bias": vector, **norm, "weight": (layer.filters, before.channels // layer.groups, layer.size, layer.size)}


def _output_shape(layer: Layer, inputs: list[Shape]) -> Shape:
    first = inputs[0]
    match layer:
        case Convolution():
            if first.channels % layer.groups or layer.filters % layer.groups:
                raise ValueError(
                    f"groups={layer.groups} must divide {first.channels} inputs and {layer.filters} filters"
                )
            reach = layer.dilation * (layer.size - 1) + 1
            return Shape(layer.filters, *_windows(first, 2 * layer.padding - reach, layer.stride))
        case MaxPool():
            if layer.padding > 2 * (layer.size - 1):
                raise ValueError(f"padding={layer.padding} leaves empty windows: use {2 * (layer.size - 1)} at most")
            return Shape(first.channels, *_windows(first, layer.padding - layer.size, layer.stride))
        case Connected():
            return Shape(layer.filters, 1, 1)
        case AvgPool():
            return Shape(first.channels, 1, 1)
        case Upsample():
            return Shape(first.channels, first.height * layer.stride, first.width * layer.stride)
        case Reorg():
            return reorg_shape(first, layer.stride, layer.mode, layer.inverse)
        case Route():
            return _route_shape(layer, inputs)
        case Shortcut():
            for source in inputs[1:]:
                ratio = source.width // first.width
                if source[1:] != (first.height * ratio, first.width * ratio):
                    raise ValueError(f"cannot add {source} to {first}: a source must be as large, or r times larger")
        case Multiply():
            source = inputs[1]
            if first not in (source, (source.channels, 1, 1), (1, *source[1:])):
                raise ValueError(f"cannot multiply {source} by {first}: use that shape, one pixel or one channel")
            return source
        case Softmax() if first[1:] != (1, 1):
            raise ValueError(f"softmax needs one pixel, but found {first}: put an avgpool before it")
    return first


def _windows(shape: Shape, slack: int, stride: tuple[int, int]) -> Size:
    return (shape.height + slack) // stride[0] + 1, (shape.width + slack) // stride[1] + 1


def _route_shape(layer: Route, inputs: list[Shape]) -> Shape:
    if layer.group_id >= layer.groups:
        raise ValueError(f"group_id={layer.group_id} with groups={layer.groups}: use 0 to {layer.groups - 1}")
    for source in inputs:
        if source[1:] != inputs[0][1:]:
            raise ValueError(f"cannot join {inputs[0]} and {source}: their heights and widths must be equal")
        if source.channels % layer.groups:
            raise ValueError(f"groups={layer.groups} must divide the {source.channels} channels of each source")
    return Shape(sum(source.channels for source in inputs) // layer.groups, *inputs[0][1:])
