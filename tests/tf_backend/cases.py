"""Small networks and batches."""

import numpy as np

import yolosdk
from yolosdk.backend import Optimizer, StepConfig, Truths
from yolosdk.spec import (
    AnchorSet,
    Convolution,
    DetectionSpec,
    Dropout,
    Graph,
    Head,
    MaxPool,
    Output,
    Preprocessing,
    Route,
    Upsample,
    split_name,
)

SIZE = (32, 48)
ANCHORS = ((5, 6), (10, 8), (12, 18), (24, 20))
SPEC = DetectionSpec(
    num_classes=3,
    heads=[
        Head(stride=stride, anchors=AnchorSet(sizes_px=ANCHORS, mask=mask))
        for stride, mask in ((8, (2, 3)), (4, (0, 1)))
    ],
)


def conv(filters, size=3, **options):
    return Convolution(
        **{"filters": filters, "size": size, "padding": size // 2, "batch_norm": True, "activation": "leaky", **options}
    )


def detector(dropout=0.0):
    head = Convolution(filters=16)
    pool = MaxPool(size=2, stride=(2, 2), padding=1)
    layers = [
        conv(8, stride=(2, 2)),
        pool,
        conv(8, groups=8),
        pool,
        conv(8),
        Dropout(probability=dropout),
        head,
        Output(),
    ]
    layers += [Route(sources=(4,)), Upsample(), Route(sources=(9, 2)), head, Output()]
    return Graph(input_shape=(3, *SIZE), layers=layers)


def weights_for(graph, seed=0):
    random, weights = np.random.default_rng(seed), {}
    for name, shape in graph.tensor_shapes().items():
        positive = split_name(name)[1] in ("scale", "variance")
        spread = np.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.2
        weights[name] = (random.uniform(0.5, 1.5, shape) if positive else random.normal(0, spread, shape)).astype("f")
    return weights


def boxes_for(counts, size=SIZE, seed=0):
    """Give one array of boxes and one of classes for each image."""
    random, extent = np.random.default_rng(seed), np.array(size[::-1])
    corners = [random.uniform(0, 0.5, (count, 2)) for count in counts]
    boxes = [
        (np.hstack([low, low + random.uniform(0.1, 0.5, low.shape)]) * np.tile(extent, 2)).astype("f")
        for low in corners
    ]
    return boxes, [random.integers(0, 3, count) for count in counts]


def batch_for(counts, size=SIZE, seed=0):
    images = np.random.default_rng(seed).integers(0, 256, (len(counts), *size, 3), np.uint8)
    return images, Truths(*yolosdk.get_backend("numpy").truths(*boxes_for(counts, size, seed)))


def part(batch, rows):
    return batch[0][rows], Truths(*[field[rows] for field in batch[1]])


def step_for(backend, graph=None, optimizer=None, **options):
    graph = graph or detector()
    network = backend.build_network(graph, weights_for(graph))
    preprocessing = Preprocessing(mean=(0.5, 0.4, 0.3), std=(0.2, 0.3, 0.4))
    config = StepConfig(SPEC, preprocessing, optimizer or Optimizer("sgd", decay=0.01), **options)
    return network, backend.build_step(network, config)


def train(step, batches, first=1, rate=1e-3):
    losses = []
    for number, batch in enumerate(batches, first):
        losses.append(step.accumulate(*batch, seen=4 * number, weight=0.25, last=True))
        step.update(rate, number, 0.3)
    return np.array(losses)


def assert_same(found, expected, tolerance=1e-5):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, rtol=tolerance, atol=tolerance, err_msg=name)
