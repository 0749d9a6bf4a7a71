"""Networks at inference: each kind of layer against the reference, and the pitfalls of conversion (X1 to X4)."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from yolosdk.backend import Network
from yolosdk.spec import (
    AvgPool,
    BatchNorm,
    Connected,
    Convolution,
    Dropout,
    Graph,
    Layer,
    MaxPool,
    Multiply,
    Output,
    Reorg,
    Route,
    Shortcut,
    Softmax,
    Upsample,
)
from yolosdk_conformance.case import Case
from yolosdk_conformance.checks.reorg import FEATURE_AXES, MODES
from yolosdk_conformance.compare import CODED, EXACT, compare, require
from yolosdk_conformance.networks import copied, random_weights
from yolosdk_conformance.reference.layers import ACTIVATIONS, Forward
from yolosdk_conformance.trial import Trial

INPUT_SHAPE = (3, 8, 12)
COPY = MaxPool(size=1, stride=(1, 1), padding=0)


def _conv(filters: int, size: int = 1, stride: int = 1, **fields: object) -> Convolution:
    given = {"filters": filters, "size": size, "stride": (stride, stride), "padding": size // 2}
    return Convolution.model_validate(given | fields)


def _pool(size: int, stride: int, padding: int | None = None) -> MaxPool:
    return MaxPool(size=size, stride=(stride, stride), padding=size - 1 if padding is None else padding)


def _each_from(source: int, *layers: Layer) -> list[Layer]:
    """Give layers that all read one source."""
    return [each for layer in layers for each in (Route(sources=(source,)), layer)]


def _networks() -> dict[str, tuple[str, Sequence[Layer]]]:
    terms = [_conv(4), _conv(4), _conv(4)]
    weighted = [
        Shortcut(sources=(0, 1), weights=weights, normalization=normalization)
        for weights in ("per_feature", "per_channel")
        for normalization in ("none", "relu", "softmax")
    ]
    return {
        "convolution": (
            "a kernel is OIHW and is not flipped; the padding is as given",
            [_conv(4, 3), _conv(5), _conv(2, 3, padding=0), _conv(3, 2, padding=2)],
        ),
        "stride": (
            "a strided convolution pads all four sides alike, which is not SAME padding",
            [_conv(4, 3, 2), _conv(4, 1, 2), *_each_from(0, _conv(2, 3).replace(stride=(1, 2)))],
        ),
        "groups": (
            "group g of the filters reads group g of the channels",
            [_conv(6), _conv(4, 3, groups=2), _conv(4, 3, groups=4), _conv(8, 3, 2, groups=4)],
        ),
        "dilation": (
            "dilation spreads the taps, also under a stride",
            [_conv(3, 3, dilation=2, padding=2), _conv(3, 3, 2, dilation=2, padding=2)],
        ),
        "batch-norm": (
            "at inference, y = scale * (x - mean) / sqrt(variance + epsilon) + bias, with the graph's epsilon",
            [_conv(4, 3, batch_norm=True, activation="leaky"), _conv(4, batch_norm=True)],
        ),
        "shared-weights": (
            "a sharing convolution uses its owner's tensors, with its own stride and activation",
            [_conv(3, 3, batch_norm=True), _conv(3, 3, 2, batch_norm=True, activation="relu", shares=0)],
        ),
        "maxpool": (
            "half of a max pool's padding, rounded down, comes first, and padding never wins",
            [_conv(4), *_each_from(0, _pool(2, 2), _pool(2, 1), _pool(3, 2), _pool(5, 1), _pool(3, 2, 0), _pool(4, 3))],
        ),
        "route": (
            "a route joins its sources in the listed order, and takes its group from each",
            [_conv(4), _conv(6), Route(sources=(1, 0)), Route(sources=(0, 1), groups=2, group_id=1)],
        ),
        "shortcut": (
            "a shortcut adds on the common channels, and samples a larger source at every r-th pixel",
            [
                _conv(4),
                _conv(6),
                Shortcut(sources=(0,), alpha=0.5, beta=2, activation="leaky"),
                _conv(3, 1, 2),
                Shortcut(sources=(1, 0)),
            ],
        ),
        "weighted-shortcut": (
            "a shortcut's learned factors are normalised over its terms, of which the layer before is the first",
            [*terms, *_each_from(2, *weighted)],
        ),
        "upsample": ("upsampling repeats each pixel, then scales", [Upsample(stride=2), Upsample(stride=3, scale=0.5)]),
        "reorg": (
            "a reorg layer moves values as its mode says, in either direction",
            [_conv(16), *_each_from(0, *[Reorg(stride=2, mode=m, inverse=i) for m in MODES for i in (False, True)])],
        ),
        "multiply": (
            "sam and scale_channels multiply their source by the layer before, with broadcasting",
            [
                _conv(4),
                _conv(4),
                Multiply(kind="sam", sources=(0,)),
                AvgPool(),
                Multiply(kind="scale_channels", sources=(2,), activation="logistic"),
                _conv(1),
                Multiply(kind="scale_channels", sources=(0,)),
            ],
        ),
        "connected": (
            "a connected layer flattens its input as (channel, row, column)",
            [_conv(2, 3, 2), Connected(filters=6, batch_norm=True, activation="relu"), Connected(filters=3), Softmax()],
        ),
        "dropout": ("dropout does nothing at inference", [_conv(4), Dropout(probability=0.5), _conv(2)]),
    }


def cases() -> Iterator[Case]:
    checks: dict[str, tuple[str, Callable[[Trial], None]]] = {
        **{f"layers/{name}": (rule, partial(_layers, layers)) for name, (rule, layers) in _networks().items()},
        "layers/activations": ("each activation is Darknet's", _activations),
        "network/heads": ("a network gives its heads in order, at any batch and input size that fit", _heads),
        "network/weights": ("weights() gives copies of what was assigned, and assign() takes effect", _weights),
        "network/threads": ("several threads may run one network, and runs repeat bit for bit", _threads),
        "pitfalls/x1-batch-norm": ("epsilon is 1e-5, inside the root; the slope of leaky is 0.1", _x1),
        "pitfalls/x2-maxpool": ("a max pool of size 2 and stride 1 keeps the size, and its padding never wins", _x2),
        "pitfalls/x3-reorg-layer": (MODES["darknet"], _x3),
        "pitfalls/x4-route-groups": ("group 1 of 2 is the second half of the channels", _x4),
    }
    for name, (rule, check) in checks.items():
        yield Case(name, rule, check, needs="network")


def _run(network: Network, images: np.ndarray, layers: Sequence[int] | None = None) -> list[np.ndarray]:
    given = np.array(images.transpose(0, 2, 3, 1), np.float32, order="C")
    passed = given.copy()
    outputs = network.run(passed, layers)
    compare("the images", passed, given, EXACT, rule="no function writes to its inputs")
    for output in outputs:
        holds = isinstance(output, np.ndarray) and output.dtype == np.float32
        require(holds, "an output", getattr(output, "dtype", type(output)), "float32", "run gives float32 host arrays")
    return outputs


def _images(shape: Sequence[int], seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def _expect(network: Network, truth: Forward, layers: Sequence[int] | None = None) -> None:
    graph = network.graph
    outputs, numbers = _run(network, truth.outputs[-1], layers), layers or graph.outputs
    require(len(outputs) == len(numbers), "the number of outputs", len(outputs), len(numbers))
    for index, output in zip(numbers, outputs, strict=True):
        layer = graph.layers[index]
        changed = ", ".join(f"{key}={value}" for key, value in layer.model_dump(exclude_defaults=True).items())
        compare(f"layer {index} ({type(layer).__name__}: {changed})", output, truth.outputs[index], CODED, FEATURE_AXES)


def _layers(layers: Sequence[Layer], trial: Trial) -> None:
    graph = Graph(input_shape=INPUT_SHAPE, layers=tuple(layers), batch_norm=BatchNorm(epsilon=0.02))
    weights = random_weights(graph)
    network = trial.backend.build_network(graph, copied(weights))
    _expect(network, Forward(graph, weights, _images((2, *INPUT_SHAPE))), range(len(layers)))


def _activations(trial: Trial) -> None:
    layers = [COPY, *_each_from(0, *[_conv(1, activation=name) for name in ACTIVATIONS])]
    graph = Graph(input_shape=(1, 1, 64), layers=tuple(layers))
    weights = {
        name: np.full(shape, name.endswith("weight"), np.float32) for name, shape in graph.tensor_shapes().items()
    }
    values = np.array([-100, -30, *np.linspace(-7.4, 7.4, 59), 0, 30, 100], np.float32).reshape(1, 1, 1, 64)
    network = trial.backend.build_network(graph, copied(weights))
    _expect(network, Forward(graph, weights, values), range(2, len(layers), 2))


def _detector() -> Graph:
    coarse: list[Layer] = [_conv(4, 3, 2, batch_norm=True, activation="mish"), _pool(2, 2), _conv(6), Output()]
    fine: list[Layer] = [Route(sources=(1,)), Upsample(), Route(sources=(5, 0)), _conv(6), Output()]
    return Graph(input_shape=INPUT_SHAPE, layers=(*coarse, *fine))


def _heads(trial: Trial) -> None:
    graph = _detector()
    weights = random_weights(graph)
    network = trial.backend.build_network(graph, copied(weights))
    for shape in ((1, *INPUT_SHAPE), (3, 3, 16, 4)):
        _expect(network, Forward(graph, weights, _images(shape)))


def _weights(trial: Trial) -> None:
    graph, images = _detector(), _images((1, *INPUT_SHAPE))
    first, second = random_weights(graph), random_weights(graph, seed=1)
    network = trial.backend.build_network(graph, copied(first))
    _run(network, images)
    before = network.weights()
    network.assign(copied(second))
    _expect(network, Forward(graph, second, images))
    for found, expected in ((before, first), (network.weights(), second)):
        require(found.keys() == expected.keys(), "the names of the weights", sorted(found), sorted(expected))
        for name in expected:
            compare(name, found[name], expected[name], EXACT)


def _threads(trial: Trial) -> None:
    network = trial.backend.build_network(_detector(), random_weights(_detector()))
    batches = [_images((1, *INPUT_SHAPE), seed) for seed in range(8)]
    alone = [_run(network, batch)[1].copy() for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        together = [outputs[1] for outputs in pool.map(partial(_run, network), batches)]
    compare("the second head", together, alone, EXACT, ("call", *FEATURE_AXES))


def _output(trial: Trial, image: np.ndarray, *layers: Layer, **tensors: float) -> np.ndarray:
    graph = Graph(input_shape=image.shape, layers=layers)
    weights = {name: np.full(shape, tensors[name[2:]], np.float32) for name, shape in graph.tensor_shapes().items()}
    return _run(trial.backend.build_network(graph, weights), image[None])[0][0]


def _x1(trial: Trial) -> None:
    layer = _conv(1, batch_norm=True, activation="leaky")
    found = _output(trial, np.array([[[1, -1]]]), layer, weight=1, bias=0, scale=1, mean=0, variance=1e-4)
    compare("batch norm and leaky", found, [[[95.34626, -9.534626]]], axes=FEATURE_AXES[1:])


def _x2(trial: Trial) -> None:
    image = np.array([[[-1, -2], [-3, -4]]])
    compare("maxpool", _output(trial, image, _pool(2, 1)), image, EXACT, FEATURE_AXES[1:])


def _x3(trial: Trial) -> None:
    found = _output(trial, np.arange(64).reshape(4, 4, 4), Reorg(stride=2))
    require(found.shape == (16, 2, 2), "the shape of reorg", found.shape, (16, 2, 2))
    compare("reorg", found[:2], [[[0, 2], [4, 6]], [[16, 18], [20, 22]]], EXACT, FEATURE_AXES[1:])


def _x4(trial: Trial) -> None:
    found = _output(trial, np.arange(64).reshape(64, 1, 1), COPY, Route(sources=(0,), groups=2, group_id=1))
    compare("route", found, np.arange(32, 64).reshape(32, 1, 1), EXACT, FEATURE_AXES[1:])
