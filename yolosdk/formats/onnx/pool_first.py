"""Pooling before the activation. The results are the same, and the activation sees a quarter of the values."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from yolosdk.backend import Interpreter, LayerOps, Unary
from yolosdk.formats.onnx.builder import Value
from yolosdk.spec import Convolution, Graph, MaxPool

RISING = ("leaky", "relu")


def run_pooling_first(graph: Graph, ops: LayerOps, images: Value, layers: Sequence[int]) -> list[Value]:
    """As `Interpreter.run`."""
    reordered: Any = _Reordered(ops, graph, activated_late(graph) - set(layers))
    return Interpreter(graph).run(reordered, images, layers)


def activated_late(graph: Graph) -> set[int]:
    """Give the convolutions whose activation can wait, since only the maxpool after them reads them."""
    readers = Counter(source for index in range(len(graph.layers)) for source in graph.inputs_of(index))
    return {
        index
        for index, (layer, after) in enumerate(zip(graph.layers, graph.layers[1:], strict=False))
        if isinstance(layer, Convolution) and layer.activation in RISING
        if isinstance(after, MaxPool) and readers[index] == 1
    }


class _Reordered:
    def __init__(self, ops: LayerOps, graph: Graph, late: set[int]) -> None:
        self._ops, self._waits = ops, False
        # By their order, since a layer that shares tensors comes with its owner's number.
        self._plan = (index in late for index, layer in enumerate(graph.layers) if isinstance(layer, Convolution))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ops, name)

    def convolution(self, index: int, layer: Convolution, x: Value) -> Value:
        self._waits = next(self._plan)
        return self._ops.convolution(index, layer, x)

    def unary(self, name: Unary, x: Value) -> Value:
        self._activation = name
        return x if self._waits else self._ops.unary(name, x)

    def max_pool(self, layer: MaxPool, x: Value) -> Value:
        pooled, waits, self._waits = self._ops.max_pool(layer, x), self._waits, False
        return self._ops.unary(self._activation, pooled) if waits else pooled
