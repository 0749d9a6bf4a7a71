"""`LayerOps` on [B, H, W, C], as a pure function of a network's tensors."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from yolosdk.backend import Binary, Unary
from yolosdk.ops import Tensor, reorg
from yolosdk.spec import BatchNorm, Connected, Convolution, MaxPool, Reorg
from yolosdk_tf.framework import tf
from yolosdk_tf.primitives import TensorFlowOps

UNARY: dict[Unary, Callable[[Tensor], Tensor]] = {
    "logistic": tf.sigmoid,
    "relu": tf.nn.relu,
    "leaky": partial(tf.nn.leaky_relu, alpha=0.1),
    "elu": tf.nn.elu,
    "tanh": tf.tanh,
    "mish": lambda x: x * tf.tanh(tf.math.softplus(x)),
    "swish": lambda x: x * tf.sigmoid(x),
    "exp": tf.exp,
    "floor": tf.floor,
}
BINARY: dict[Binary, Callable[[Tensor, Tensor], Tensor]] = {
    "add": tf.add,
    "multiply": tf.multiply,
    "divide": tf.divide,
    "maximum": tf.maximum,
    "minimum": tf.minimum,
}


class TensorFlowLayers:
    """The layers for one pass. It changes no variable: new running statistics are left in `statistics`.

    Args:
        tensors: float32, by name, with kernels in HWIO order.
        dtype: That of the feature maps.
        measures: Says whether a layer's batch norm uses the batch.
        drop: Applies dropout, from a layer's number, its probability and its input. None turns dropout off.
    """

    def __init__(
        self,
        tensors: Mapping[str, Tensor],
        norm: BatchNorm,
        dtype: tf.DType = tf.float32,
        measures: Callable[[int], bool] = lambda _: False,
        drop: Callable[[int, float, Tensor], Tensor] | None = None,
    ) -> None:
        self._tensors, self._norm, self._dtype, self._measures, self._drop = tensors, norm, dtype, measures, drop
        self.statistics: dict[str, Tensor] = {}

    def convolution(self, index: int, layer: Convolution, x: Tensor) -> Tensor:
        return self._linear(index, layer.batch_norm, self._tensors[f"{index}.weight"], partial(_convolved, layer, x))

    def connected(self, index: int, layer: Connected, x: Tensor) -> Tensor:
        weight = tf.transpose(self._tensors[f"{index}.weight"])
        flat = tf.reshape(tf.transpose(x, (0, 3, 1, 2)), (-1, weight.shape[0]))
        return self._linear(index, layer.batch_norm, weight, lambda own: tf.matmul(flat, own)[:, None, None])

    def factors(self, index: int, term: int) -> Tensor:
        return tf.cast(self._tensors[f"{index}.weight"], self._dtype)[term][None, None, None]

    def unary(self, name: Unary, x: Tensor) -> Tensor:
        return UNARY[name](x)

    def binary(self, name: Binary, x: Tensor, y: Tensor | float) -> Tensor:
        return BINARY[name](x, tf.convert_to_tensor(y, x.dtype))

    def max_pool(self, layer: MaxPool, x: Tensor) -> Tensor:
        # SAME pads only as far as its last window reaches, which can move the first one.
        if layer.padding == layer.size - 1 and (layer.size <= 2 or layer.stride == (1, 1)):
            return tf.nn.max_pool2d(x, layer.size, layer.stride, "SAME")
        before = layer.padding // 2
        return tf.nn.max_pool2d(
            _padded(x, before, layer.padding - before, -math.inf), layer.size, layer.stride, "VALID"
        )

    def mean_pool(self, x: Tensor) -> Tensor:
        # TensorFlow would add up in half precision.
        return tf.cast(tf.reduce_mean(tf.cast(x, tf.float32), (1, 2), keepdims=True), x.dtype)

    def upsample(self, stride: int, x: Tensor) -> Tensor:
        # XLA has no gradient for `tf.image.resize`.
        ops = TensorFlowOps("cpu")
        batch, height, width, channels = ops.shape(x)
        wide = ops.reshape(tf.concat([x] * stride, 3), (batch, height, width * stride * channels))
        return ops.reshape(tf.concat([wide] * stride, 2), (batch, height * stride, width * stride, channels))

    def reorg(self, layer: Reorg, channels: int, x: Tensor) -> Tensor:
        return reorg(TensorFlowOps("cpu"), x, layer.stride, layer.mode, layer.inverse, channels_last=True)

    def dropout(self, index: int, probability: float, x: Tensor) -> Tensor:
        return x if self._drop is None else self._drop(index, probability, x)

    def softmax(self, x: Tensor) -> Tensor:
        return tf.nn.softmax(x)

    def concat(self, xs: Sequence[Tensor]) -> Tensor:
        return tf.concat(list(xs), 3)

    def channels(self, x: Tensor, start: int, stop: int) -> Tensor:
        return x[..., start:stop]

    def _linear(self, index: int, batch_norm: bool, weight: Tensor, apply: Callable[[Tensor], Tensor]) -> Tensor:
        """Apply a weight whose last axis is the output's channels, then batch norm or the bias."""
        bias = self._tensors[f"{index}.bias"]
        if not batch_norm:
            return self._biased(weight, bias, apply)
        scale, names = self._tensors[f"{index}.scale"], (f"{index}.mean", f"{index}.variance")
        # A shared convolution goes on from what its owner measured.
        mean, variance = [(self.statistics if name in self.statistics else self._tensors)[name] for name in names]
        if self._measures(index):
            x = apply(tf.cast(weight, self._dtype))
            if x.shape[:3].num_elements() != 1:  # One value has no variance.
                y, *measured = tf.raw_ops.FusedBatchNormV3(
                    x=x, scale=scale, offset=bias, mean=[], variance=[], epsilon=self._norm.epsilon
                )[:3]
                for name, old, new in zip(names, (mean, variance), measured, strict=True):
                    self.statistics[name] = tf.stop_gradient(old + (new - old) * self._norm.momentum)
                return y
        # Folded into the weight, a fixed batch norm needs no pass over the features. TensorFlow's own fusion of it
        # fails before mish.
        factor = scale * tf.math.rsqrt(variance + self._norm.epsilon)
        return self._biased(weight * factor, bias - mean * factor, apply)

    def _biased(self, weight: Tensor, bias: Tensor, apply: Callable[[Tensor], Tensor]) -> Tensor:
        return tf.nn.bias_add(apply(tf.cast(weight, self._dtype)), tf.cast(bias, self._dtype))


