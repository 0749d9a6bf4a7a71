"""`ArrayOps` on TensorFlow. While a graph is traced, any length may be unknown."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from yolosdk.ops import Dim, Tensor
from yolosdk_tf.devices import beside, from_native, to_native
from yolosdk_tf.framework import tf


def _placed(function: Callable[..., Tensor]) -> Any:
    """Make a method that runs on the device of its first argument."""

    def method(self: Any, x: Tensor, *others: Any, **options: Any) -> Tensor:
        with beside(x):
            return function(x, *others, **options)

    return method


class TensorFlowOps:
    float32: Any = tf.float32
    index: Any = tf.int64
    """TensorFlow keeps int32 tensors in the host's memory, even on a GPU."""

    permute_dims = _placed(lambda x, axes: tf.transpose(x, axes))
    logical_and = _placed(lambda a, b: tf.logical_and(a, b))
    minimum = _placed(tf.minimum)
    maximum = _placed(tf.maximum)
    clip = _placed(lambda x, low, high: tf.minimum(tf.maximum(x, low), high))
    abs = _placed(tf.abs)
    floor = _placed(tf.floor)
    exp = _placed(tf.exp)
    log = _placed(tf.math.log)
    atan = _placed(tf.atan)
    sigmoid = _placed(tf.sigmoid)
    softplus = _placed(tf.math.softplus)
    sum = _placed(tf.reduce_sum)
    mean = _placed(tf.reduce_mean)
    max = _placed(tf.reduce_max)
    argmax = _placed(tf.argmax)
    take_along_axis = _placed(lambda x, indices: tf.gather(x, indices, axis=1, batch_dims=1))
    stop_gradient = _placed(tf.stop_gradient)

    def __init__(self, device: str) -> None:
        self._device = device

    def shape(self, x: Tensor) -> tuple[Dim, ...]:
        return tuple(
            [tf.shape(x, self.index)[axis] if length is None else length for axis, length in enumerate(x.shape)]
        )

    def asarray(self, x: Any, like: Tensor | None = None) -> Tensor:
        if not tf.is_tensor(x):
            # TensorFlow would share the memory of an aligned array, which its owner may go on to change.
            x = np.array(x, order="C")
        if not tf.executing_eagerly():
            return tf.convert_to_tensor(x)
        device = self._device if like is None else from_native(like.device)
        if isinstance(x, tf.Tensor) and from_native(x.device) == device:
            return x
        with tf.device(to_native(device)):
            return tf.identity(x)

    def astype(self, x: Tensor, dtype: Any) -> Tensor:
        with beside(x):
            return x if x.dtype == dtype else tf.cast(x, dtype)

    def full(self, shape: Sequence[Dim], value: float, like: Tensor) -> Tensor:
        with beside(like):
            return tf.fill(_lengths(shape), float(value))

    def arange(self, stop: Dim, like: Tensor) -> Tensor:
        with beside(like):
            return tf.cast(tf.range(stop, dtype=tf.int64), tf.float32)

    def reshape(self, x: Tensor, shape: Sequence[Dim]) -> Tensor:
        with beside(x):
            return tf.reshape(x, _lengths(shape))

    def concat(self, xs: Sequence[Tensor], axis: int) -> Tensor:
        with beside(xs[0]):
            return tf.concat(list(xs), axis)

    def pad(self, x: Tensor, axis: int, before: Dim, after: Dim) -> Tensor:
        with beside(x):
            return tf.pad(x, [[before, after] if each == axis else [0, 0] for each in range(len(x.shape))])

    def where(self, mask: Tensor, x: Tensor | float, y: Tensor | float) -> Tensor:
        dtype = next((side.dtype for side in (x, y) if isinstance(side, tf.Tensor)), tf.float32)
        with beside(mask):
            return tf.where(mask, tf.convert_to_tensor(x, dtype), tf.convert_to_tensor(y, dtype))

    def scatter_add(self, x: Tensor, indices: Tensor, values: Tensor) -> Tensor:
        return self._scatter(tf.tensor_scatter_nd_add, x, indices, values)

    def scatter_max(self, x: Tensor, indices: Tensor, values: Tensor) -> Tensor:
        return self._scatter(tf.tensor_scatter_nd_max, x, indices, values)

    def custom_gradient(
        self, inputs: Sequence[Tensor], value: Tensor, saved: Any, backward: Callable[[Any, Tensor], list[Tensor]]
    ) -> Tensor:
        def gradient(upstream: Tensor) -> list[Tensor | None]:
            with beside(value):
                return [None, *backward(saved, tf.convert_to_tensor(upstream))]

        # The value is an argument, or TensorFlow would search the graph behind it for variables.
        tie = tf.custom_gradient(lambda finished, *_: (tf.identity(finished), gradient))
        with beside(value):
            return tie(value, *[tf.convert_to_tensor(x) for x in inputs])

    def chunk_size(self, like: Tensor) -> int | None:
        if not tf.executing_eagerly():
            return None
        return 1 << 19 if from_native(like.device).startswith("cpu") else 1 << 24

    def _scatter(self, combine: Callable[..., Tensor], x: Tensor, indices: Tensor, values: Tensor) -> Tensor:
        batch, length = self.shape(x)
        # A whole batch may outgrow the dtype that serves for one image.
        dtype = indices.dtype if (x.shape.num_elements() or 1 << 31) < 1 << 31 else tf.int64
        with beside(x):
            places = tf.cast(indices, dtype) + tf.range(batch, dtype=dtype)[:, None] * tf.cast(length, dtype)
            flat = combine(self.reshape(x, [-1]), self.reshape(places, [-1, 1]), self.reshape(values, [-1]))
        return self.reshape(flat, (batch, length))


def _lengths(shape: Sequence[Dim]) -> Tensor:
    return tf.convert_to_tensor([tf.cast(n, tf.int64) if tf.is_tensor(n) else n for n in shape], tf.int64)
