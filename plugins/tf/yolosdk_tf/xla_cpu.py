"""The primitives that XLA's CPU compiler needs in another form. The values are those of `TensorFlowOps`."""

import math
from collections.abc import Callable
from typing import Any

from yolosdk.ops import Dim, Tensor
from yolosdk_tf.framework import tf
from yolosdk_tf.primitives import TensorFlowOps
from yolosdk_tf.tracing import tracing_for_xla

UNROLLED_TRUTHS = 8


class CpuOps(TensorFlowOps):
    index: Any = tf.int32

    def pad(self, x: Tensor, axis: int, before: Dim, after: Dim) -> Tensor:
        """XLA's own pad branches at every element. Filling, then scattering rows in place, is 3 times faster."""
        if not tracing_for_xla():
            return super().pad(x, axis, before, after)
        shape = self.shape(x)
        outer, inner, length = math.prod(shape[:axis]), math.prod(shape[axis + 1 :]), before + shape[axis] + after
        rows = tf.range(outer)[:, None] * length + before + tf.range(shape[axis])
        zeros = tf.zeros((outer * length, inner), x.dtype)
        padded = tf.tensor_scatter_nd_update(zeros, tf.reshape(rows, (-1, 1)), self.reshape(x, (-1, inner)))
        return self.reshape(padded, (*shape[:axis], length, *shape[axis + 1 :]))

    @property
    def highest_iou(self) -> Callable[[Tensor, Tensor], Tensor] | None:
        return None if tf.executing_eagerly() else self._highest_iou

    def astype(self, x: Tensor, dtype: Any) -> Tensor:
        cast = super().astype(x, dtype)
        return self._stored(cast) if dtype == self.index and tracing_for_xla() else cast

    def where(self, mask: Tensor, x: Tensor | float, y: Tensor | float) -> Tensor:
        if tracing_for_xla() and 1 in mask.shape[1:]:
            mask = self._stored(tf.cast(mask, tf.float32)) > 0
        return super().where(mask, x, y)

    def _highest_iou(self, boxes: Tensor, truths: Tensor) -> Tensor:
        """Loop over the truths, up to the last real one. XLA vectorises this better than a reduction."""
        x1, y1, x2, y2 = tf.unstack(boxes, 4, 1)
        area = (x2 - x1) * (y2 - y1)
        real = tf.reduce_any(truths[:, 2] > truths[:, 0], 0)
        count = tf.reduce_max(tf.where(real, tf.range(tf.size(real)) + 1, 0))
        rounds = tf.pad(tf.transpose(truths, (2, 1, 0)), [[0, UNROLLED_TRUTHS], [0, 0], [0, 0]])

        def some_truths(first: Tensor, best: Tensor) -> tuple[Tensor, Tensor]:
            for truth in tf.unstack(tf.gather(rounds, first + tf.range(UNROLLED_TRUTHS))[..., None], UNROLLED_TRUTHS):
                left, top, right, bottom = tf.unstack(truth, 4)
                width = tf.maximum(tf.minimum(x2, right) - tf.maximum(x1, left), 0)
                height = tf.maximum(tf.minimum(y2, bottom) - tf.maximum(y1, top), 0)
                # IoU rises with this share of the two areas.
                best = tf.maximum(best, width * height / (area + ((right - left) * (bottom - top) + 1e-30)))
            return first + UNROLLED_TRUTHS, tf.ensure_shape(best, area.shape)

        _, share = tf.while_loop(
            lambda first, _: first < count, some_truths, (0, tf.zeros_like(area)), parallel_iterations=1
        )
        return share / (1 - share)

    def _stored(self, x: Tensor) -> Tensor:
        """Make XLA keep a small tensor that will be broadcast.

        Otherwise it repeats the whole assignment for each class of each claim. It drops an optimisation barrier
        before it fuses, but it never fuses into the target of a scatter.
        """
        return self.reshape(
            tf.tensor_scatter_nd_add(tf.reshape(x, [-1]), [[0], [0]], tf.zeros(2, x.dtype)), self.shape(x)
        )
