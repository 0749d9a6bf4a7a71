"""A seeded training run that every backend must repeat. `python -m tests.parity.five_steps` records PyTorch's."""

import json
from pathlib import Path

import numpy as np

import yolosdk
from yolosdk.backend import Optimizer, StepConfig, Truths
from yolosdk.spec import (
    AnchorSet,
    AvgPool,
    Convolution,
    DetectionSpec,
    Graph,
    Head,
    MaxPool,
    Multiply,
    Output,
    Preprocessing,
    Reorg,
    Route,
    Shortcut,
    Upsample,
)

RECORD = Path(__file__).with_suffix(".json")
ANCHORS = ((4, 6), (9, 7), (12, 16), (22, 18))
SPEC = DetectionSpec(
    num_classes=2,
    heads=[
        Head(stride=stride, anchors=AnchorSet(sizes_px=ANCHORS, mask=mask))
        for stride, mask in ((8, (2, 3)), (4, (0, 1)))
    ],
)
ADAMW = Optimizer("adamw", beta2=0.99, epsilon=1e-3, decay=0.1, clip_norm=30)
CASES = {
    "sgd": {"optimizer": Optimizer("sgd", decay=0.05)},
    "sgd-clipped-frozen": {"optimizer": Optimizer("sgd", clip_norm=20), "rate_scales": {0: 0, 2: 0, 3: 0.5}},
    "adamw": {"optimizer": ADAMW},
    "adamw-fixed-statistics": {"optimizer": ADAMW, "fixed_statistics": True},
}


def convolution(filters, size=3, activation="leaky", **more):
    return Convolution(filters=filters, size=size, padding=size // 2, batch_norm=True, activation=activation, **more)


GRAPH = Graph(
    input_shape=(3, 32, 48),
    layers=[
        convolution(8),
        MaxPool(size=2, stride=(2, 2), padding=1),
        convolution(8, activation="mish", stride=(2, 2)),
        convolution(8, activation="swish", groups=2),
        Shortcut(sources=[2], weights="per_channel", normalization="softmax"),
        Reorg(stride=2),
        convolution(8, 1, "elu"),
        convolution(8, activation="tanh", groups=2, shares=3),
        MaxPool(size=2, stride=(1, 1), padding=1),
        Convolution(filters=14),
        Output(),
        Route(sources=[8]),
        AvgPool(),
        Convolution(filters=8, activation="logistic"),
        Multiply(kind="scale_channels", sources=[8]),
        Upsample(),
        Route(sources=[15, 4], groups=2, group_id=1),
        Convolution(filters=14),
        Output(),
    ],
)


def weights_of(graph):
    random = np.random.default_rng(0)
    return {
        name: np.float32(
            random.uniform(0.5, 1.5, shape)
            if name.endswith(("scale", "variance"))
            else random.normal(0, 0.1 if len(shape) < 2 else np.prod(shape[1:]) ** -0.5, shape)
        )
        for name, shape in graph.tensor_shapes().items()
    }


def batch(seed, count=2, size=(32, 48)):
    """Give images and truths. The last image has no objects."""
    random = np.random.default_rng(seed)
    low = random.uniform(0, 12, (count, 4, 2))
    boxes = np.float32(np.concatenate([low, low + random.uniform(3, 20, low.shape)], -1))
    valid = np.broadcast_to(np.arange(count)[:, None] < count - 1, (count, 4)).copy()
    truths = Truths(boxes, np.float32(random.integers(2, size=valid.shape)), valid, np.ones(valid.shape, np.float32))
    return random.integers(256, size=(count, *size, 3), dtype=np.uint8), truths


def start(backend, graph=GRAPH, weights=None, **options):
    network = backend.build_network(graph, weights or weights_of(graph))
    preprocessing = Preprocessing(mean=(0.4, 0.5, 0.6), std=(0.2, 0.3, 0.4))
    return network, backend.build_step(network, StepConfig(SPEC, preprocessing, keeps_average=True, **options))


def train(step, numbers):
    """Make updates of two batches each, at two sizes, and give each batch's three terms."""
    losses = []
    for number in numbers:
        for part, size in enumerate([(32, 48), (40, 32)]):
            seen = 4 * number + 2 * part
            losses.append(step.accumulate(*batch(seen, size=size), seen=seen, weight=0.25, last=part == 1))
        step.update(0.001 * number, number, 0.3)
    return np.array(losses)


def outcome(backend, case):
    """Give the losses, and for each tensor of the weights and the state a fixed projection of its change."""
    network, step = start(yolosdk.get_backend(backend, device="cpu", compile=False), **CASES[case])
    before, losses = network.weights() | step.state(), train(step, range(1, 6))
    changes = {}
    for name, array in sorted((network.weights() | step.state()).items()):
        change = np.float64(array - before[name]).ravel()
        changes[name] = [np.linalg.norm(change), change @ np.cos(np.arange(change.size)) / np.sqrt(change.size)]
    return {"losses": losses.tolist(), "changes": changes}


if __name__ == "__main__":
    text = json.dumps({case: outcome("torch", case) for case in CASES})
    RECORD.write_text(json.dumps(json.loads(text, parse_float=lambda number: float(f"{float(number):.6g}"))) + "\n")
