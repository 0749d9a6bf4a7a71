"""A network's forward pass, on float64 arrays [B, C, H, W]."""

from collections.abc import Callable, Collection, Mapping
from itertools import product

import numpy as np

from yolosdk import spec
from yolosdk_conformance.reference.reorg import reorg

Array = np.ndarray

ACTIVATIONS: dict[spec.Activation, Callable[[Array], Array]] = {
    "linear": lambda x: x,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "relu": lambda x: np.where(x > 0, x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "leaky": lambda x: np.where(x > 0, x, 0.1 * x),
    "relie": lambda x: np.where(x > 0, x, 0.01 * x),
    "ramp": lambda x: np.where(x > 0, x, 0) + 0.1 * x,
    "elu": lambda x: np.where(x > 0, x, np.exp(x) - 1),
    "selu": lambda x: 1.0507 * np.where(x > 0, x, 1.6732 * (np.exp(x) - 1)),
    "gelu": lambda x: x / 2 * (1 + np.tanh(0.797885 * x + 0.035677 * x**3)),
    "tanh": np.tanh,
    "loggy": lambda x: 2 / (1 + np.exp(-x)) - 1,
    "hardtan": lambda x: np.clip(x, -1, 1),
    "lhtan": lambda x: np.select([x < 0, x > 1], [0.001 * x, 0.001 * (x - 1) + 1], x),
    "plse": lambda x: np.select([x < -4, x > 4], [0.01 * (x + 4), 0.01 * (x - 4) + 1], 0.125 * x + 0.5),
    "stair": lambda x: np.floor(x / 2) + np.where(np.floor(x) % 2 == 0, 0, x - np.floor(x)),
    "mish": lambda x: x * np.tanh(np.log1p(np.exp(x))),
    "hard_mish": lambda x: np.select([x > 0, x > -2], [x, x * x / 2 + x], 0),
    "swish": lambda x: x / (1 + np.exp(-x)),
}


class Forward:
    """One pass. The batch norms of the layers in `measuring` use the batch, and leave its statistics in `measured`."""

    def __init__(
        self, graph: spec.Graph, weights: Mapping[str, Array], images: Array, measuring: Collection[int] = ()
    ) -> None:
        self._weights, self._epsilon, self._measuring = weights, graph.batch_norm.epsilon, measuring
        self.measured: dict[str, Array] = {}
        self.outputs = {-1: images.astype(np.float64)}
        for index, layer in enumerate(graph.layers):
            activation: spec.Activation = getattr(layer, "activation", "linear")
            self.outputs[index] = ACTIVATIONS[activation](self._layer(index, layer, self.outputs[index - 1]))

    def _layer(self, index: int, layer: spec.Layer, x: Array) -> Array:
        match layer:
            case spec.Convolution():
                owner = index if layer.shares is None else layer.shares
                return self._normalised(owner, layer.batch_norm, _convolve(layer, x, self._tensor(owner, "weight")))
            case spec.Connected():
                pixel = x.reshape(len(x), -1) @ self._tensor(index, "weight").T
                return self._normalised(index, layer.batch_norm, pixel[:, :, None, None])
            case spec.MaxPool():
                before = layer.padding // 2
                padded = _padded(x, before, layer.padding - before, -np.inf)
                return np.max([view for _, _, view in _taps(padded, layer.size, layer.stride, 1)], axis=0)
            case spec.AvgPool():
                return x.mean(axis=(2, 3), keepdims=True)
            case spec.Route():
                parts = [np.split(self.outputs[source], layer.groups, 1)[layer.group_id] for source in layer.sources]
                return np.concatenate(parts, axis=1)
            case spec.Shortcut():
                return self._shortcut(index, layer, x)
            case spec.Upsample():
                return layer.scale * x.repeat(layer.stride, axis=2).repeat(layer.stride, axis=3)
            case spec.Reorg():
                return reorg(x, layer.stride, layer.mode, layer.inverse)
            case spec.Multiply():
                return self.outputs[layer.sources[0]] * x
            case spec.Softmax():
                return np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)
            case spec.Dropout() | spec.Output():
                return x

    def _tensor(self, index: int, role: str) -> Array:
        return np.asarray(self._weights[f"{index}.{role}"], np.float64)

    def _normalised(self, index: int, batch_norm: bool, x: Array) -> Array:
        x = x.transpose(0, 2, 3, 1)
        if batch_norm:
            mean, variance = self._tensor(index, "mean"), self._tensor(index, "variance")
            if index in self._measuring:
                mean, variance = x.mean(axis=(0, 1, 2)), x.var(axis=(0, 1, 2))
                self.measured |= {f"{index}.mean": mean, f"{index}.variance": x.var(axis=(0, 1, 2), ddof=1)}
            x = self._tensor(index, "scale") * (x - mean) / np.sqrt(variance + self._epsilon)
        return (x + self._tensor(index, "bias")).transpose(0, 3, 1, 2)

    def _shortcut(self, index: int, layer: spec.Shortcut, x: Array) -> Array:
        factors = np.ones((1 + len(layer.sources), x.shape[1]))
        if layer.weights != "none":
            factors = factors * self._tensor(index, "weight")
            if layer.normalization != "none":
                softmax = layer.normalization == "softmax"
                factors = np.exp(factors - factors.max(axis=0)) if softmax else np.maximum(factors, 0.001)
                factors = factors / (0.0001 + factors.sum(axis=0))
        total = x * factors[0, :, None, None]
        total[:, : self.outputs[layer.sources[0]].shape[1]] *= layer.alpha
        for term, source in enumerate(layer.sources, start=1):
            other = self.outputs[source]
            common, step = min(x.shape[1], other.shape[1]), other.shape[3] // x.shape[3]
            total[:, :common] += layer.beta * factors[term, :common, None, None] * other[:, :common, ::step, ::step]
        return total


def _padded(x: Array, before: int, after: int, fill: float) -> Array:
    batch, channels, height, width = x.shape
    padded = np.full((batch, channels, before + height + after, before + width + after), fill, np.float64)
    padded[:, :, before : before + height, before : before + width] = x
    return padded


def _taps(x: Array, size: int, stride: tuple[int, int], dilation: int) -> list[tuple[int, int, Array]]:
    """Give each place in a window, with what lies under it at every position of the window."""
    rows, columns = (side - dilation * (size - 1) for side in x.shape[2:])
    return [
        (down, across, x[:, :, down * dilation :, across * dilation :][:, :, : rows : stride[0], : columns : stride[1]])
        for down, across in product(range(size), repeat=2)
    ]


def _convolve(layer: spec.Convolution, x: Array, kernel: Array) -> Array:
    groups = np.split(_padded(x, layer.padding, layer.padding, 0), layer.groups, axis=1)
    outputs = []
    for inputs, filters in zip(groups, np.split(kernel, layer.groups), strict=True):
        taps = _taps(inputs, layer.size, layer.stride, layer.dilation)
        outputs.append(np.sum([np.einsum("fc,bchw->bfhw", filters[:, :, i, j], view) for i, j, view in taps], axis=0))
    return np.concatenate(outputs, axis=1)
