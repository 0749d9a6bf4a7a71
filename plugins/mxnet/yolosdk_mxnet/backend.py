"""The MXNet backend."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np

from yolosdk.backend import Backend, BackendConfig, Cluster, Network, StepConfig, Targets, TrainStep, Truths, Weights
from yolosdk.errors import BackendError
from yolosdk.spec import DetectionSpec, Graph
from yolosdk_mxnet.cluster import own_cluster
from yolosdk_mxnet.framework import NDArray, autograd, mx, nd
from yolosdk_mxnet.host_targets import targets_from_host
from yolosdk_mxnet.network import MxnetNetwork
from yolosdk_mxnet.primitives import MxnetOps
from yolosdk_mxnet.step import MxnetStep


class MxnetBackend(Backend):
    name = "mxnet"

    def __init__(self, config: BackendConfig) -> None:
        super().__init__(config)
        self.contexts = [self._checked(name) for name in config.devices or ["cuda" if _gpu_count() else "cpu"]]
        if len(set(self.contexts)) < len(self.contexts):
            raise BackendError(f"device={config.device!r} names a device twice: number them, as in cuda:0,cuda:1")
        self.device, self.ops = _name(self.contexts[0]), MxnetOps(self.contexts[0])

    def to_numpy(self, x: NDArray) -> np.ndarray:
        return x.asnumpy() if x.size else np.empty(x.shape, x.dtype)

    def device_of(self, x: Any) -> str | None:
        if isinstance(x, mx.sym.Symbol):
            raise BackendError("reorg, targets and loss need shapes: call them on NDArrays, outside a hybridized block")
        if isinstance(x, mx.np.ndarray):
            raise BackendError("the backend 'mxnet' works on mx.nd, but found an mx.np array: pass x.as_nd_ndarray()")
        return _name(x.context) if isinstance(x, NDArray) else None

    def available_devices(self) -> list[str]:
        """MXNet tells apart any number of CPU contexts. Two are listed."""
        return ["cpu", "cpu:1", *[f"cuda:{index}" for index in range(_gpu_count())]]

    def vjp(
        self, function: Callable[[list[NDArray]], NDArray], inputs: Sequence[NDArray], upstream: NDArray
    ) -> tuple[NDArray, list[NDArray]]:
        leaves = [x.detach() for x in inputs]
        for leaf in leaves:
            leaf.attach_grad()
        with autograd.record():
            value = function(leaves)
        value.backward(upstream)
        return value.detach(), [leaf.grad for leaf in leaves]

    def without_autodiff(self) -> AbstractContextManager[Any]:
        return autograd.pause()

    def bucket(self, count: int) -> int:
        """Nothing is compiled, but MXNet keeps a kernel for every shape that some operators have seen."""
        return max(8, -(-count // 4) * 4)

    def truths(self, boxes: Any, classes: Any, **options: Any) -> Truths:
        """No operator takes an empty array, so an image without boxes gets one row of padding."""
        listed = boxes if isinstance(boxes, list | tuple) and self.device_of(boxes[0] if boxes else None) else []
        empty = [place for place, image in enumerate(listed) if not image.size]
        if not empty or self.device_of(boxes[0]) == "cpu":
            return super().truths(boxes, classes, **options)

        def filled(images: Sequence[Any], *shape: int) -> list[Any]:
            row = nd.zeros(shape, boxes[0].context)
            return [row if place in empty else image for place, image in enumerate(images)]

        if options.get("weights") is not None:
            options["weights"] = filled(options["weights"], 1)
        truths = super().truths(filled(boxes, 1, 4), filled(classes, 1), **options)
        for place in empty:
            truths.valid[place] = 0
        return truths

    def build_targets(self, spec: DetectionSpec, truths: Truths, **options: Any) -> Targets:
        if getattr(truths, "host", None) and truths.boxes.context == mx.cpu(0) and options.get("heads") is None:
            return targets_from_host(self, spec, truths, **options)
        return super().build_targets(spec, truths, **options)

    def build_network(self, graph: Graph, weights: Weights) -> Network:
        return MxnetNetwork(graph, weights, self.contexts[0])

    def build_step(self, network: Network, config: StepConfig) -> TrainStep:
        assert isinstance(network, MxnetNetwork)
        return MxnetStep(self, network, config, self.contexts)

    def launch[Result](self, job: Callable[[Self, Cluster], Result]) -> Result:
        """One process drives all of a machine's devices, so there is none to start."""
        return job(self, own_cluster())

    def is_out_of_memory(self, error: BaseException) -> bool:
        signs = ("out of memory", "Failed to allocate CPU Memory")
        return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)

    def _checked(self, name: str) -> mx.Context:
        kind, _, number = name.partition(":")
        if kind == "cpu":
            return mx.cpu(int(number or 0))
        if kind != "cuda" or int(number or 0) >= _gpu_count():
            raise BackendError(f"the backend 'mxnet' has no device {name!r}: use {', '.join(self.available_devices())}")
        return mx.gpu(int(number or 0))


def _name(context: mx.Context) -> str:
    if context.device_type == "gpu":
        return f"cuda:{context.device_id}"
    return f"cpu:{context.device_id}" if context.device_type == "cpu" and context.device_id else "cpu"


def _gpu_count() -> int:
    try:
        return mx.context.num_gpus()
    except mx.MXNetError:  # A CUDA build on a machine without a driver.
        return 0
