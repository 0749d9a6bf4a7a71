"""The layer primitives with channels padded to whole vectors.

ONNX Runtime's fast convolutions keep channels in blocks as wide as a vector register. Around a layer with another
count it changes the layout twice, which costs a small network more than its arithmetic. Padded channels meet only
weights of zero, so the results are the same.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from yolosdk.backend import Binary, Unary, Weights
from yolosdk.formats.onnx.builder import Builder, Value
from yolosdk.formats.onnx.layers import OnnxLayers
from yolosdk.spec import Connected, Convolution, MaxPool, Reorg


@dataclass(frozen=True, eq=False)
class Padded(Value):
    places: tuple[int, ...]
    """Where each true channel stands."""
    width: int


class BlockedLayers(OnnxLayers):
    def __init__(self, builder: Builder, weights: Weights, block: int) -> None:
        super().__init__(builder, weights)
        self._block = block

    def convolution(self, index: int, layer: Convolution, x: Value) -> Value:
        weight, bias = self._weights[f"{index}.weight"], self._weights[f"{index}.bias"]
        if layer.groups == 1:
            places, width = tuple(range(layer.filters)), -(-layer.filters // self._block) * self._block
            weight = _spread(weight, 1, x.places, x.width) if isinstance(x, Padded) else weight
        elif isinstance(x, Padded) and layer.groups == layer.filters == len(x.places):
            places, width, layer = x.places, x.width, layer.replace(groups=x.width)
        else:
            return super().convolution(index, layer, unpadded(x))
        tensors = [self._builder.constant(_spread(each, 0, places, width)) for each in (weight, bias)]
        return Padded(x.builder, self._convolve(layer, x, *tensors).name, places, width)

    def unary(self, name: Unary, x: Value) -> Value:
        return _like(x, super().unary(name, x))

    def binary(self, name: Binary, x: Value, y: Value | float) -> Value:
        if not isinstance(y, Value):
            return _like(x, super().binary(name, x, y))
        if isinstance(x, Padded) and isinstance(y, Padded) and (x.places, x.width) == (y.places, y.width):
            return _like(x, super().binary(name, x, y))
        return super().binary(name, unpadded(x), unpadded(y))

    def concat(self, xs: Sequence[Value]) -> Value:
        padded = [x for x in xs if isinstance(x, Padded)]
        if len(padded) < len(xs):
            return super().concat([unpadded(x) for x in xs])
        *starts, width = accumulate((x.width for x in padded), initial=0)
        places = tuple(start + place for start, x in zip(starts, padded, strict=True) for place in x.places)
        return Padded(self._builder, super().concat(xs).name, places, width)

    def max_pool(self, layer: MaxPool, x: Value) -> Value:
        return _like(x, super().max_pool(layer, x))

    def mean_pool(self, x: Value) -> Value:
        return _like(x, super().mean_pool(x))

    def upsample(self, stride: int, x: Value) -> Value:
        return _like(x, super().upsample(stride, x))

    def connected(self, index: int, layer: Connected, x: Value) -> Value:
        return super().connected(index, layer, unpadded(x))

    def reorg(self, layer: Reorg, channels: int, x: Value) -> Value:
        return super().reorg(layer, channels, unpadded(x))

    def softmax(self, x: Value) -> Value:
        return super().softmax(unpadded(x))

    def channels(self, x: Value, start: int, stop: int) -> Value:
        return _picked(x, x.places[start:stop]) if isinstance(x, Padded) else super().channels(x, start, stop)


def unpadded(x: Value) -> Value:
    if not isinstance(x, Padded):
        return x
    return Value(x.builder, x.name) if len(x.places) == x.width else _picked(x, x.places)


def _picked(x: Value, places: tuple[int, ...]) -> Value:
    adjacent = places[-1] - places[0] == len(places) - 1
    return x[:, places[0] : places[-1] + 1] if adjacent else x.builder.node("Gather", x, places, axis=1)


def _like(source: Value, result: Value) -> Value:
    return Padded(result.builder, result.name, source.places, source.width) if isinstance(source, Padded) else result


def _spread(values: np.ndarray, axis: int, places: tuple[int, ...], width: int) -> np.ndarray:
    if len(places) == width:
        return values
    spread = np.zeros((*values.shape[:axis], width, *values.shape[axis + 1 :]), values.dtype)
    spread.swapaxes(0, axis)[list(places)] = values.swapaxes(0, axis)
    return spread
