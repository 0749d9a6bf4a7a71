"""A graph as a `HybridBlock`, whose parameters have the names of `Graph.tensor_shapes`."""

import threading
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from yolosdk.backend import Interpreter, Network, Weights
from yolosdk.spec import STATISTICS, Graph, split_name
from yolosdk_mxnet.framework import NDArray, autograd, from_host, gluon, mx, nd
from yolosdk_mxnet.layers import MxnetLayers

_ONE_CALLER = threading.Lock()
"""MXNet's engine takes work from one thread at a time."""


class GraphBlock(gluon.HybridBlock):
    """A block that always gives a list, and need not use all its parameters."""

    def forward(self, *inputs: Any) -> list[Any]:
        outputs = super().forward(*inputs)
        return list(outputs) if isinstance(outputs, list | tuple) else [outputs]

    def _build_cache(self, *inputs: Any) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Parameter .* is not used by any computation")
            super()._build_cache(*inputs)


class Darknet(GraphBlock):
    """Maps normalised images [B, C, H, W] of any size to the list of raw heads."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(prefix="")
        self.graph, self.interpreter = graph, Interpreter(graph)
        for name, shape in graph.tensor_shapes().items():
            trained = split_name(name)[1] not in STATISTICS
            setattr(self, name, self.params.get(name, shape=shape, init="zeros", differentiable=trained))

    def hybrid_forward(self, F: Any, images: Any, **tensors: Any) -> list[Any]:
        return self.interpreter.run(MxnetLayers(F, tensors, self.graph.batch_norm), images)


class MxnetNetwork(Network):
    native: Darknet

    def __init__(self, graph: Graph, weights: Weights, context: mx.Context) -> None:
        self.graph, self._context = graph, context
        self.native = Darknet(graph)
        self.native.initialize(ctx=context)
        self.native.hybridize()
        self.assign(weights)

    def run(self, images: np.ndarray, layers: Sequence[int] | None = None) -> list[np.ndarray]:
        parameters = self.native.params
        with _ONE_CALLER, autograd.pause(train_mode=False):
            context = next((parameter.list_ctx()[0] for parameter in parameters.values()), self._context)
            x = nd.transpose(from_host(images, context), axes=(0, 3, 1, 2))
            if layers is None:
                outputs = self.native(x)
            else:
                tensors = {name: parameter.data(context) for name, parameter in parameters.items()}
                outputs = self.native.interpreter.run(MxnetLayers(nd, tensors, self.graph.batch_norm), x, layers)
            return [output.asnumpy() for output in outputs]

    def weights(self) -> Weights:
        return {name: to_host(parameter.list_data()[0]) for name, parameter in self.native.params.items()}

    def assign(self, weights: Weights) -> None:
        with autograd.pause():
            for name, parameter in self.native.params.items():
                parameter.set_data(from_host(weights[name], mx.cpu(), parameter.dtype))


def to_host(tensor: NDArray) -> np.ndarray:
    return tensor.asnumpy().astype(np.float32, copy=False)
