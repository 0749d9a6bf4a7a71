"""The primitives that XLA's CPU compiler needs in another form. The values are those of `TensorFlowOps`."""

import math
from typing import Any

from yolosdk.ops import Dim, Tensor
from yolosdk_tf.framework import tf
from yolosdk_tf.primitives import TensorFlowOps
from yolosdk_tf.tracing import tracing_for_xla


class CpuOps(TensorFlowOps):
    def pad(self, x: Tensor, axis: int, before: Dim, after: Dim) -> Tensor:
        """XLA's own pad branches at every element. Filling, then scattering rows in place, is 3 times faster."""
        if not tracing_for_xla():
            return super().pad(x, axis, before, after)
        shape = self.shape(x)
        outer, inner, length = math.prod(shape[:axis]), math.prod(shape[axis + 1 :]), before + shape[axis] + after
        rows = tf.range(outer, dtype=tf.int64)[:, None] * length + before + tf.range(shape[axis], dtype=tf.int64)
        padded = tf.scatter_nd(
            tf.reshape(rows, (-1, 1)),
            self.reshape(x, (-1, inner)),
            tf.convert_to_tensor([outer * length, inner], tf.int64),
        )
        return self.reshape(padded, (*shape[:axis], length, *shape[axis + 1 :]))

    def astype(self, x: Tensor, dtype: Any) -> Tensor:
        cast = super().astype(x, dtype)
        return self._stored(cast) if dtype == self.index and tracing_for_xla() else cast

    def where(self, mask: Tensor, x: Tensor | float, y: Tensor | float) -> Tensor:
        if tracing_for_xla() and 1 in mask.shape[1:]:
            mask = self._stored(tf.cast(mask, tf.float32)) > 0
        return super().where(mask, x, y)

    def _stored(self, x: Tensor) -> Tensor:
        """Make XLA keep a small tensor that will be broadcast.

        Otherwise it repeats the whole assignment for each class of each claim. It drops an optimisation barrier
        before it fuses, but it never fuses into the target of a scatter.
        """
        return self.reshape(
            tf.tensor_scatter_nd_add(tf.reshape(x, [-1]), [[0], [0]], tf.zeros(2, x.dtype)), self.shape(x)
        )
