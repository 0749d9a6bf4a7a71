"""The layer primitives in INT8, as pairs of quantise and dequantise nodes that a runtime fuses into its own kernels."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from yolosdk.backend import Binary, Unary, Weights
from yolosdk.errors import WeightsError
from yolosdk.formats.onnx.builder import Builder, Value
from yolosdk.formats.onnx.layers import OnnxLayers
from yolosdk.spec import Convolution, Graph, MaxPool

Ranges = Sequence[tuple[float, float]]
WEIGHT_LEVELS = 63
"""Seven bits: processors without VNNI add pairs of products in 16 bits, and wider weights would saturate there."""
SLOPES = {"leaky": 0.1, "relu": 0.0}


@dataclass
class Grid:
    """The 256 values that a feature map may take: (byte - zero) * step."""

    step: np.float32
    zero: np.uint8
    source: Value
    """The map to calibrate on."""
    slope: float = 1
    """How much of an error below 0 passes the activation that follows."""


@dataclass(frozen=True, eq=False)
class Rounded(Value):
    grid: Grid = field(repr=False)


class Int8Layers(OnnxLayers):
    """Without `ranges` this writes the float32 network, whose `grids` say what to calibrate."""

    def __init__(self, builder: Builder, graph: Graph, weights: Weights, ranges: Ranges | None) -> None:
        super().__init__(builder, weights)
        self._ranges, self._in_float = ranges, _float_layers(graph)
        self._awaiting: Grid | None = None
        self.grids: list[Grid] = []
        self.inputs: dict[int, Value] = {}
        """What each INT8 convolution reads."""

    def convolution(self, index: int, layer: Convolution, x: Value) -> Value:
        if index in self._in_float:
            return super().convolution(index, layer, x)
        x = self.inputs[index] = x if isinstance(x, Rounded) else self._measured(x)
        weight, bias = self._weights[f"{index}.weight"], self._weights[f"{index}.bias"]
        if self._ranges is None:
            y = self._measured(super().convolution(index, layer, x))
        else:
            steps = weight_steps(weight, bias, float(x.grid.step))
            kernel = self._integers(f"{index}.weight", weight, steps, np.int8)
            offsets = self._integers(f"{index}.bias", bias, steps * x.grid.step, np.int32)
            y = self._measured(self._convolve(layer, x, kernel, offsets))
        self._awaiting = y.grid if layer.activation in SLOPES else None
        return y

    def unary(self, name: Unary, x: Value) -> Value:
        if not isinstance(x, Rounded):
            return super().unary(name, x)
        if x.grid is self._awaiting:
            # Only what reaches the activation matters, and that may be pooled already.
            x.grid.source, x.grid.slope = x, SLOPES[name]
        return self._measured(super().unary(name, x))

    def binary(self, name: Binary, x: Value, y: Value | float) -> Value:
        total = super().binary(name, x, y)
        return self._measured(total) if isinstance(x, Rounded) and isinstance(y, Rounded) else total

    def concat(self, xs: Sequence[Value]) -> Value:
        joined = super().concat(xs)
        return self._measured(joined) if all(isinstance(x, Rounded) for x in xs) else joined

    def max_pool(self, layer: MaxPool, x: Value) -> Value:
        return self._like(x, super().max_pool(layer, x))

    def upsample(self, stride: int, x: Value) -> Value:
        return self._like(x, super().upsample(stride, x))

    def channels(self, x: Value, start: int, stop: int) -> Value:
        return self._like(x, super().channels(x, start, stop))

    def _measured(self, x: Value) -> Rounded:
        if self._ranges is not None and len(self.grids) == len(self._ranges):
            raise WeightsError("the INT8 ranges do not fit this network: export it again with --int8")
        low, high = (0, 1) if self._ranges is None else self._ranges[len(self.grids)]
        step = max((high - low) / 255, 1e-8)
        self.grids.append(Grid(np.float32(step), np.uint8(min(max(round(-low / step), 0), 255)), x))
        return self._rounded(x, self.grids[-1])

    def _like(self, source: Value, moved: Value) -> Value:
        """What only moves values keeps their grid."""
        return self._rounded(moved, source.grid) if isinstance(source, Rounded) else moved

    def _rounded(self, x: Value, grid: Grid) -> Rounded:
        node = self._builder.node
        if self._ranges is not None:
            x = node("DequantizeLinear", node("QuantizeLinear", x, grid.step, grid.zero), grid.step, grid.zero)
        return Rounded(x.builder, x.name, grid)

    def _integers(self, name: str, values: np.ndarray, steps: np.ndarray, dtype: type) -> Value:
        whole = np.rint(values / steps.reshape(-1, *[1] * (values.ndim - 1))).astype(dtype)
        stored = self._builder.constant(whole, name), self._builder.constant(steps, f"{name}.step")
        return self._builder.node("DequantizeLinear", *stored, np.zeros(len(steps), dtype), axis=0)


def weight_steps(weight: np.ndarray, bias: np.ndarray, input_step: float) -> np.ndarray:
    """Give each filter's step. A dead filter gets one that is wide enough for its bias to fit in 32 bits."""
    steps = np.maximum(np.abs(weight).max((1, 2, 3)) / WEIGHT_LEVELS, np.abs(bias) / input_step / 2**30)
    return np.maximum(steps, 1e-20).astype(np.float32)


def _float_layers(graph: Graph) -> set[int]:
    """Give the convolutions that stay in float32.

    The first one's few channels gain nothing, the heads' boxes need fine steps, and tensors that layers share cannot
    suit the steps of each one's input.
    """
    shared = {layer.shares for layer in graph.layers if isinstance(layer, Convolution) and layer.shares is not None}
    return {0, *(index - 1 for index in graph.outputs), *shared}
