"""A graph as a `torch.nn.Module`, whose state dict has the names of `Graph.tensor_shapes`."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from yolosdk.backend import Binary, Interpreter, Network, Unary, Weights
from yolosdk.ops import reorg
from yolosdk.spec import STATISTICS, BatchNorm, Connected, Convolution, Graph, MaxPool, Reorg, split_name
from yolosdk_torch.primitives import TorchOps

UNARY: dict[Unary, Callable[[Tensor], Tensor]] = {
    "logistic": torch.sigmoid,
    "relu": torch.relu,
    "leaky": lambda x: functional.leaky_relu(x, 0.1),
    "elu": functional.elu,
    "tanh": torch.tanh,
    "mish": functional.mish,
    "swish": functional.silu,
    "exp": torch.exp,
    "floor": torch.floor,
}
BINARY: dict[Binary, Callable[[Tensor, Any], Tensor]] = {
    "add": torch.add,
    "multiply": torch.mul,
    "divide": torch.div,
    "maximum": lambda x, y: x.clamp(min=y),
    "minimum": lambda x, y: x.clamp(max=y),
}

_precision_lock = threading.RLock()


class LayerTensors(nn.Module):
    """The tensors of one layer. In eval mode its batch norm is fixed."""

    weight: Tensor
    bias: Tensor
    scale: Tensor
    mean: Tensor
    variance: Tensor


class Darknet(nn.Module):
    """Maps normalised images [B, C, H, W] to the list of raw heads."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph, self._interpreter = graph, Interpreter(graph)
        for name, shape in graph.tensor_shapes().items():
            index, role = split_name(name)
            if str(index) not in self._modules:
                self.add_module(str(index), LayerTensors())
            if role in STATISTICS:
                self.tensors(index).register_buffer(role, torch.empty(shape))
            else:
                layout = torch.channels_last if len(shape) == 4 else torch.contiguous_format
                self.tensors(index).register_parameter(role, nn.Parameter(torch.empty(shape, memory_format=layout)))

    def tensors(self, index: int) -> Any:
        return self._modules[str(index)]

    def forward(self, images: Tensor, layers: Sequence[int] | None = None, *, inference: bool = False) -> list[Tensor]:
        """`layers` picks other outputs than the heads. `inference` overrides the training mode for this call."""
        ops = TorchLayers(self, self.graph.batch_norm, self.training and not inference)
        return self._interpreter.run(ops, images.contiguous(memory_format=torch.channels_last), layers)


class TorchLayers:
    """`LayerOps`, on [B, C, H, W] with the channels last in memory."""

    def __init__(self, module: Darknet, norm: BatchNorm, training: bool) -> None:
        self._module, self._norm, self._training = module, norm, training

    def convolution(self, index: int, layer: Convolution, x: Tensor) -> Tensor:
        own = self._module.tensors(index)
        bias, stride = None if layer.batch_norm else own.bias, layer.stride
        if layer.size == 1 and layer.padding == 0 and stride != (1, 1):
            # Given the stride, oneDNN 3.14 overruns a buffer in the kernel's gradient (its issue 6035).
            x, stride = x[:, :, :: stride[0], :: stride[1]], (1, 1)
        x = functional.conv2d(x, own.weight, bias, stride, layer.padding, layer.dilation, layer.groups)
        return self._normalised(own, x) if layer.batch_norm else x

    def connected(self, index: int, layer: Connected, x: Tensor) -> Tensor:
        own = self._module.tensors(index)
        x = functional.linear(x.flatten(1), own.weight, None if layer.batch_norm else own.bias)[:, :, None, None]
        return self._normalised(own, x) if layer.batch_norm else x

    def factors(self, index: int, term: int) -> Tensor:
        return self._module.tensors(index).weight[term][None, :, None, None]

    def unary(self, name: Unary, x: Tensor) -> Tensor:
        return UNARY[name](x)

    def binary(self, name: Binary, x: Tensor, y: Tensor | float) -> Tensor:
        return BINARY[name](x, y)

    def max_pool(self, layer: MaxPool, x: Tensor) -> Tensor:
        before = layer.padding // 2
        after = layer.padding - before
        # Padding that no window reaches, as with size 2 and stride 2 on even sides, need not be made.
        unused = min(
            (side + layer.padding - layer.size) % step for side, step in zip(x.shape[2:], layer.stride, strict=True)
        )
        if after - unused <= before <= layer.size // 2:
            return functional.max_pool2d(x, layer.size, layer.stride, before)
        return functional.max_pool2d(functional.pad(x, [before, after] * 2, value=-math.inf), layer.size, layer.stride)

    def mean_pool(self, x: Tensor) -> Tensor:
        return x.mean((2, 3), keepdim=True)

    def upsample(self, stride: int, x: Tensor) -> Tensor:
        return functional.interpolate(x, scale_factor=float(stride), mode="nearest")

    def reorg(self, layer: Reorg, channels: int, x: Tensor) -> Tensor:
        moved = reorg(TorchOps(x.device), x, layer.stride, layer.mode, layer.inverse)
        return moved.contiguous(memory_format=torch.channels_last)

    def dropout(self, index: int, probability: float, x: Tensor) -> Tensor:
        return functional.dropout(x, probability, self._training)

    def softmax(self, x: Tensor) -> Tensor:
        return x.softmax(1)

    def concat(self, xs: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(xs), 1)

    def channels(self, x: Tensor, start: int, stop: int) -> Tensor:
        return x[:, start:stop]

    def _normalised(self, own: LayerTensors, x: Tensor) -> Tensor:
        measures = self._training and own.training and x.numel() > x.shape[1]
        norm = self._norm
        return functional.batch_norm(
            x, own.mean, own.variance, own.scale, own.bias, measures, norm.momentum, norm.epsilon
        )


class TorchNetwork(Network):
    native: Darknet

    def __init__(self, graph: Graph, weights: Weights, device: torch.device) -> None:
        self.graph, self._device = graph, device
        self.native = Darknet(graph).to(device).eval()
        self.assign(weights)

    def run(self, images: np.ndarray, layers: Sequence[int] | None = None) -> list[np.ndarray]:
        device = next((tensor.device for tensor in self.native.parameters()), self._device)
        x = from_host(images).to(device).permute(0, 3, 1, 2)
        with torch.inference_mode(), full_float32(device):
            return [output.cpu().numpy() for output in self.native(x, layers, inference=True)]

    def weights(self) -> Weights:
        tensors = self.native.state_dict()
        return {name: to_host(tensors[name]) for name in self.graph.tensor_shapes()}

    def assign(self, weights: Weights) -> None:
        self.native.load_state_dict({name: from_host(array) for name, array in weights.items()})


@contextmanager
def full_float32(device: torch.device) -> Iterator[None]:
    """Keep cuDNN from rounding float32 to TensorFloat-32, as by default. The switch is global, so it is put back."""
    if device.type != "cuda":
        yield
        return
    switch: Any = torch.backends.cudnn
    with _precision_lock:
        before, switch.conv.fp32_precision = switch.conv.fp32_precision, "ieee"
        try:
            yield
        finally:
            switch.conv.fp32_precision = before


def from_host(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def to_host(tensor: Tensor) -> np.ndarray:
    return tensor.detach().to("cpu", torch.float32, copy=True, memory_format=torch.contiguous_format).numpy()
