"""`LayerOps` on [B, C, H, W], for `mx.nd` and `mx.sym` alike. Symbols have no shapes, so nothing here reads one."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from yolosdk.backend import Binary, Unary
from yolosdk.ops import REORG_AXES, Tensor
from yolosdk.spec import BatchNorm, Connected, Convolution, MaxPool, Reorg

KEEP, INFER, REST, MERGE, SPLIT = 0, -1, -2, -3, -4
"""The codes of MXNet's reshape: keep a length, infer it, keep all the rest, merge two, split one in the next two."""
ACTIVATIONS = {"logistic": "sigmoid", "relu": "relu", "tanh": "tanh"}
BROADCASTS = {"multiply": "mul", "divide": "div", "maximum": "maximum", "minimum": "minimum"}


class MxnetLayers:
    def __init__(self, F: Any, tensors: Mapping[str, Tensor], norm: BatchNorm) -> None:
        self._F, self._tensors, self._norm = F, tensors, norm

    def convolution(self, index: int, layer: Convolution, x: Tensor) -> Tensor:
        x = self._F.Convolution(
            x,
            **self._weight_and_bias(index, layer),
            kernel=(layer.size,) * 2,
            stride=layer.stride,
            pad=(layer.padding,) * 2,
            dilate=(layer.dilation,) * 2,
            num_filter=layer.filters,
            num_group=layer.groups,
        )
        return self.normalised(index, x) if layer.batch_norm else x

    def connected(self, index: int, layer: Connected, x: Tensor) -> Tensor:
        x = self._F.FullyConnected(x, **self._weight_and_bias(index, layer), num_hidden=layer.filters)
        x = self._reshaped(x, (KEEP, KEEP, 1, 1))
        return self.normalised(index, x) if layer.batch_norm else x

    def normalised(self, index: int, x: Tensor, **changes: Any) -> Tensor:
        """Apply batch norm. `changes` replace arguments of MXNet's operator."""
        roles = {"gamma": "scale", "beta": "bias", "moving_mean": "mean", "moving_var": "variance"}
        arguments = {argument: self._tensors[f"{index}.{role}"] for argument, role in roles.items()}
        arguments |= {"eps": self._norm.epsilon, "momentum": 1 - self._norm.momentum, "fix_gamma": False}
        return self._F.BatchNorm(x, **arguments | changes)

    def factors(self, index: int, term: int) -> Tensor:
        row = self._F.slice_axis(self._tensors[f"{index}.weight"], axis=0, begin=term, end=term + 1)
        return self._reshaped(row, (1, INFER, 1, 1))

    def unary(self, name: Unary, x: Tensor) -> Tensor:
        F = self._F
        match name:
            case "leaky":
                return F.LeakyReLU(x, slope=0.1)
            case "elu":
                return F.LeakyReLU(x, act_type="elu", slope=1)
            case "mish":
                return F.elemwise_mul(x, self.unary("tanh", F.Activation(x, act_type="softrelu")))
            case "swish":
                return F.elemwise_mul(x, self.unary("logistic", x))
            case "exp" | "floor":
                return getattr(F, name)(x)
        return F.Activation(x, act_type=ACTIVATIONS[name])

    def binary(self, name: Binary, x: Tensor, y: Tensor | float) -> Tensor:
        F = self._F
        if isinstance(y, int | float):
            return getattr(F._internal, f"_{BROADCASTS.get(name, 'plus')}_scalar")(x, scalar=y)
        # The terms of a sum always have one shape, and this operator keeps the layout that convolutions run fastest in.
        return F.elemwise_add(x, y) if name == "add" else getattr(F, f"broadcast_{BROADCASTS[name]}")(x, y)

    def max_pool(self, layer: MaxPool, x: Tensor) -> Tensor:
        before, odd = divmod(layer.padding, 2)
        window = {"kernel": (layer.size,) * 2, "stride": layer.stride, "pool_type": "max"}
        if not odd or (layer.size, *layer.stride) == (2, 2, 2):
            # At stride 2, rounding the size up gives the same windows as one more pixel after.
            return self._F.Pooling(x, **window, pad=(before,) * 2, pooling_convention="full" if odd else "valid")
        widths = (0, 0, 0, 0, *(before, before + 1) * 2)
        return self._F.Pooling(self._F.pad(x, mode="constant", pad_width=widths, constant_value=-math.inf), **window)

    def mean_pool(self, x: Tensor) -> Tensor:
        return self._F.Pooling(x, kernel=(1, 1), global_pool=True, pool_type="avg")

    def upsample(self, stride: int, x: Tensor) -> Tensor:
        return self._F.UpSampling(x, scale=stride, sample_type="nearest")

    def reorg(self, layer: Reorg, channels: int, x: Tensor) -> Tensor:
        stride, area = layer.stride, layer.stride**2
        move = self._depth_to_space if layer.inverse else self._space_to_depth
        if layer.mode != "darknet":
            return move(x, stride, REORG_AXES[layer.mode])
        # Darknet reads its input as if it had fewer and larger planes, and its output the other way round.
        x = self._reshaped(
            x, (KEEP, SPLIT, INFER, stride, REST), (KEEP, KEEP, MERGE, KEEP), (KEEP, channels // area, KEEP, INFER)
        )
        return self._reshaped(
            move(x, stride, REORG_AXES[layer.mode]),
            (KEEP, KEEP, SPLIT, stride, INFER, KEEP),
            (KEEP, MERGE, REST),
            (KEEP, channels // area if layer.inverse else channels * area, KEEP, INFER),
        )

    def dropout(self, index: int, probability: float, x: Tensor) -> Tensor:
        return self._F.Dropout(x, p=probability)

    def softmax(self, x: Tensor) -> Tensor:
        return self._F.softmax(x, axis=1)

    def concat(self, xs: Sequence[Tensor]) -> Tensor:
        return self._F.concat(*xs, dim=1)

    def channels(self, x: Tensor, start: int, stop: int) -> Tensor:
        return self._F.slice_axis(x, axis=1, begin=start, end=stop)

    def _weight_and_bias(self, index: int, layer: Convolution | Connected) -> dict[str, Any]:
        bias = {} if layer.batch_norm else {"bias": self._tensors[f"{index}.bias"]}
        return {"weight": self._tensors[f"{index}.weight"], "no_bias": layer.batch_norm, **bias}

    def _space_to_depth(self, x: Tensor, stride: int, axes: tuple[int, ...]) -> Tensor:
        blocks = self._reshaped(x, (KEEP, KEEP, SPLIT, INFER, stride, SPLIT, INFER, stride))
        return self._reshaped(self._F.transpose(blocks, axes=axes), (KEEP, MERGE, REST), (KEEP, MERGE, REST))

    def _depth_to_space(self, x: Tensor, stride: int, axes: tuple[int, ...]) -> Tensor:
        if axes[1] == 1:
            moved = self._reshaped(x, (KEEP, SPLIT, INFER, stride, REST), (KEEP, SPLIT, INFER, stride, REST))
        else:
            moved = self._reshaped(x, (KEEP, SPLIT, stride, INFER, REST), (KEEP, KEEP, SPLIT, stride, INFER, REST))
        blocks = self._F.transpose(moved, axes=tuple(axes.index(axis) for axis in range(6)))
        return self._reshaped(blocks, (KEEP, KEEP, MERGE, MERGE))

    def _reshaped(self, x: Tensor, *shapes: tuple[int, ...]) -> Tensor:
        for shape in shapes:
            x = self._F.reshape(x, shape=shape)
        return x
