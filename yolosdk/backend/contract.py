"""What a plugin supplies: primitives, a compiler, networks and the train step."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np

from yolosdk.backend.network import Network, Weights
from yolosdk.backend.step import Cluster, StepConfig, TrainStep
from yolosdk.errors import BackendError, ConfigError
from yolosdk.ops import ArrayOps, Tensor
from yolosdk.spec import Graph


@dataclass(frozen=True)
class BackendConfig:
    device: str | None = None
    """None for a GPU if there is one. Several, for training, are joined by commas."""
    compile: bool | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        if self.compile not in (True, False, "auto"):
            raise ConfigError(f'compile={self.compile!r}: use true, false or "auto"')
        if not all(re.fullmatch(r"[a-z]+(:\d+)?", device) for device in self.devices):
            raise ConfigError(f"device={self.device!r}: use cpu, cuda, cuda:1, or several with commas")

    @property
    def devices(self) -> tuple[str, ...]:
        """The devices that were named, with `gpu` spelt `cuda`."""
        named = str(self.device).lower().replace("gpu", "cuda").split(",")
        return () if self.device in (None, "auto") else tuple(device.strip() for device in named)


class Contract(ABC):
    """The methods of `Backend` that belong to a plugin.

    A plugin sets `name`, `device` and `ops`, and implements the abstract methods. It overrides the others where its
    framework differs, and `build_network` and `build_step` if it declares those capabilities.
    """

    name: ClassVar[str]
    device: str
    """Where new tensors are put, such as `cpu` or `cuda:0`."""
    ops: ArrayOps

    def __init__(self, config: BackendConfig) -> None:
        self.config = config

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.config,)

    def __repr__(self) -> str:
        return f"<yolosdk backend {self.name} on {self.device}>"

    @abstractmethod
    def to_numpy(self, x: Tensor) -> np.ndarray:
        """Copy a tensor to the host. bfloat16 becomes float32."""

    @abstractmethod
    def device_of(self, x: Any) -> str | None:
        """Name a tensor's device as `device` does; or give `traced` while a compiler or a graph traces it; or None
        for anything that is not this framework's tensor."""

    def available_devices(self) -> list[str]:
        return ["cpu"]

    def vjp(
        self, function: Callable[[list[Tensor]], Tensor], inputs: Sequence[Tensor], upstream: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """Give `function(inputs)` and, by the framework's autodiff, the gradient of sum(that * upstream).

        The conformance suite takes every gradient this way.
        """
        raise BackendError(f"the backend {self.name!r} has no autodiff")

    def can_compile(self, like: Tensor) -> bool:
        return False

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compile a function whose arguments and result are nests of tensors and None."""
        raise BackendError(f"the backend {self.name!r} has no compiler")

    def compiles_backward(self, like: Tensor) -> bool:
        """Say whether compiled code writes the gradient faster than `pad` and `scatter_add` do."""
        return True

    def without_autodiff(self) -> AbstractContextManager[Any]:
        """Give the context in which `ops` runs, so that nothing in it is recorded."""
        return nullcontext()

    def bucket(self, count: int) -> int:
        """Give the length to which so many truths are padded. A compiler of static shapes wants few lengths."""
        return max(8, 1 << (count - 1).bit_length())

    def build_network(self, graph: Graph, weights: Weights) -> Network:
        raise BackendError(f"the backend {self.name!r} cannot run networks")

    def build_step(self, network: Network, config: StepConfig) -> TrainStep:
        raise BackendError(f"the backend {self.name!r} cannot train")

    def has_fast_bfloat16(self) -> bool:
        return False

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, MemoryError)

    def launch[Result](self, job: Callable[[Self, Cluster], Result]) -> Result:
        """Run a picklable training job in each process that the devices need, and give the first one's result."""
        return job(self, Cluster())
