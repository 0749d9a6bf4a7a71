"""The one walk over a network's graph. A plugin supplies the layer primitives, in whatever layout it runs fastest."""

from collections.abc import Sequence
from functools import reduce
from typing import Literal, Protocol

from yolosdk.ops import Tensor
from yolosdk.spec import (
    Activation,
    AvgPool,
    Connected,
    Convolution,
    Dropout,
    Graph,
    MaxPool,
    Multiply,
    Output,
    Reorg,
    Route,
    Shape,
    Shortcut,
    Softmax,
    Upsample,
)

Unary = Literal["logistic", "relu", "leaky", "elu", "tanh", "mish", "swish", "exp", "floor"]
Binary = Literal["add", "multiply", "divide", "maximum", "minimum"]


class LayerOps(Protocol):
    """Primitives on feature maps. `index` is a layer's number, under which the plugin keeps its tensors."""

    def convolution(self, index: int, layer: Convolution, x: Tensor) -> Tensor:
        """Convolve, then apply batch norm or the bias. For a sharing layer, `index` is that of the owner."""

    def connected(self, index: int, layer: Connected, x: Tensor) -> Tensor:
        """As `convolution`, giving one pixel."""

    def factors(self, index: int, term: int) -> Tensor:
        """Give a row of a shortcut's weights, as a feature map of one image and one pixel."""

    def unary(self, name: Unary, x: Tensor) -> Tensor:
        """`leaky` has the slope 0.1."""

    def binary(self, name: Binary, x: Tensor, y: Tensor | float) -> Tensor:
        """With broadcasting."""

    def max_pool(self, layer: MaxPool, x: Tensor) -> Tensor: ...

    def mean_pool(self, x: Tensor) -> Tensor: ...

    def upsample(self, stride: int, x: Tensor) -> Tensor: ...

    def reorg(self, layer: Reorg, channels: int, x: Tensor) -> Tensor:
        """`channels` are those of `x`, for frameworks whose symbols have no shapes."""

    def dropout(self, index: int, probability: float, x: Tensor) -> Tensor: ...

    def softmax(self, x: Tensor) -> Tensor: ...

    def concat(self, xs: Sequence[Tensor]) -> Tensor: ...

    def channels(self, x: Tensor, start: int, stop: int) -> Tensor: ...


class Interpreter:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._shapes = graph, graph.shapes()
        self._inputs = [graph.inputs_of(index) for index in range(len(graph.layers))]
        self._last_use = {source: index for index, sources in enumerate(self._inputs) for source in sources}
        self._outputs = graph.outputs

    def run(self, ops: LayerOps, images: Tensor, layers: Sequence[int] | None = None) -> list[Tensor]:
        """Give the outputs of `layers`, or else the graph's. Each other tensor is dropped after its last use."""
        wanted, values = self._outputs if layers is None else layers, {-1: images}
        for index in range(max(wanted) + 1):
            sources = self._inputs[index]
            values[index] = self._layer(ops, index, [values[source] for source in sources])
            for source in sources:
                if self._last_use[source] == index and source not in wanted:
                    values.pop(source, None)
        return [values[index] for index in wanted]

    def _layer(self, ops: LayerOps, index: int, inputs: list[Tensor]) -> Tensor:
        layer, x = self._graph.layers[index], inputs[0]
        shapes = [self._shapes[source] for source in self._inputs[index]]
        match layer:
            case Convolution():
                x = ops.convolution(index if layer.shares is None else layer.shares, layer, x)
            case Connected():
                x = ops.connected(index, layer, x)
            case Shortcut():
                x = _shortcut(ops, index, layer, inputs, shapes)
            case Multiply():
                x = ops.binary("multiply", inputs[1], x)
            case MaxPool():
                return ops.max_pool(layer, x)
            case Route():
                return _route(ops, layer, inputs, shapes)
            case Upsample():
                return _scaled(ops, ops.upsample(layer.stride, x), layer.scale)
            case AvgPool():
                return ops.mean_pool(x)
            case Reorg():
                return ops.reorg(layer, shapes[0].channels, x)
            case Dropout():
                return ops.dropout(index, layer.probability, x)
            case Softmax():
                return ops.softmax(x)
            case Output():
                return x
        return activate(ops, layer.activation, x)


