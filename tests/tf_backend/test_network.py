from typing import get_args

import numpy as np
import pytest
import torch

import yolosdk
from tests.tf_backend.cases import SPEC, assert_same, batch_for, conv, detector, weights_for
from yolosdk.spec import (
    Activation,
    AvgPool,
    Connected,
    Convolution,
    Graph,
    MaxPool,
    Multiply,
    Reorg,
    Route,
    Shortcut,
    Softmax,
    Upsample,
)
from yolosdk_tf.framework import keras, tf
from yolosdk_tf.losses import head_losses
from yolosdk_tf.network import Darknet, to_host

LAYERS = {
    "strided": [conv(8, stride=(2, 2)), conv(4, 2, stride=(1, 2), padding=1, activation="mish")],
    "grouped": [conv(8, groups=2), conv(8, groups=2, stride=(2, 2), activation="swish")],
    "depthwise": [conv(8, groups=4, stride=(2, 1)), conv(8, 5, groups=8, stride=(2, 2))],
    "dilated": [conv(8, dilation=2, padding=2), conv(8, dilation=3, padding=3, stride=(2, 2), groups=8)],
    "shared": [conv(4), conv(4, shares=0, dilation=2, padding=2)],
    "pools": [
        conv(4),
        *[MaxPool(size=size, stride=(s, s), padding=size - 1) for size, s in ((2, 1), (5, 1), (3, 2), (2, 2))],
    ],
    "moves": [conv(4), Reorg(stride=2), Upsample(stride=3, scale=0.5), Reorg(stride=2, inverse=True)],
    "joins": [
        conv(4),
        conv(6, stride=(2, 2)),
        Shortcut(sources=(0,), weights="per_channel", normalization="softmax"),
        AvgPool(),
        Multiply(kind="scale_channels", sources=(2,)),
    ],
    "classifier": [conv(4), Connected(filters=6, batch_norm=True), Connected(filters=5), Softmax()],
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_and_their_gradients_match_pytorch(eager, name):
    graph = Graph(input_shape=(4, 8, 12), layers=LAYERS[name])
    weights, random = weights_for(graph), np.random.default_rng(1)
    ours, theirs = [each.build_network(graph, weights) for each in (eager, yolosdk.get_backend("torch", device="cpu"))]
    images = random.normal(size=(5, 8, 12, 4)).astype("f")
    [expected] = theirs.run(images)
    np.testing.assert_allclose(ours.run(images)[0], expected, atol=1e-5)

    upstream = random.normal(size=expected.shape).astype("f")
    theirs.native.train()(torch.from_numpy(images).permute(0, 3, 1, 2))[0].backward(torch.from_numpy(upstream))
    expected = {name: parameter.grad.numpy() for name, parameter in theirs.native.named_parameters()}
    with tf.GradientTape() as tape:
        [output] = ours.native(images, training=True)
    gradients = tape.gradient(
        output, {name: ours.variables[name] for name in expected}, tf.transpose(upstream, (0, 2, 3, 1))
    )
    assert_same({name: to_host(gradient) for name, gradient in gradients.items()}, expected, 5e-4)
    assert_same(ours.weights(), theirs.weights())


@pytest.mark.parametrize("options", [{}, {"groups": 4}, {"stride": (2, 2)}], ids=["plain", "depthwise", "padded"])
def test_every_activation_survives_the_graph_optimiser(eager, options):
    """TensorFlow fuses a convolution with what follows it, and has no kernel for some of its own fusions."""
    layers = [conv(4)]
    for name in get_args(Activation):
        layers += [Route(sources=(0,)), conv(4, activation=name, **options)]
    graph = Graph(input_shape=(4, 6, 6), layers=[*layers, Route(sources=range(2, len(layers), 2))])
    images, weights = np.random.default_rng(0).normal(size=(2, 6, 6, 4)).astype("f"), weights_for(graph)
    ours, theirs = [each.build_network(graph, weights) for each in (eager, yolosdk.get_backend("torch", device="cpu"))]
    np.testing.assert_allclose(ours.run(images)[0], theirs.run(images)[0], atol=1e-5)


def test_x1_batch_norm_has_darknets_epsilon(eager):
    graph = Graph(input_shape=(1, 1, 1), layers=[Convolution(filters=1, batch_norm=True)])
    values = {"0.weight": 1, "0.scale": 1, "0.bias": 0, "0.mean": 0, "0.variance": 1e-4}
    weights = {name: np.full(shape, values[name], "f") for name, shape in graph.tensor_shapes().items()}
    assert eager.build_network(graph, weights).run(np.ones((1, 1, 1, 1), "f"))[0].item() == pytest.approx(
        95.346, abs=1e-3
    )


def test_x2_padding_never_wins_a_pool(eager):
    graph = Graph(input_shape=(1, 2, 2), layers=[MaxPool(size=2, stride=(1, 1), padding=1)])
    images = -np.arange(1, 5, dtype="f").reshape(1, 2, 2, 1)
    assert eager.build_network(graph, {}).run(images)[0].ravel().tolist() == [-1, -2, -3, -4]


def test_weights_are_copied_in_and_out(eager):
    weights = weights_for(detector())
    network = eager.build_network(detector(), weights)
    for array in (*weights.values(), *network.weights().values()):
        array[:] = 0
    assert_same(network.weights(), weights_for(detector()), 0)


def rows_of(truths):
    return np.concatenate([truths.boxes, truths.classes[..., None]], 2)


@pytest.mark.parametrize(("policy", "jit"), [("float32", False), ("mixed_float16", True)])
def test_keras_fit_trains_the_model_and_it_loads_again(policy, jit, tmp_path):
    keras.utils.set_random_seed(0)
    model = Darknet(detector(dropout=0.1), dtype=policy)
    model.get_layer("0").trainable = False
    before = {name: variable.numpy() for name, variable in model.tensors().items()}
    pixels, truths = batch_for([2, 0, 5, 1, 3, 3])
    images = pixels / np.float32(255)
    model.compile(keras.optimizers.Adam(0.03), loss=head_losses(SPEC), jit_compile=jit)
    batches = tf.data.Dataset.from_tensor_slices((images, (rows_of(truths),) * 2)).batch(3, drop_remainder=False)
    losses = model.fit(batches.repeat(10), epochs=3, verbose=0, shuffle=False).history["loss"]
    assert losses[-1] < losses[0] / 2
    moved = {name for name, variable in model.tensors().items() if (variable.numpy() != before[name]).any()}
    assert moved == {name for name in before if not name.startswith("0.")}

    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for found, expected in zip(loaded(images), model(images), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_the_model_nests_in_a_functional_one_and_exports(eager, tmp_path):
    network = eager.build_network(detector(), weights_for(detector()))
    pixels = keras.Input((None, None, 3))
    keras.Model(pixels, network.native(pixels / 255)).export(tmp_path / "saved", verbose=False)
    images = batch_for([0, 0], (64, 24))[0].astype("f")
    saved = tf.saved_model.load(tmp_path / "saved")
    heads = saved.serve(images)
    for found, expected in zip(heads, network.run(images / 255), strict=True):
        np.testing.assert_allclose(found, expected.transpose(0, 2, 3, 1), atol=1e-5)
