"""Between our names of devices and TensorFlow's. Nothing here starts its runtime, which fixes the devices for good."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

from yolosdk.errors import BackendError
from yolosdk_tf.framework import tf

MAX_LOGICAL_CPUS = 256


def available() -> list[str]:
    return [_name(kind, index) for kind in ("CPU", "GPU") for index in range(_count(kind))]


def prepared(names: Sequence[str]) -> list[str]:
    """Check the devices and give their usual names. Logical CPUs are made, if TensorFlow has not started yet."""
    names = [
        {"cuda": "cuda:0", "cpu:0": "cpu"}.get(name, name) for name in names or ["cuda" if _count("GPU") else "cpu"]
    ]
    cpus = max([int(name[4:]) + 1 for name in names if name.startswith("cpu:")], default=1)
    if _count("CPU") < cpus <= MAX_LOGICAL_CPUS:
        with suppress(RuntimeError):
            logical = [tf.config.LogicalDeviceConfiguration()] * cpus
            tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], logical)
    for name in names:
        if name not in available():
            hint = ", or choose this backend before TensorFlow runs its first op" if name.startswith("cpu") else ""
            raise BackendError(f"the backend 'tf' has no device {name!r}: use {', '.join(available())}{hint}")
        if names.count(name) > 1:
            raise BackendError(f"the device {name!r} is named twice: number them, as in cpu:0,cpu:1 or cuda:0,cuda:1")
    return names


def to_native(name: str) -> str:
    kind, _, index = name.partition(":")
    return f"/device:{'GPU' if kind == 'cuda' else 'CPU'}:{index or 0}"


@cache
def from_native(native: str) -> str:
    device = tf.DeviceSpec.from_string(native)
    return _name(device.device_type or "CPU", device.device_index or 0)


def beside(x: Any) -> AbstractContextManager[Any]:
    """Run ops where `x` lies: TensorFlow does not follow its inputs. In a graph, the caller's placement holds."""
    return tf.device(x.device) if tf.executing_eagerly() and isinstance(x, tf.Tensor | tf.Variable) else nullcontext()


_precision_lock = threading.RLock()


@contextmanager
def full_float32() -> Iterator[None]:
    """Keep a GPU from rounding to TensorFloat-32. The switch is global, so it is put back."""
    with _precision_lock:
        before = tf.config.experimental.tensor_float_32_execution_enabled()
        tf.config.experimental.enable_tensor_float_32_execution(False)
        try:
            yield
        finally:
            tf.config.experimental.enable_tensor_float_32_execution(before)


def _count(kind: str) -> int:
    return sum(
        len(tf.config.get_logical_device_configuration(each) or [each]) for each in tf.config.get_visible_devices(kind)
    )


def _name(kind: str, index: int) -> str:
    return "cpu" if (kind, index) == ("CPU", 0) else f"{'cuda' if kind == 'GPU' else kind.lower()}:{index}"
