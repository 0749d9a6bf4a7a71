import json
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import yolosdk
from tests.parity.five_steps import GRAPH, weights_of
from tests.support import shared
from yolosdk.spec import Graph, MaxPool, Reorg, ReorgMode
from yolosdk_mxnet.framework import autograd, gluon, nd

pytestmark = pytest.mark.mxnet
MXNET = yolosdk.get_backend("mxnet", device="cpu")


def images_of(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("mode", get_args(ReorgMode))
@pytest.mark.parametrize("stride", [2, 3])
def test_x3_the_hybridized_reorg_runs_at_any_size(stride, mode, inverse):
    channels = 2 * stride**4
    graph = Graph(input_shape=(channels, 6, 6), layers=[Reorg(stride=stride, mode=mode, inverse=inverse)])
    network = MXNET.build_network(graph, {})
    for images in (images_of(1, 6, 12, channels), images_of(2, 18, 6, channels)):
        expected = yolosdk.get_backend("numpy").reorg(images.transpose(0, 3, 1, 2), stride, mode=mode, inverse=inverse)
        np.testing.assert_array_equal(network.run(images)[0], expected)


@pytest.mark.parametrize(
    ("size", "stride", "padding"),
    [(2, 1, 1), (2, 2, 1), (3, 2, 2), (3, 2, 1), (3, 2, 3), (4, 3, 3), (5, 1, 4), (2, 2, 0)],
)
def test_x2_padding_never_wins_a_max_pool(size, stride, padding):
    graph = Graph(input_shape=(3, 8, 8), layers=[MaxPool(size=size, stride=(stride, stride), padding=padding)])
    network, widths = MXNET.build_network(graph, {}), (padding // 2, padding - padding // 2)
    for sides in [(8, 8), (7, 6), (2, 3)]:
        images = -np.abs(images_of(2, *sides, 3))
        padded = np.pad(images.transpose(0, 3, 1, 2), [(0, 0), (0, 0), widths, widths], constant_values=-np.inf)
        windows = sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]
        np.testing.assert_array_equal(network.run(images)[0], windows.max((4, 5)))


def test_the_native_block_is_an_ordinary_hybrid_block(tmp_path):
    network, images = MXNET.build_network(GRAPH, weights_of(GRAPH)), images_of(2, 32, 48, 3)
    expected, x = network.run(images), nd.array(images.transpose(0, 3, 1, 2))
    network.native.export(str(tmp_path / "net"))
    exported = gluon.SymbolBlock.imports(str(tmp_path / "net-symbol.json"), "data", str(tmp_path / "net-0000.params"))
    for head, same in zip(exported(x), expected, strict=True):
        np.testing.assert_allclose(head.asnumpy(), same, atol=1e-5)

    network.native.save_parameters(str(tmp_path / "own.params"))
    assert nd.load(str(tmp_path / "own.params")).keys() == GRAPH.tensor_shapes().keys()
    trainer = gluon.Trainer(network.native.collect_params(), "sgd")
    with autograd.record():
        total = nd.add_n(*[head.square().mean() for head in network.native(x)])
    total.backward()
    trainer.step(1)
    assert all((array != weights_of(GRAPH)[name]).any() for name, array in network.weights().items())
    network.assign(weights_of(GRAPH))
    np.testing.assert_array_equal(network.run(images)[0], expected[0])


def test_threads_may_run_at_once_and_in_any_mode():
    network = MXNET.build_network(GRAPH, weights_of(GRAPH))
    batches = [images_of(1, 8 * side, 32, 3) for side in range(2, 8)]
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(network.run, batches))
    for images, heads in zip(batches, together, strict=True):
        with autograd.record():
            np.testing.assert_allclose(network.run(images, GRAPH.outputs)[1], heads[1], atol=1e-5)


def test_one_line_of_config_gives_the_golden_detections(cli, tmp_path):
    golden = json.loads(shared("golden/detections.json").read_text())["yolov3-tiny/yolov3-tiny"]
    config, photos = tmp_path / "yolosdk.toml", [shared(f"data/datasets/voc100/JPEGImages/{name}") for name in golden]
    config.write_text('backend = "mxnet"\n')
    done = cli("predict", shared("data/models/yolov3-tiny/yolov3-tiny.cfg"), *photos, "--config", config, "--json")
    assert done.code == 0, done.err
    for line, rows in zip(done.out.splitlines(), golden.values(), strict=True):
        image = json.loads(line)
        found = [[*each["xyxy"], each["confidence"], each["class_id"]] for each in image["detections"]]
        found, expected = [np.reshape(sorted(each, key=lambda row: -row[4]), (-1, 6)) for each in (found, rows)]
        np.testing.assert_allclose(found[:, 4:], expected[:, 4:], atol=1e-3)
        np.testing.assert_allclose(
            found[:, :4], expected[:, :4].clip(0, [image["width"], image["height"]] * 2), atol=0.5
        )
