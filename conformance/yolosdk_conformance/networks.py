"""Small networks with seeded weights."""

import numpy as np

from yolosdk.backend import Weights
from yolosdk.spec import Graph, split_name


def random_weights(graph: Graph, seed: int = 0) -> Weights:
    """Draw weights that keep every layer's output near 1. Variances are small enough for epsilon to matter."""
    draw, weights = np.random.default_rng(seed), {}
    for name, shape in graph.tensor_shapes().items():
        role = split_name(name)[1]
        if role == "variance":
            values = draw.uniform(0.2, 1, shape)
        elif role == "scale":
            values = draw.uniform(0.4, 0.9, shape)
        else:
            values = draw.normal(0, np.prod(shape[1:]) ** -0.5 if role == "weight" else 0.3, shape)
        weights[name] = values.astype(np.float32)
    return weights


def copied(weights: Weights) -> Weights:
    return {name: np.array(array, np.float32) for name, array in weights.items()}