def _convolved(layer: Convolution, x: Tensor, kernel: Tensor) -> Tensor:
    """On a CPU, TensorFlow has no gradient for groups or dilation, so both are built from plainer convolutions."""
    stride, dilation = layer.stride, layer.dilation if layer.size > 1 else 1
    if dilation == 1 and stride == (1, 1) and 2 * layer.padding == layer.size - 1:
        return _grouped(x, kernel, layer.groups, stride, "SAME")
    # At other strides, SAME puts less before the image than Darknet does.
    x = _padded(x, layer.padding, layer.padding, 0)
    if dilation == 1:
        return _grouped(x, kernel, layer.groups, stride, "VALID")
    x = tf.nn.with_space_to_batch(
        x, [dilation] * 2, "VALID", lambda spread, *_: _grouped(spread, kernel, layer.groups, (1, 1), "VALID")
    )
    return _sampled(x, stride)


def _grouped(x: Tensor, kernel: Tensor, groups: int, stride: tuple[int, int], padding: str) -> Tensor:
    if groups == 1:
        return tf.nn.conv2d(x, kernel, stride, padding)
    if kernel.shape[2] > 1:
        parts = zip(tf.split(x, groups, 3), tf.split(kernel, groups, 3), strict=True)
        return tf.concat([tf.nn.conv2d(part, own, stride, padding) for part, own in parts], 3)
    # The depthwise kernel takes one stride for both axes.
    common = math.gcd(*stride)
    x = tf.nn.depthwise_conv2d(x, tf.reshape(kernel, (*kernel.shape[:2], groups, -1)), (1, common, common, 1), padding)
    return _sampled(x, (stride[0] // common, stride[1] // common))


def _sampled(x: Tensor, stride: tuple[int, int]) -> Tensor:
    return x if stride == (1, 1) else x[:, :: stride[0], :: stride[1]]


def _padded(x: Tensor, before: int, after: int, value: float) -> Tensor:
    return tf.pad(x, [[0, 0], [before, after], [before, after], [0, 0]], constant_values=value) if after else x