def activate(ops: LayerOps, name: Activation, x: Tensor) -> Tensor:
    """Apply one of Darknet's activations. The rare ones are composed here, so that no plugin has to know them."""

    def clip(y: Tensor, low: float, high: float) -> Tensor:
        return ops.binary("minimum", ops.binary("maximum", y, low), high)

    def mix(a: Tensor, a_factor: float, b: Tensor | float, b_factor: float = 1) -> Tensor:
        return ops.binary("add", _scaled(ops, a, a_factor), _scaled(ops, b, b_factor))

    match name:
        case "linear":
            return x
        case "relu6":
            return clip(x, 0.0, 6.0)
        case "hardtan":
            return clip(x, -1.0, 1.0)
        case "relie":
            return mix(ops.unary("relu", x), 0.99, x, 0.01)
        case "ramp":
            return mix(x, 0.1, ops.unary("relu", x))
        case "selu":
            return mix(ops.unary("elu", x), 1.0507 * 1.6732, ops.unary("relu", x), 1.0507 * (1 - 1.6732))
        case "loggy":
            return mix(ops.unary("logistic", x), 2, -1.0)
        case "lhtan":
            return mix(clip(x, 0.0, 1.0), 0.999, x, 0.001)
        case "plse":
            return mix(mix(clip(x, -4.0, 4.0), 0.115, x, 0.01), 1, 0.5)
        case "stair":
            steps = ops.unary("floor", _scaled(ops, x, 0.5))
            return mix(steps, 1, ops.unary("relu", mix(mix(steps, -2, x), 1, -1.0)))
        case "gelu":
            inner = ops.binary("multiply", x, mix(ops.binary("multiply", x, x), 0.035677, 0.797885))
            return ops.binary("multiply", x, mix(ops.unary("tanh", inner), 0.5, 0.5))
        case "hard_mish":
            return ops.binary("multiply", x, clip(mix(x, 0.5, 1.0), 0.0, 1.0))
    return ops.unary(name, x)


def _scaled(ops: LayerOps, x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else ops.binary("multiply", x, float(factor))


def _route(ops: LayerOps, layer: Route, inputs: list[Tensor], shapes: list[Shape]) -> Tensor:
    if layer.groups > 1:
        widths = [shape.channels // layer.groups for shape in shapes]
        pairs = zip(inputs, widths, strict=True)
        inputs = [ops.channels(x, layer.group_id * width, (layer.group_id + 1) * width) for x, width in pairs]
    return inputs[0] if len(inputs) == 1 else ops.concat(inputs)


def _shortcut(ops: LayerOps, index: int, layer: Shortcut, inputs: list[Tensor], shapes: list[Shape]) -> Tensor:
    factors = _shortcut_factors(ops, index, layer) if layer.weights != "none" else None
    total = inputs[0] if factors is None else ops.binary("multiply", inputs[0], factors[0])
    own = shapes[0]
    for term in range(1, len(inputs)):
        source, ratio = inputs[term], shapes[term].width // own.width
        common = min(own.channels, shapes[term].channels)
        if ratio > 1:
            source = ops.max_pool(MaxPool(size=1, stride=(ratio, ratio), padding=0), source)
        if shapes[term].channels > common:
            source = ops.channels(source, 0, common)
        if factors is not None:
            factor = ops.channels(factors[term], 0, common) if layer.weights == "per_channel" else factors[term]
            source = ops.binary("multiply", source, factor)
        shared = total if own.channels == common else ops.channels(total, 0, common)
        shared = ops.binary(
            "add", _scaled(ops, shared, layer.alpha if term == 1 else 1), _scaled(ops, source, layer.beta)
        )
        total = shared if own.channels == common else ops.concat([shared, ops.channels(total, common, own.channels)])
    return total


def _shortcut_factors(ops: LayerOps, index: int, layer: Shortcut) -> list[Tensor]:
    factors = [ops.factors(index, term) for term in range(len(layer.sources) + 1)]
    if layer.normalization == "none":
        return factors
    if layer.normalization == "relu":
        factors = [ops.binary("maximum", factor, 0.001) for factor in factors]
    else:
        shift = _scaled(ops, reduce(lambda a, b: ops.binary("maximum", a, b), factors), -1)
        factors = [ops.unary("exp", ops.binary("add", factor, shift)) for factor in factors]
    total = ops.binary("add", reduce(lambda a, b: ops.binary("add", a, b), factors), 0.0001)
    return [ops.binary("divide", factor, total) for factor in factors]
