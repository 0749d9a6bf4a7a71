"""The primitives on NumPy."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from yolosdk.backend.memory import host_buffer
from yolosdk.ops import Tensor


class NumpyOps:
    float32: Any = np.float32
    index: Any = np.intp

    shape = staticmethod(np.shape)
    logical_and = staticmethod(np.logical_and)
    minimum = staticmethod(np.minimum)
    maximum = staticmethod(np.maximum)
    abs = staticmethod(np.abs)
    floor = staticmethod(np.floor)
    exp = staticmethod(np.exp)
    log = staticmethod(np.log)
    atan = staticmethod(np.arctan)

    def asarray(self, x: Any, like: Tensor | None = None) -> Tensor:
        return np.asarray(x)

    def astype(self, x: Tensor, dtype: Any) -> Tensor:
        return x.astype(dtype, copy=False)

    def full(self, shape: Sequence[int], value: float, like: Tensor) -> Tensor:
        return _filled(shape, value, np.dtype(np.float32))

    def arange(self, stop: int, like: Tensor) -> Tensor:
        return np.arange(stop, dtype=np.float32)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x.reshape(shape)

    def permute_dims(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return x.transpose(axes)

    def concat(self, xs: Sequence[Tensor], axis: int) -> Tensor:
        return np.concatenate(xs, axis)

    def pad(self, x: Tensor, axis: int, before: int, after: int) -> Tensor:
        length = x.shape[axis]
        padded = _filled((*x.shape[:axis], before + length + after, *x.shape[axis + 1 :]), 0, x.dtype)
        padded[(slice(None),) * axis + (slice(before, before + length),)] = x
        return padded

    def where(self, mask: Tensor, x: Tensor | float, y: Tensor | float) -> Tensor:
        return np.where(mask, *(np.float32(side) if isinstance(side, int | float) else side for side in (x, y)))

    def clip(self, x: Tensor, low: Tensor | float, high: Tensor | float) -> Tensor:
        return np.minimum(np.maximum(x, low), high)

    def sigmoid(self, x: Tensor) -> Tensor:
        return 1 / (1 + np.exp(np.minimum(-x, 88)))

    def softplus(self, x: Tensor) -> Tensor:
        return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))

    def sum(self, x: Tensor, axis: int) -> Tensor:
        return x.sum(axis)

    def mean(self, x: Tensor, axis: int) -> Tensor:
        return x.mean(axis)

    def max(self, x: Tensor, axis: int) -> Tensor:
        return x.max(axis)

    def argmax(self, x: Tensor, axis: int) -> Tensor:
        return x.argmax(axis)

    def take_along_axis(self, x: Tensor, indices: Tensor) -> Tensor:
        return x.take(_flat(x, indices)).reshape(indices.shape)

    def scatter_add(self, x: Tensor, indices: Tensor, values: Tensor) -> Tensor:
        return _scatter(np.add, x, indices, values)

    def scatter_max(self, x: Tensor, indices: Tensor, values: Tensor) -> Tensor:
        return _scatter(np.maximum, x, indices, values)

    def stop_gradient(self, x: Tensor) -> Tensor:
        return x

    def custom_gradient(
        self, inputs: Sequence[Tensor], value: Tensor, saved: Any, backward: Callable[[Any, Tensor], list[Tensor]]
    ) -> Tensor:
        tied = value.view(Differentiable)
        tied.backward = lambda upstream: backward(saved, np.asarray(upstream, np.float32))
        return tied

    def chunk_size(self, like: Tensor) -> int | None:
        return 1 << 16

    def host_view(self, x: Tensor) -> np.ndarray:
        return np.asarray(x)


class Differentiable(np.ndarray):
    """NumPy has no autodiff, so `per_image.backward(upstream)` gives the gradient of each head."""

    backward: Callable[[Any], list[np.ndarray]]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        # What is computed from this is a plain array, because the gradient would not be its own.
        return array.view(np.ndarray)[()]


def _filled(shape: Sequence[int], value: float, dtype: np.dtype) -> np.ndarray:
    array = host_buffer(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)
    array.fill(value)
    return array


def _flat(x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return (indices + np.arange(len(x))[:, None] * x.shape[1]).reshape(-1)


def _scatter(combine: np.ufunc, x: np.ndarray, indices: np.ndarray, values: np.ndarray) -> np.ndarray:
    flat = x.reshape(-1)
    combine.at(flat, _flat(x, indices), values.reshape(-1))
    return flat.reshape(x.shape)
