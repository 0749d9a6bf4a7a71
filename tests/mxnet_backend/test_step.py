import os
import socket
import subprocess
import sys

import numpy as np
import pytest

import yolosdk
from tests.mxnet_backend.worker import OPTIONS, one_update
from tests.parity.five_steps import ADAMW, GRAPH, SPEC, batch, convolution, start, train, weights_of
from tests.support import ROOT, in_a_fresh_process, resident_mib
from yolosdk.backend import Cluster
from yolosdk.errors import BackendError
from yolosdk.spec import Dropout
from yolosdk_mxnet.framework import mx

pytestmark = pytest.mark.mxnet
ONE, TWO = [yolosdk.get_backend("mxnet", device=device) for device in ("cpu", "cpu:0,cpu:1")]
WITH_DROPOUT = GRAPH.replace(layers=(*GRAPH.layers[:8], Dropout(probability=0.3), *GRAPH.layers[9:]))


def assert_same(found, expected, tolerance=0):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, rtol=tolerance, atol=tolerance / 10, err_msg=name)


@pytest.mark.parametrize("backend", [ONE, TWO], ids=["one", "two"])
def test_t1_a_resumed_run_has_the_same_bits(backend):
    network, step = start(backend, WITH_DROPOUT, optimizer=ADAMW)
    train(step, [1, 2])
    weights, state = network.weights(), step.state()
    resumed, second = start(backend, WITH_DROPOUT, weights, optimizer=ADAMW)
    second.accumulate(*batch(9), seen=0, weight=1, last=False)
    resumed.assign(weights)
    second.restore(state)
    network.run(np.zeros((1, 32, 32, 3), np.float32))  # This moves kernels to another layout.
    np.testing.assert_array_equal(train(second, [3, 4]), train(step, [3, 4]))
    assert_same(resumed.weights() | second.state(), network.weights() | step.state())


def test_dropout_follows_the_seed_and_seen_alone():
    def loss(seed, seen):
        step = start(ONE, WITH_DROPOUT, optimizer=ADAMW, seed=seed)[1]
        return tuple(step.accumulate(*batch(0), seen=seen, weight=1, last=True))

    first = loss(0, 2)
    mx.random.seed(5)
    assert first == loss(0, 2)
    assert len({first, loss(1, 2), loss(0, 4)}) == 3


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_t5_two_contexts_give_the_update_of_one_with_the_whole_batch(count):
    """With 2 images the second context has no objects, and with 1 no image."""
    results = []
    for backend in (ONE, TWO):
        network, step = start(backend, WITH_DROPOUT, **OPTIONS)
        for number in (1, 2):
            losses = step.accumulate(*batch(number, count), seen=number, weight=1 / count, last=True)
            step.update(0.01, number, 0.5)
        results.append(network.weights() | step.state() | {"losses": losses})
    assert_same(results[1], results[0], 1e-4)


def test_contexts_keep_equal_weights_and_statistics():
    network, step = start(TWO, optimizer=ADAMW)
    train(step, [1, 2])
    for name, parameter in network.native.params.items():
        first, second = [tensor.asnumpy() for tensor in parameter.list_data()]
        np.testing.assert_array_equal(first, second)
        assert (first != weights_of(GRAPH)[name]).any(), name


def test_batch_norm_over_a_single_value_uses_its_running_statistics():
    graph = GRAPH.replace(layers=(*GRAPH.layers[:13], convolution(8, 1), *GRAPH.layers[14:]))
    network, step = start(ONE, graph, optimizer=ADAMW)
    assert np.isfinite(step.accumulate(*batch(0, 1), seen=0, weight=1, last=True)).all()
    np.testing.assert_array_equal(network.weights()["13.variance"], weights_of(graph)["13.variance"])


def memory_by_round_of_sizes():
    step, readings = start(ONE, optimizer=ADAMW)[1], []
    for number in range(1, 13):
        for side in (96, 160, 128, 192):
            step.accumulate(*batch(number, size=(side, side)), seen=number, weight=1, last=True)
            step.update(1e-4, number, 0.1)
        readings.append(resident_mib())
    return readings


def test_t6_memory_levels_off_under_multi_scale_input():
    readings = in_a_fresh_process(memory_by_round_of_sizes)
    # Sixteen steps at least lie between the two, and each computes over 10 MiB of feature maps and gradients.
    assert min(readings[-3:]) - max(readings[2:6]) < 8


def test_c9_a_grey_network_trains_on_the_input_that_it_predicts_from():
    network, step = start(ONE, GRAPH.replace(input_shape=(1, 32, 48)), **OPTIONS)
    images, truths = batch(0)
    heads = network.run(np.float32((images[..., :1] / 255 - 0.4) / 0.2))
    losses = step.accumulate(images[..., :1], truths, seen=0, weight=1, last=True)
    np.testing.assert_allclose(losses.sum(), ONE.region_loss(SPEC, heads, truths).per_image.asnumpy().sum(), rtol=1e-5)


def test_bfloat16_is_refused_by_name():
    with pytest.raises(BackendError, match="bfloat16"):
        start(ONE, optimizer=ADAMW, bfloat16=True)


@pytest.fixture(scope="module")
def workers_output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    meeting = {
        "PS_ROOT_URI": "127.0.0.1",
        "NODE_HOST": "127.0.0.1",
        "PS_ROOT_PORT": port,
        "NUM_SERVER": 1,
        "NUM_WORKER": 2,
    }
    environment = (
        os.environ | {f"DMLC_{name}": str(value) for name, value in meeting.items()} | {"OMP_NUM_THREADS": "1"}
    )
    command = [sys.executable, "-m", "tests.mxnet_backend.worker", folder]
    processes = [
        subprocess.Popen(command, cwd=ROOT, env=environment | {"DMLC_ROLE": role})
        for role in ("scheduler", "server", "worker", "worker")
    ]
    try:
        assert [process.wait(90) for process in reversed(processes)] == [0] * 4
    finally:
        for process in processes:
            process.kill()
    return folder


def test_t5_two_processes_on_dist_sync_give_the_update_of_one(workers_output):
    first, second = [dict(np.load(workers_output / f"{rank}.npz")) for rank in (0, 1)]
    assert_same(second, first)
    assert_same(first, one_update(ONE, Cluster()), 1e-4)


def test_no_process_receives_the_summed_gradient_in_place_of_the_first_weights(workers_output):
    for rank in (0, 1):
        assert np.unique(np.load(workers_output / f"exchanges-{rank}.npy"), axis=0).tolist() == [[1, 20]]
