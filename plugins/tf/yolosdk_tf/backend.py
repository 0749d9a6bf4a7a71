"""The TensorFlow backend."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from yolosdk.backend import (
    Backend,
    BackendConfig,
    Cluster,
    Network,
    RegionLoss,
    StepConfig,
    Targets,
    TrainStep,
    Truths,
    Weights,
)
from yolosdk.errors import BackendError, SpecError
from yolosdk.ops import Decoded, Tensor
from yolosdk.spec import DetectionSpec, Graph, Size, checked_input_size
from yolosdk_tf import devices
from yolosdk_tf.cluster import join_cluster
from yolosdk_tf.framework import keras, plain_python, tf
from yolosdk_tf.network import TensorFlowNetwork
from yolosdk_tf.primitives import TensorFlowOps
from yolosdk_tf.step import TensorFlowStep
from yolosdk_tf.tracing import Traced
from yolosdk_tf.xla_cpu import CpuOps

EAGER_CALLS = 4
"""Under `auto`, shapes that come more often than this are compiled. Eager TensorFlow is slow even on small tensors."""
UNCOMPILED_STEPS = 100
"""A train step is a graph in any case, so XLA repays its few seconds only in a longer run."""


class PlacedLoss(RegionLoss):
    """A loss whose terms are sliced from `summary` on its own device, and not on TensorFlow's default one."""

    def __getattribute__(self, name: str) -> Any:
        with devices.beside(self[2]) if isinstance(getattr(RegionLoss, name, None), property) else nullcontext():
            return super().__getattribute__(name)


