"""Small cfgs, and weights that keep a deep network's signal alive."""

import math
from pathlib import Path

import numpy as np

from yolosdk import get_backend
from yolosdk.formats.darknet_weights import write_darknet_weights
from yolosdk.spec import Shortcut, split_name

SMALL = """\
[net]
width=64
height=32
channels=3

[convolutional]
batch_normalize=1
filters=8
size=3
stride=2
pad=1
activation=leaky

[maxpool]
size=16
stride=16

[convolutional]
batch_normalize=1
filters=4
size=1
activation=leaky

[convolutional]
filters=21
size=1
activation=linear

[yolo]
mask=3,4,5
anchors=10,14, 23,27, 37,58, 81,82, 135,169, 344,319
classes=2
num=6
"""


def write(path, content):
    path = Path(path)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def random_weights(graph, seed=0):
    random, weights = np.random.default_rng(seed), {}
    pool = random.standard_normal(100_003, dtype=np.float32)  # Drawing 60 million values would take seconds.
    for name, shape in graph.tensor_shapes().items():
        index, role = split_name(name)
        if role == "weight" and not isinstance(graph.layers[index], Shortcut):
            kernel = np.roll(pool, random.integers(len(pool))) * np.float32(math.sqrt(2 / math.prod(shape[1:])))
            weights[name] = np.resize(kernel, shape)
        elif role in ("scale", "variance"):
            ends_branch = role == "scale" and any(isinstance(x, Shortcut) for x in graph.layers[index + 1 : index + 2])
            weights[name] = random.uniform(0.7, 1.3, shape).astype(np.float32) * np.float32(0.3 if ends_branch else 1)
        else:
            weights[name] = random.normal(0, 1 if role == "weight" else 0.1, shape).astype(np.float32)
    return weights


def save_weights(path, graph, weights, seen=0):
    write_darknet_weights(path, graph, weights, seen)
    return path


def images(height, width, count=1, channels=3):
    """[B, C, H, W], from 0 to 1."""
    return np.random.default_rng(1).random((count, channels, height, width), dtype=np.float32)


def run(graph, weights, x, layers=None):
    network = get_backend("torch", device="cpu").build_network(graph, weights)
    return network.run(np.ascontiguousarray(np.transpose(x, (0, 2, 3, 1)), np.float32), layers)


def error_of_scale(found, expected):
    assert found.shape == expected.shape
    assert expected.std() > 1e-3
    return float(np.abs(found - expected).max() / np.abs(expected).max())


def same_bits(first, second):
    return list(first) == list(second) and all(first[name].tobytes() == second[name].tobytes() for name in first)
