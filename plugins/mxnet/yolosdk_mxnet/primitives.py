"""`ArrayOps` on `mx.nd`. Where MXNet's own operator is slow on a CPU, a quick equivalent stands in for it."""

import math
import threading
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from yolosdk.backend import host_buffer
from yolosdk_mxnet import scatter
from yolosdk_mxnet.framework import NDArray, autograd, from_host, mx, nd
from yolosdk_mxnet.tie import tie

LARGE = 1 << 12
"""From so many elements on, an operator's own speed counts for more than the cost of calling it."""
POOLED = 1 << 18


class _Offers(threading.local):
    """While this thread runs a backward rule: the arrays in which autograd wants the gradients, in order."""

    arrays: Sequence[NDArray | None] = ()


_offers = _Offers()


class MxnetOps:
    float32: Any = np.float32
    index: Any = np.int32

    abs = staticmethod(nd.abs)
    floor = staticmethod(nd.floor)
    exp = staticmethod(nd.exp)
    log = staticmethod(nd.log)
    atan = staticmethod(nd.arctan)
    sigmoid = staticmethod(nd.sigmoid)
    minimum = staticmethod(nd.minimum)
    maximum = staticmethod(nd.maximum)
    scatter_add = staticmethod(scatter.scatter_add)
    scatter_max = staticmethod(scatter.scatter_max)

    def __init__(self, context: mx.Context) -> None:
        self._context = context

    def shape(self, x: NDArray) -> tuple[int, ...]:
        return x.shape

    def asarray(self, x: Any, like: NDArray | None = None) -> NDArray:
        context = self._context if like is None else like.context
        if isinstance(x, NDArray):
            return x.as_in_context(context)
        x = np.atleast_1d(x)
        return from_host(x, context, x.dtype)

    def astype(self, x: NDArray, dtype: Any) -> NDArray:
        return x.astype(dtype, copy=False)

    def full(self, shape: Sequence[int], value: float, like: NDArray) -> NDArray:
        return _filled(tuple(shape), value, np.float32, like.context)

    def arange(self, stop: int, like: NDArray) -> NDArray:
        return nd.arange(stop, ctx=like.context)

    def reshape(self, x: NDArray, shape: Sequence[int]) -> NDArray:
        return x.reshape(tuple(shape))

    def permute_dims(self, x: NDArray, axes: Sequence[int]) -> NDArray:
        shape = x.shape
        wanted = [axis for axis in axes if shape[axis] > 1]
        order = sorted(wanted)
        if wanted != order and (len(shape) <= 4 or not _on_cpu(x)):
            return nd.transpose(x, axes=tuple(axes))
        # Only transposes of up to four axes are quick, and one such moves one axis to its place.
        for place, axis in enumerate(wanted):
            if (found := order.index(axis)) != place:
                before, passed = (
                    math.prod(shape[each] for each in part) for part in (order[:place], order[place:found])
                )
                x = nd.transpose(x.reshape((before, passed, shape[axis], -1)), axes=(0, 2, 1, 3))
                order.insert(place, order.pop(found))
        return x.reshape(tuple(shape[axis] for axis in axes))

    def concat(self, xs: Sequence[NDArray], axis: int) -> NDArray:
        return nd.concat(*xs, dim=axis)

    def pad(self, x: NDArray, axis: int, before: int, after: int) -> NDArray:
        own = x.shape
        shape = (*own[:axis], before + own[axis] + after, *own[axis + 1 :])
        offered, *_offers.arrays = _offers.arrays or [None]
        if offered is not None and (offered.size, offered.dtype) == (math.prod(shape), x.dtype):
            padded = nd.zeros(offered.shape, x.context, x.dtype, out=offered).reshape(shape)
        else:
            padded = _filled(shape, 0, x.dtype, x.context)
        outer, inner = math.prod(own[:axis]), math.prod(own[axis + 1 :])
        with autograd.pause():
            rows, span = padded.reshape((outer, -1)), (before * inner, (before + own[axis]) * inner)
            rows.slice_assign(x.reshape((outer, -1)), (0, span[0]), (outer, span[1]), (1, 1))
        return padded

    def where(self, mask: NDArray, x: NDArray | float, y: NDArray | float) -> NDArray:
        tensors = [side for side in (x, y) if isinstance(side, NDArray)]
        shape = np.broadcast_shapes(mask.shape, *[side.shape for side in tensors])
        dtype = tensors[0].dtype if tensors else np.float32
        sides = [
            _spread(side, shape) if isinstance(side, NDArray) else nd.full(shape, side, mask.context, dtype)
            for side in (x, y)
        ]
        return nd.where(_spread(mask, shape), *sides)

    def logical_and(self, a: NDArray, b: NDArray) -> NDArray:
        return nd.broadcast_logical_and(a, b.astype(a.dtype, copy=False))

    def clip(self, x: NDArray, low: NDArray | float, high: NDArray | float) -> NDArray:
        return nd.minimum(nd.maximum(x, low), high)

    def softplus(self, x: NDArray) -> NDArray:
        return nd.Activation(x, "softrelu")

    def sum(self, x: NDArray, axis: int) -> NDArray:
        if not _has_quicker_reduction(x):
            return nd.sum(x, axis=axis)
        (outer, length, inner), kept = _around(x, axis)
        if inner == 1:
            return nd.dot(x.reshape((outer, length)), nd.ones((length, 1), x.context)).reshape(kept)
        return nd.batch_dot(nd.ones((outer, 1, length), x.context), x.reshape((outer, length, inner))).reshape(kept)

    def mean(self, x: NDArray, axis: int) -> NDArray:
        return nd.mean(x, axis=axis)

    def max(self, x: NDArray, axis: int) -> NDArray:
        if not _has_quicker_reduction(x):
            return nd.max(x, axis=axis)
        (outer, length, inner), kept = _around(x, axis)
        return nd.Pooling(x.reshape((outer, 1, length, inner)), kernel=(length, 1), pool_type="max").reshape(kept)

    def argmax(self, x: NDArray, axis: int) -> NDArray:
        return nd.argmax(x, axis=axis)

    def take_along_axis(self, x: NDArray, indices: NDArray) -> NDArray:
        return scatter.read(x, scatter.flat_places(indices, x.shape[1])).reshape(indices.shape)

    def highest_iou(self, boxes: NDArray, truths: NDArray) -> NDArray:
        """Serve `best_overlap` with MXNet's own kernel, which makes one pass where the primitives make thirteen."""
        (batch, _, slots), count = boxes.shape, truths.shape[2]
        boxes, truths = [self.permute_dims(corners, (0, 2, 1)) for corners in (boxes, truths)]
        step, rows = min(count, max(1, self.chunk_size(boxes) // slots)), []
        # All chunks share one table. The engine would make every fresh one before it freed the first.
        table = nd.empty((step, slots), boxes.context)
        for image in range(batch):
            own, others = boxes[image], truths[image]
            chunks = (others[start : start + step] for start in range(0, count, step))
            highest = (self.max(nd.contrib.box_iou(some, own, out=table[: len(some)]), 0) for some in chunks)
            rows.append(reduce(nd.maximum, highest))
        return nd.stack(*rows)

    def stop_gradient(self, x: NDArray) -> NDArray:
        return x.detach()

    def custom_gradient(
        self, inputs: Sequence[NDArray], value: NDArray, saved: Any, backward: Callable[[Any, NDArray], list[NDArray]]
    ) -> NDArray:
        def rule(upstream: NDArray, offered: list[NDArray | None]) -> list[NDArray]:
            # `pad` takes these, so that each gradient is built in place, and never copied.
            _offers.arrays = offered
            try:
                return backward(saved, upstream)
            finally:
                _offers.arrays = ()

        value = value.detach()
        if autograd.is_recording():
            tie(inputs, value, rule)
        return value

    def chunk_size(self, like: NDArray) -> int:
        return 1 << 20 if _on_cpu(like) else 1 << 24


def _on_cpu(x: NDArray) -> bool:
    return x.context.device_type != "gpu"


def _has_quicker_reduction(x: NDArray) -> bool:
    """On a CPU, a product with ones and a pooling are some twenty times as fast as MXNet's sum and max."""
    return x.size >= LARGE and x.dtype == np.float32 and _on_cpu(x) and not autograd.is_recording()


def _around(x: NDArray, axis: int) -> tuple[tuple[int, int, int], tuple[int, ...]]:
    """Give the sizes before, of and after an axis, and the shape without it."""
    shape, axis = x.shape, axis % x.ndim
    before, after = shape[:axis], shape[axis + 1 :]
    return (math.prod(before), shape[axis], math.prod(after)), (*before, *after) or (1,)


def _spread(x: NDArray, shape: tuple[int, ...]) -> NDArray:
    own = x.shape
    if own == shape:
        return x
    return nd.broadcast_to(
        x if len(own) == len(shape) else x.reshape((1,) * (len(shape) - len(own)) + own), shape=shape
    )


def _filled(shape: tuple[int, ...], value: float, dtype: Any, context: mx.Context) -> NDArray:
    # MXNet takes over host memory only as cpu(0).
    if math.prod(shape) < POOLED or context != mx.cpu(0):
        return nd.full(shape, value, context, dtype)
    array = host_buffer(math.prod(shape) * np.dtype(dtype).itemsize).view(dtype).reshape(shape)
    array.fill(value)
    return adopt(array)


def adopt(array: np.ndarray) -> NDArray:
    """Make a tensor on cpu(0) of an array that nothing else will use. A large one is not copied."""
    return nd.from_numpy(array) if array.size >= POOLED else from_host(array, mx.cpu(0), array.dtype)
