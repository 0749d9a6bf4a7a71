"""The PyTorch backend."""

import itertools
import os
import shutil
import types
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from yolosdk.backend import Backend, BackendConfig, Cluster, Network, RegionLoss, StepConfig, TrainStep, Weights
from yolosdk.errors import BackendError
from yolosdk.spec import DetectionSpec, Graph, Size
from yolosdk_torch.cluster import launch
from yolosdk_torch.network import TorchNetwork
from yolosdk_torch.primitives import TorchOps
from yolosdk_torch.step import TorchStep

_stage_numbers = itertools.count()

if torch.__version__ < "2.13":
    # Inside a caller's own torch.compile, an older Dynamo takes only registered objects as constants.
    torch.utils._pytree.register_constant(DetectionSpec)


class TorchBackend(Backend):
    name = "torch"

    def __init__(self, config: BackendConfig) -> None:
        super().__init__(config)
        devices = [self._checked(name) for name in config.devices or ["cuda" if torch.cuda.is_available() else "cpu"]]
        self.device, self.ops = str(devices[0]), TorchOps(devices[0])

    def to_numpy(self, x: Tensor) -> np.ndarray:
        return (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)

    def device_of(self, x: Any) -> str | None:
        if not isinstance(x, Tensor):
            return None
        return "traced" if torch.compiler.is_compiling() else str(x.device)

    def available_devices(self) -> list[str]:
        gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        return ["cpu", *gpus, *(["mps"] if torch.backends.mps.is_available() else [])]

    def vjp(
        self, function: Callable[[list[Tensor]], Tensor], inputs: Sequence[Tensor], upstream: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        leaves = [x.detach().requires_grad_() for x in inputs]
        value = function(leaves)
        return value.detach(), list(torch.autograd.grad(value, leaves, upstream))

    def can_compile(self, like: Tensor) -> bool:
        """Inside the caller's own `torch.compile`, that one traces the ops."""
        is_wanted = like.is_cpu or (like.is_cuda and self.config.compile is True)
        return not torch.compiler.is_compiling() and is_wanted and _has_compiler()

    def for_calls(self, calls: int, pairs: int) -> Self:
        """What compiling saves is known for the CPU alone, so elsewhere `auto` stays eager."""
        return super().for_calls(calls if self.device == "cpu" else 0, pairs)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def stage(*tensors: Any) -> Any:
            return function(*tensors)

        # Dynamo limits the variants of each code object, so each stage gets one of its own. Its first shape is
        # compiled as it is; a length that changes after that is compiled once more, for all values.
        code = stage.__code__.replace(co_name=f"stage_{next(_stage_numbers)}")
        own = types.FunctionType(code, stage.__globals__, closure=stage.__closure__)
        return torch.compile(own, fullgraph=True)

    def compiles_backward(self, like: Tensor) -> bool:
        return not like.is_cpu

    def bucket(self, count: int) -> int:
        return max(8, -(-count // 4) * 4)

    def region_loss(self, spec: DetectionSpec, heads: Sequence[Tensor], *args: Any, **options: Any) -> RegionLoss:
        if not options.get("channels_last") and isinstance(heads, list | tuple) and all(map(_has_channels_last, heads)):
            # The same memory, read as what it is: this saves a copy each way.
            heads, options["channels_last"] = [head.permute(0, 2, 3, 1) for head in heads], True
        return super().region_loss(spec, heads, *args, **options)

    def plan(self, spec: DetectionSpec, size: Size, like: Tensor) -> Any:
        if not torch.compiler.is_compiling():
            return super().plan(spec, size, like)
        from yolosdk_torch.tracing import traced_plan

        return traced_plan(spec, size, like.detach())

    def build_network(self, graph: Graph, weights: Weights) -> Network:
        return TorchNetwork(graph, weights, torch.device(self.device))

    def build_step(self, network: Network, config: StepConfig) -> TrainStep:
        assert isinstance(network, TorchNetwork)
        return TorchStep(self, network, config)

    def launch[Result](self, job: Callable[[Self, Cluster], Result]) -> Result:
        return launch(self, job)

    def has_fast_bfloat16(self) -> bool:
        if self.device.startswith("cuda"):
            return torch.cuda.is_bf16_supported(including_emulation=False)
        return self.device == "cpu" and torch.cpu._is_avx512_bf16_supported()

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)

    def _checked(self, name: str) -> torch.device:
        name = "cuda:0" if name == "cuda" else "cpu" if name.startswith("cpu:") else name
        if name not in ("cpu", "meta") and name not in self.available_devices():
            raise BackendError(f"the backend 'torch' has no device {name!r}: use {', '.join(self.available_devices())}")
        return torch.device(name)


def _has_channels_last(head: Any) -> bool:
    return isinstance(head, Tensor) and head.ndim == 4 and head.stride(1) == 1 and not head.is_contiguous()


@cache
def _has_compiler() -> bool:
    return any(shutil.which(name) for name in (os.environ.get("CXX", "g++"), "clang++", "cl"))
