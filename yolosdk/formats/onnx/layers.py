"""The layer primitives as ONNX nodes, on [B, C, H, W]. Batch norm must be folded already."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from yolosdk.backend import Binary, Unary, Weights
from yolosdk.formats.onnx.builder import Builder, Value
from yolosdk.ops import REORG_AXES
from yolosdk.spec import Connected, Convolution, MaxPool, Reorg

OPERATORS = {
    "logistic": "Sigmoid", "relu": "Relu", "elu": "Elu", "tanh": "Tanh", "exp": "Exp", "floor": "Floor",
    "add": "Add", "multiply": "Mul", "divide": "Div", "maximum": "Max", "minimum": "Min",
}  # fmt: skip


class OnnxLayers:
    """`LayerOps`. Tensors are stored under their own names, so that a file can be read back."""

    def __init__(self, builder: Builder, weights: Weights, dtype: Any = np.float32) -> None:
        self._builder, self._weights, self._dtype = builder, weights, dtype

    def convolution(self, index: int, layer: Convolution, x: Value) -> Value:
        return self._convolve(layer, x, self._tensor(f"{index}.weight"), self._tensor(f"{index}.bias"))

    def connected(self, index: int, layer: Connected, x: Value) -> Value:
        tensors = self._tensor(f"{index}.weight"), self._tensor(f"{index}.bias")
        return self._builder.node("Gemm", x.reshape([0, -1]), *tensors, transB=1)[:, :, None, None]

    def factors(self, index: int, term: int) -> Value:
        return self._tensor(f"{index}.weight")[term : term + 1, :, None, None]

    def unary(self, name: Unary, x: Value) -> Value:
        node = self._builder.node
        if name == "leaky":
            return node("LeakyRelu", x, alpha=0.1)
        if name == "mish":
            return x * node("Tanh", node("Softplus", x))
        return x * node("Sigmoid", x) if name == "swish" else node(OPERATORS[name], x)

    def binary(self, name: Binary, x: Value, y: Value | float) -> Value:
        return self._builder.node(OPERATORS[name], x, y if isinstance(y, Value) else np.array(y, self._dtype))

    def max_pool(self, layer: MaxPool, x: Value) -> Value:
        before = layer.padding // 2
        pads = [before] * 2 + [layer.padding - before] * 2
        return self._builder.node("MaxPool", x, kernel_shape=[layer.size] * 2, strides=layer.stride, pads=pads)

    def mean_pool(self, x: Value) -> Value:
        return self._builder.node("GlobalAveragePool", x)

    def upsample(self, stride: int, x: Value) -> Value:
        scales = np.array([1, 1, stride, stride], np.float32)
        modes = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
        return self._builder.node("Resize", x, None, scales, **modes)

    def reorg(self, layer: Reorg, channels: int, x: Value) -> Value:
        """`ops.reorg` reads lengths as numbers, and here they are tensors, so that any input size runs."""
        builder, stride, area = self._builder, layer.stride, layer.stride**2
        shape, axes = x.shape(), REORG_AXES[layer.mode]
        wide = shape * [1, 1, stride, stride] / [1, area, 1, 1] if layer.inverse else shape
        deep = shape if layer.inverse else shape * [1, area, 1, 1] / [1, 1, stride, stride]
        cells = wide / ([1, area, 1, 1] if layer.mode == "darknet" else [1, 1, stride, stride])
        blocks = builder.concat([cells[:3], [stride], cells[3:], [stride]], 0)
        if layer.inverse:
            moved = x.reshape(builder.node("Gather", blocks, axes))
            return moved.transpose(*map(axes.index, range(6))).reshape(wide)
        return x.reshape(blocks).transpose(*axes).reshape(deep)

    def dropout(self, index: int, probability: float, x: Value) -> Value:
        return x

    def softmax(self, x: Value) -> Value:
        return self._builder.node("Softmax", x, axis=1)

    def concat(self, xs: Sequence[Value]) -> Value:
        return self._builder.concat(xs, 1)

    def channels(self, x: Value, start: int, stop: int) -> Value:
        return x[:, start:stop]

    def _tensor(self, name: str) -> Value:
        return self._builder.constant(self._weights[name].astype(self._dtype, copy=False), name)

    def _convolve(self, layer: Convolution, x: Value, weight: Value, bias: Value) -> Value:
        shape = {"kernel_shape": [layer.size] * 2, "pads": [layer.padding] * 4, "dilations": [layer.dilation] * 2}
        return self._builder.node("Conv", x, weight, bias, strides=layer.stride, group=layer.groups, **shape)
