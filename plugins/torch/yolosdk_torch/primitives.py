"""`ArrayOps` on PyTorch."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils import _pytree as pytree

from yolosdk.backend import host_buffer


class TorchOps:
    float32: Any = torch.float32
    index: Any = torch.int64

    reshape = staticmethod(torch.reshape)
    permute_dims: Any = staticmethod(torch.permute)
    concat: Any = staticmethod(torch.cat)
    where: Any = staticmethod(torch.where)
    logical_and = staticmethod(torch.logical_and)
    clip: Any = staticmethod(torch.clamp)
    abs = staticmethod(torch.abs)
    floor = staticmethod(torch.floor)
    exp = staticmethod(torch.exp)
    log = staticmethod(torch.log)
    atan = staticmethod(torch.atan)
    sigmoid = staticmethod(torch.sigmoid)
    softplus = staticmethod(functional.softplus)
    sum: Any = staticmethod(torch.sum)
    mean: Any = staticmethod(torch.mean)
    max: Any = staticmethod(torch.amax)
    argmax: Any = staticmethod(torch.argmax)

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def shape(self, x: Tensor) -> tuple[int, ...]:
        return x.shape

    def asarray(self, x: Any, like: Tensor | None = None) -> Tensor:
        # A loader's worker must not touch the GPU. The loss moves its truths later.
        device = like.device if like is not None else "cpu" if torch.utils.data.get_worker_info() else self._device
        if not isinstance(x, Tensor):
            x = torch.from_numpy(np.array(x, order="C"))
        return x.to(device, non_blocking=x.is_cpu)

    def astype(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return x if x.dtype == dtype else x.to(dtype)

    def full(self, shape: Sequence[int], value: float, like: Tensor) -> Tensor:
        return _filled(shape, value, torch.float32, like)

    def arange(self, stop: int, like: Tensor) -> Tensor:
        return torch.arange(stop, dtype=torch.float32, device=like.device)

    def pad(self, x: Tensor, axis: int, before: int, after: int) -> Tensor:
        if torch.compiler.is_compiling():
            return functional.pad(x, [0, 0] * (x.ndim - 1 - axis) + [before, after])
        length = x.shape[axis]
        padded = _filled((*x.shape[:axis], before + length + after, *x.shape[axis + 1 :]), 0, x.dtype, x)
        padded.narrow(axis, before, length).copy_(x)
        return padded

    def minimum(self, x: Tensor, y: Tensor | float) -> Tensor:
        return torch.minimum(x, y) if isinstance(y, Tensor) else x.clamp_max(y)

    def maximum(self, x: Tensor, y: Tensor | float) -> Tensor:
        return torch.maximum(x, y) if isinstance(y, Tensor) else x.clamp_min(y)

    def take_along_axis(self, x: Tensor, indices: Tensor) -> Tensor:
        return x.gather(1, indices)

    def scatter_add(self, x: Tensor, indices: Tensor, values: Tensor) -> Tensor:
        return x.scatter_add_(1, indices, values)

    def scatter_max(self, x: Tensor, indices: Tensor, values: Tensor) -> Tensor:
        return x.scatter_reduce_(1, indices, values, "amax")

    def stop_gradient(self, x: Tensor) -> Tensor:
        return x.detach()

    def custom_gradient(
        self, inputs: Sequence[Tensor], value: Tensor, saved: Any, backward: Callable[[Any, Tensor], list[Tensor]]
    ) -> Tensor:
        leaves, nesting = pytree.tree_flatten(saved)

        def from_leaves(kept: Sequence[Tensor], upstream: Tensor) -> list[Tensor]:
            return backward(pytree.tree_unflatten(kept, nesting), upstream)

        return _Tie.apply(from_leaves, len(inputs), value, *inputs, *leaves)

    def chunk_size(self, like: Tensor) -> int | None:
        if torch.compiler.is_compiling() or like.is_meta:
            return None
        return 300_000 * torch.get_num_threads() if like.is_cpu else 1 << 24

    def host_view(self, x: Tensor) -> np.ndarray | None:
        return x.detach().numpy() if not torch.compiler.is_compiling() and type(x) is Tensor and x.is_cpu else None


class _Tie(torch.autograd.Function):
    """Ties a finished value to its inputs. The tensors that are saved are freed by the backward pass."""

    @staticmethod
    def forward(ctx: Any, backward: Callable[..., list[Tensor]], count: int, value: Tensor, *tensors: Tensor) -> Tensor:
        ctx.rule = backward
        ctx.save_for_backward(*tensors[count:])
        return value.clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        kept = ctx.saved_tensors
        return (None, None, None, *ctx.rule(kept, upstream.contiguous()), *[None] * len(kept))


def _filled(shape: Sequence[int], value: float, dtype: torch.dtype, like: Tensor) -> Tensor:
    if torch.compiler.is_compiling() or not like.is_cpu or math.prod(shape) < 1 << 18:
        return torch.full(shape, value, dtype=dtype, device=like.device)
    return torch.frombuffer(host_buffer(math.prod(shape) * dtype.itemsize), dtype=dtype).view(shape).fill_(value)
