"""What each layer of a graph holds and costs."""

import math
from collections import defaultdict
from typing import NamedTuple

from yolosdk.spec.graph import STATISTICS, Graph, Shape, split_name
from yolosdk.spec.layers import Connected, Convolution, Layer


class LayerSummary(NamedTuple):
    layer: Layer
    inputs: tuple[int, ...]
    output: Shape
    tensors: dict[str, tuple[int, ...]]
    parameters: int
    """The values that training moves: all but batch norm's statistics."""
    flops: int
    """Two for each multiply-add of a convolution or connected layer, for one image."""


def summarise(graph: Graph) -> list[LayerSummary]:
    shapes = graph.shapes()
    tensors: dict[int, dict[str, tuple[int, ...]]] = defaultdict(dict)
    for name, shape in graph.tensor_shapes().items():
        tensors[split_name(name)[0]][name] = shape
    summaries = []
    for index, layer in enumerate(graph.layers):
        own, flops = tensors[index], 0
        if isinstance(layer, Convolution | Connected):
            owner = layer.shares if isinstance(layer, Convolution) and layer.shares is not None else index
            flops = 2 * math.prod(tensors[owner][f"{owner}.weight"]) * math.prod(shapes[index][1:])
        parameters = sum(math.prod(shape) for name, shape in own.items() if split_name(name)[1] not in STATISTICS)
        summaries.append(LayerSummary(layer, graph.inputs_of(index), shapes[index], own, parameters, flops))
    return summaries
