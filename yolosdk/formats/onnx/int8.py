"""The layer primitives in INT8, as pairs of quantise and dequantise nodes that a runtime fuses into its own kernels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from yolosdk.backend import Binary, Unary, Weights
from yolosdk.errors import WeightsError
from yolosdk.formats.onnx.builder import Builder, Value
from yolosdk.formats.onnx.layers import OnnxLayers
from yolosdk.spec import Convolution, Graph, MaxPool

Ranges = Sequence[tuple[float, float]]
WEIGHT_LEVELS = 63
"""Seven bits: processors without VNNI add pairs of products in 16 bits, and wider weights would saturate there."""


@dataclass(frozen=True, eq=False)
class Rounded(Value):
    """A feature map whose values are (byte - zero) * step."""

    step: np.float32
    zero: np.uint8


class Int8Layers(OnnxLayers):
    """Without `ranges` this writes the float32 network, and lists in `observed` the maps that need a range."""

    def __init__(self, builder: Builder, graph: Graph, weights: Weights, ranges: Ranges | None) -> None:
        super().__init__(builder, weights)
        self._ranges, self._in_float = ranges, _float_layers(graph)
        self.observed: list[Value] = []

    def convolution(self, index: int, layer: Convolution, x: Value) -> Value:
        if index in self._in_float:
            return super().convolution(index, layer, x)
        x = x if isinstance(x, Rounded) else self._measured(x)
        if self._ranges is None:
            return self._measured(super().convolution(index, layer, x))
        weight, bias = self._weights[f"{index}.weight"], self._weights[f"{index}.bias"]
        # A dead filter gets steps that are wide enough for its bias to fit in 32 bits.
        steps = np.maximum(np.abs(weight).max((1, 2, 3)) / WEIGHT_LEVELS, np.abs(bias) / x.step / 2**30)
        steps = np.maximum(steps, 1e-20).astype(np.float32)
        kernel = self._integers(f"{index}.weight", weight, steps, np.int8)
        offsets = self._integers(f"{index}.bias", bias, steps * x.step, np.int32)
        return self._measured(self._convolve(layer, x, kernel, offsets))

    def unary(self, name: Unary, x: Value) -> Value:
        y = super().unary(name, x)
        return self._measured(y) if isinstance(x, Rounded) else y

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
        self.observed.append(x)
        if self._ranges is not None and len(self.observed) > len(self._ranges):
            raise WeightsError("the INT8 ranges do not fit this network: export it again with --int8")
        low, high = (0, 1) if self._ranges is None else self._ranges[len(self.observed) - 1]
        step = max((high - low) / 255, 1e-8)
        return self._rounded(x, np.float32(step), np.uint8(min(max(round(-low / step), 0), 255)))

    def _like(self, source: Value, moved: Value) -> Value:
        """What only moves values keeps their steps."""
        return self._rounded(moved, source.step, source.zero) if isinstance(source, Rounded) else moved

    def _rounded(self, x: Value, step: np.float32, zero: np.uint8) -> Rounded:
        node = self._builder.node
        if self._ranges is not None:
            x = node("DequantizeLinear", node("QuantizeLinear", x, step, zero), step, zero)
        return Rounded(x.builder, x.name, step, zero)

    def _integers(self, name: str, values: np.ndarray, steps: np.ndarray, dtype: type) -> Value:
        # A layer that shares its tensors may need other steps, and so other names, than the owner.
        while self._builder.holds(name):
            name += ".again"
        whole = np.rint(values / steps.reshape(-1, *[1] * (values.ndim - 1))).astype(dtype)
        stored = self._builder.constant(whole, name), self._builder.constant(steps, f"{name}.step")
        return self._builder.node("DequantizeLinear", *stored, np.zeros(len(steps), dtype), axis=0)


def _float_layers(graph: Graph) -> set[int]:
    """The first convolution, whose few channels gain nothing; and those of the heads, whose boxes need fine steps."""
    owners = {
        index: index if layer.shares is None else layer.shares
        for index, layer in enumerate(graph.layers)
        if isinstance(layer, Convolution)
    }
    return {owner for index, owner in owners.items() if index == 0 or index + 1 in graph.outputs}
