"""The NumPy backend: reorg, targets and loss, with no framework."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from yolosdk.backend.base import Backend
from yolosdk.backend.contract import BackendConfig
from yolosdk.backend.hooks import BackendInfo, hookimpl
from yolosdk.backend.numpy_ops import NumpyOps
from yolosdk.errors import BackendError
from yolosdk.ops import Tensor


class NumpyBackend(Backend):
    name = "numpy"

    def __init__(self, config: BackendConfig) -> None:
        super().__init__(config)
        if config.devices not in ((), ("cpu",)):
            raise BackendError(f"the backend 'numpy' has no device {config.device!r}: use cpu")
        self.device, self.ops = "cpu", NumpyOps()

    def to_numpy(self, x: Tensor) -> np.ndarray:
        return np.asarray(x)

    def device_of(self, x: Any) -> str | None:
        """Every array is a host array, so all truths are checked on the host."""
        return None

    def vjp(
        self, function: Callable[[list[Tensor]], Tensor], inputs: Sequence[Tensor], upstream: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        value = function(list(inputs))
        if not hasattr(value, "backward"):
            raise BackendError("the backend 'numpy' has no autodiff: only the loss's per_image has a gradient")
        return value, value.backward(upstream)

    def without_autodiff(self) -> AbstractContextManager[Any]:
        # Infinities and NaNs in the rows that are masked out afterwards are no cause for warnings.
        return np.errstate(all="ignore")

    def bucket(self, count: int) -> int:
        return max(1, count)


@hookimpl
def yolosdk_backends() -> list[BackendInfo]:
    return [BackendInfo(name="numpy", requires=(), load=NumpyBackend, priority=1)]
