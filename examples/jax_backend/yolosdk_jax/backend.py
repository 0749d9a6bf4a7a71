"""The JAX backend: reorg, targets and loss, with `jit` as its compiler."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer

from yolosdk.backend import Backend, BackendConfig
from yolosdk.errors import BackendError
from yolosdk_jax.primitives import JaxOps


class JaxBackend(Backend):
    name = "jax"

    def __init__(self, config: BackendConfig) -> None:
        super().__init__(config)
        devices = _devices()
        asked = config.devices[0] if config.devices else next(iter(devices))
        self.device = {"cuda": "cuda:0", "cpu:0": "cpu"}.get(asked, asked)
        if self.device not in devices:
            raise BackendError(f"the backend 'jax' has no device {asked!r}: use {', '.join(devices)}")
        self.ops = JaxOps(devices[self.device])

    def to_numpy(self, x: Array) -> np.ndarray:
        return np.asarray(x, np.float32 if x.dtype == jnp.bfloat16 else None)

    def device_of(self, x: Any) -> str | None:
        if not isinstance(x, Array):
            return None
        return "traced" if isinstance(x, Tracer) else _name(x.device)

    def available_devices(self) -> list[str]:
        return list(_devices())

    def vjp(
        self, function: Callable[[list[Array]], Array], inputs: Sequence[Array], upstream: Array
    ) -> tuple[Array, list[Array]]:
        value, pull_back = jax.vjp(function, list(inputs))
        return value, pull_back(upstream)[0]

    def can_compile(self, like: Array) -> bool:
        return True

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return jax.jit(function)

    def bucket(self, count: int) -> int:
        """JAX compiles anew for each shape, even eagerly, so short lists share one length."""
        return max(16, super().bucket(count))


def _devices() -> dict[str, Any]:
    """Give the devices by yolosdk's names, JAX's default first."""
    return {_name(device): device for device in (*jax.local_devices(), *jax.local_devices(backend="cpu"))}


def _name(device: Any) -> str:
    name = f"{device.platform.replace('gpu', 'cuda')}:{device.id}"
    return "cpu" if name == "cpu:0" else name