class TensorFlowBackend(Backend):
    name = "tf"

    def __init__(self, config: BackendConfig) -> None:
        super().__init__(config)
        self._devices = devices.prepared(config.devices)
        self.device = self._devices[0]
        self.ops = (CpuOps if self.device.startswith("cpu") else TensorFlowOps)(self.device)

    def to_numpy(self, x: Tensor) -> np.ndarray:
        return np.asarray((tf.cast(x, tf.float32) if x.dtype == tf.bfloat16 else x).numpy())

    def device_of(self, x: Any) -> str | None:
        if not tf.is_tensor(x):
            return None
        return devices.from_native(x.device) if tf.executing_eagerly() else "traced"

    def available_devices(self) -> list[str]:
        return devices.available()

    def vjp(
        self, function: Callable[[list[Tensor]], Tensor], inputs: Sequence[Tensor], upstream: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        with devices.beside(inputs[0]):
            with tf.GradientTape() as tape:
                tape.watch(list(inputs))
                value = function(list(inputs))
            return value, [tf.convert_to_tensor(each) for each in tape.gradient(value, list(inputs), upstream)]

    def can_compile(self, like: Tensor) -> bool:
        return True

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return Traced(function, jit=True, eager_calls=EAGER_CALLS if self.config.compile == "auto" else 0)

    def without_autodiff(self) -> AbstractContextManager[Any]:
        """Operators and slices run on the device of the scope, wherever their inputs lie."""
        return tf.device(devices.to_native(self.device)) if tf.executing_eagerly() else nullcontext()

    def bucket(self, count: int) -> int:
        """Crowds take quarter steps, since their padding costs memory."""
        power = super().bucket(count)
        return power if power <= 128 else count + -count % (power // 8)

    def for_calls(self, calls: int, pairs: int) -> Self:
        if self.config.compile != "auto":
            return self
        return type(self)(replace(self.config, compile=calls > UNCOMPILED_STEPS))

    @plain_python
    def reorg(self, x: Tensor, *args: Any, **options: Any) -> Tensor:
        return super().reorg(x, *args, **options)

    @plain_python
    def truths(
        self, boxes: Any, classes: Any, *, valid: Any = None, weights: Any = None, strict: bool = False
    ) -> Truths:
        """This also takes ragged tensors, and box counts that are unknown while tracing."""
        if isinstance(boxes, list | tuple) and any(tf.is_tensor(image) and None in image.shape for image in boxes):
            boxes, classes, weights = [each and tf.ragged.stack(each) for each in (boxes, classes, weights)]
        if isinstance(boxes, tf.RaggedTensor):
            with devices.beside(boxes.flat_values):
                valid = tf.sequence_mask(boxes.row_lengths()) if valid is None else valid
                boxes = boxes.to_tensor(shape=[None, None, 4])
                classes, valid, weights = [
                    each.to_tensor() if isinstance(each, tf.RaggedTensor) else each
                    for each in (classes, valid, weights)
                ]
        truths = super().truths(boxes, classes, valid=valid, weights=weights, strict=strict)
        if truths.boxes.shape[1] is not None:
            return truths
        # XLA compiles for each length that it meets at run time, so the graph itself rounds up to a bucket.
        buckets = sorted({self.bucket(quarters << octave) for quarters in range(4, 8) for octave in range(24)})
        count, lengths = self.ops.shape(boxes)[1], tf.constant(buckets, self.ops.index)
        length = tf.reduce_min(tf.where(lengths >= count, lengths, lengths[-1]))
        return Truths(*[self.ops.pad(field[:, :count], 1, 0, length - count) for field in truths])

    @plain_python
    def build_targets(self, *args: Any, **options: Any) -> Targets:
        return super().build_targets(*args, **options)

    @plain_python
    def dense_targets(self, targets: Targets) -> Any:
        return super().dense_targets(targets)

    @plain_python
    def region_loss(self, *args: Any, **options: Any) -> RegionLoss:
        return PlacedLoss(*super().region_loss(*args, **options))

    @plain_python
    def decode(self, spec: DetectionSpec, heads: Sequence[Tensor], **options: Any) -> Decoded:
        with devices.beside(tf.nest.flatten(heads)[0]):
            return super().decode(spec, heads, **options)

    def build_network(self, graph: Graph, weights: Weights) -> Network:
        if (found := keras.backend.backend()) != "tensorflow":
            raise BackendError(f"the backend 'tf' needs Keras on TensorFlow, not {found}: set KERAS_BACKEND=tensorflow")
        return TensorFlowNetwork(graph, weights, self.device)

    def build_step(self, network: Network, config: StepConfig) -> TrainStep:
        assert isinstance(network, TensorFlowNetwork)
        return TensorFlowStep(self, network, config, self._devices)

    def has_fast_bfloat16(self) -> bool:
        if self.device.startswith("cuda"):
            details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
            return all(each.get("compute_capability", (0, 0)) >= (8, 0) for each in details)
        # Only oneDNN's kernels use these instructions.
        cpu = Path("/proc/cpuinfo")
        return os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0" and cpu.exists() and "avx512_bf16" in cpu.read_text()

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, MemoryError | tf.errors.ResourceExhaustedError)

    def launch[Result](self, job: Callable[[Self, Cluster], Result]) -> Result:
        """One process drives all devices of its machine. With `TF_CONFIG`, it is one of several workers."""
        return job(self, join_cluster())

    def _stage(self, function: Callable[..., Any], static: tuple[Any, ...], compiled: bool) -> Callable[..., Any]:
        """Every stage gains from XLA, so `compile` alone chooses the moment."""
        stage: Callable[..., Any] = partial(function, self.ops, *static)
        if self.config.compile is not False:
            key = (function, static)
            stage = self._compiled.get(key) or self._compiled.setdefault(key, self.compile(stage))

        def run(*tensors: Any) -> Any:
            with devices.beside(tf.nest.flatten(tensors[0])[0]):
                return stage(*tensors)

        return run

    def _heads(
        self,
        spec: DetectionSpec,
        heads: Sequence[Tensor],
        input_size: Size | int | None,
        channels_last: bool,
        truths: Tensor | None,
    ) -> list[Tensor]:
        """Only the batch may stay unknown while tracing, so the other lengths are taken from the input size."""
        heads = list(heads) if isinstance(heads, list | tuple) else [heads]
        if not any(tf.is_tensor(head) and not head.shape[1:].is_fully_defined() for head in heads):
            return super()._heads(spec, heads, input_size, channels_last, truths)
        if input_size is None:
            raise SpecError("the heads' sizes are unknown while this graph is traced: pass input_size=(height, width)")
        shapes = spec.head_shapes(checked_input_size(input_size, spec.stride))
        return [
            tf.ensure_shape(head, (None, *grid, channels) if channels_last else (None, channels, *grid))
            for head, (channels, *grid) in zip(
                super()._heads(spec, heads, input_size, channels_last, truths), shapes, strict=True
            )
        ]
