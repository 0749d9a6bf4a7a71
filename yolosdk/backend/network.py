"""The contract for running a network."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from yolosdk.spec import Graph, Preprocessing

Weights = dict[str, np.ndarray]
"""float32 arrays, with the names and shapes of `Graph.tensor_shapes`."""
LETTERBOX_FILL = 127.5
FIXED_ONE = 2048
"""OpenCV's bilinear weights for bytes are whole numbers out of this."""


class Fitting(NamedTuple):
    """How one image becomes the input: each new row, and each new column, is a blend of two old ones."""

    rows: np.ndarray
    """int64 [new rows, 2]."""
    row_weights: np.ndarray
    """float32 [new rows, 2]: shares of 1, or under the `opencv` interpolation of `FIXED_ONE`."""
    columns: np.ndarray
    column_weights: np.ndarray
    margins: np.ndarray
    """int64 [4]: a letterbox's top, left, bottom and right."""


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

    def run_pixels(self, pixels: np.ndarray, rules: Preprocessing, fitting: Fitting) -> list[np.ndarray] | None:
        """Optional: preprocess one uint8 image [H, W, C] and run it, for a runtime that resizes faster than NumPy.

        Returns:
            The heads, as from `run`; or None, and the caller preprocesses.
        """
        return None

    def in_int8(self, ranges: Sequence[tuple[float, float]]) -> "Network | None":
        """Optional: give this network in INT8, for the ranges of a quantised model; or None where that cannot run."""
        return None
