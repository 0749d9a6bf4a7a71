"""The contract for running a network."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from yolosdk.spec import Graph

Weights = dict[str, np.ndarray]
"""float32 arrays, with the names and shapes of `Graph.tensor_shapes`."""


class Network(ABC):
    """A graph with its weights, on one backend."""

    graph: Graph
    native: Any
    """The framework's own module. It maps normalised images to the raw heads, and holds the weights."""

    @abstractmethod
    def run(self, images: np.ndarray, layers: Sequence[int] | None = None) -> list[np.ndarray]:
        """Run for inference, whatever mode `native` is in. Several threads may call this at once.

        Args:
            images: float32 [B, H, W, C], normalised, of any size that fits the graph.
            layers: Whose outputs to give. By default, `graph.outputs`.
        Returns:
            float32 [B, C, H, W] on the host, with any strides.
        """

    @abstractmethod
    def weights(self) -> Weights:
        """Copy the present weights to the host."""

    @abstractmethod
    def assign(self, weights: Weights) -> None:
        """Overwrite all weights in place."""
