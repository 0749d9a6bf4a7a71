"""The contract for one training step. The loop around it is written once, in `training`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from yolosdk.backend.network import Weights
from yolosdk.backend.truths import Truths
from yolosdk.spec import STATISTICS, DetectionSpec, Graph, Preprocessing, split_name


class Cluster:
    """The processes that train together. This base is a process alone; a plugin subclasses it for its engine."""

    rank: int = 0
    size: int = 1

    def total(self, values: np.ndarray) -> np.ndarray:
        """Add up a short float32 vector over all processes, each of which must call this."""
        return values


@dataclass(frozen=True)
class Optimizer:
    """With g the gradient, r the rate times the layer's scale, and n the number of this update, from 1:

    sgd:    m = momentum * m + g + decay * w;  w -= r * m
    adamw:  m = momentum * m + (1 - momentum) * g;  v = beta2 * v + (1 - beta2) * g^2;
            w -= r * (decay * w + m / (1 - momentum^n) / (sqrt(v / (1 - beta2^n)) + epsilon))

    Decay applies to the role `weight` alone.
    """

    kind: Literal["sgd", "adamw"]
    momentum: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    decay: float = 0
    clip_norm: float | None = None
    """First, g is multiplied by min(1, this / (the norm of all gradients + 1e-6))."""


@dataclass(frozen=True)
class StepConfig:
    detection: DetectionSpec
    preprocessing: Preprocessing
    optimizer: Optimizer
    rate_scales: Mapping[int, float] = field(default_factory=dict)
    """By layer, 1 if absent. 0 freezes a layer: no gradient is computed for it, and its batch norm is fixed."""
    fixed_statistics: bool = False
    """Every batch norm uses its running statistics and keeps them. Its scale and bias still train."""
    bfloat16: bool = False
    """Run the network in bfloat16. Weights, the optimiser and the loss stay in float32."""
    keeps_average: bool = False
    seed: int = 0
    cluster: Cluster = field(default_factory=Cluster)

    def trained(self, graph: Graph) -> dict[str, tuple[float, float]]:
        """Give the rate scale and the decay of each tensor that the optimiser moves."""
        roles = {name: split_name(name) for name in graph.tensor_shapes()}
        return {
            name: (self.rate_scales.get(index, 1), self.optimizer.decay if role == "weight" else 0)
            for name, (index, role) in roles.items()
            if role not in STATISTICS and self.rate_scales.get(index, 1)
        }

    def measures_statistics(self, layer: int) -> bool:
        """Say whether this layer's batch norm uses the batch, and updates its running statistics."""
        return not self.fixed_statistics and self.rate_scales.get(layer, 1) != 0


class TrainStep(ABC):
    """Trains a `Network` in place. With several devices in one process, it shares each batch among them."""

    @abstractmethod
    def accumulate(self, images: np.ndarray, truths: Truths, *, seen: int, weight: float, last: bool) -> np.ndarray:
        """Add the gradient of `weight` times the sum of the images' losses.

        Args:
            images: uint8 [B, H, W, C], to be normalised by `preprocessing.affine`.
            truths: Padded NumPy arrays, which `region_loss` takes as they are.
            seen: For the early prior. Dropout depends on this, the seed and the rank alone, so that runs resume.
            last: Whether `update` comes next. By then the gradients are summed over all processes.
        Returns:
            [3]: the box, objectness and class terms, summed over these images.
        """

    @abstractmethod
    def update(self, rate: float, number: int, average_share: float) -> None:
        """Apply the gradient and clear it. Then, if it is kept, average += share * (w - average) for all tensors."""

    @abstractmethod
    def state(self) -> Weights:
        """Copy out `m/<tensor>` and, under adamw, `v/<tensor>` for each trained tensor, and `average/<tensor>` for
        every tensor if kept. Layouts are those of `Graph.tensor_shapes`, so a run resumes on any backend."""

    @abstractmethod
    def restore(self, state: Weights) -> None:
        """Take back what `state` gave, and clear the gradient."""
