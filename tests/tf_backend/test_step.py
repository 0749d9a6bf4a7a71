import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest

import yolosdk
from tests.support import ROOT
from tests.tf_backend.cases import assert_same, batch_for, detector, part, step_for, train, weights_for
from yolosdk.backend import Cluster, Optimizer
from yolosdk.errors import ConfigError
from yolosdk_tf.framework import tf

BATCHES = [batch_for([2, 0, 5, 1], seed=seed) for seed in range(5)]


@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        (Optimizer("sgd", decay=0.05), {"rate_scales": {0: 0, 4: 0.5}}),
        (Optimizer("adamw", decay=0.05, clip_norm=5), {}),
        (Optimizer("adamw"), {"fixed_statistics": True}),
    ],
    ids=["sgd-frozen", "adamw-clipped", "adamw-fixed"],
)
def test_five_steps_match_pytorch(compiled, optimizer, options):
    torch = yolosdk.get_backend("torch", device="cpu", compile=False)
    pairs = [step_for(each, optimizer=optimizer, keeps_average=True, **options) for each in (compiled, torch)]
    (network, step), (torch_network, torch_step) = pairs
    np.testing.assert_allclose(train(step, BATCHES), train(torch_step, BATCHES), rtol=1e-4)
    assert_same(network.weights(), torch_network.weights(), 1e-4)
    assert_same(step.state(), torch_step.state(), 1e-3)


def test_t1_resume_is_exact_with_dropout(compiled):
    options = {"graph": detector(dropout=0.3), "optimizer": Optimizer("adamw"), "keeps_average": True}
    network, step = step_for(compiled, **options)
    train(step, BATCHES[:2])
    resumed_network, resumed = step_for(compiled, **options)
    resumed.accumulate(*BATCHES[0], seen=1, weight=1, last=False)
    resumed_network.assign(network.weights())
    resumed.restore(step.state())
    np.testing.assert_array_equal(train(resumed, BATCHES[2:], first=3), train(step, BATCHES[2:], first=3))
    assert_same(resumed_network.weights() | resumed.state(), network.weights() | step.state(), 0)

    first, again, later = [step.accumulate(*BATCHES[0], seen=seen, weight=1, last=False) for seen in (8, 8, 9)]
    assert first.tolist() == again.tolist() != later.tolist()


@pytest.fixture(scope="module")
def alone(compiled):
    """The losses and weights of one device, after batches of 4, 3 and 1 images."""
    network, step = step_for(compiled, fixed_statistics=True)
    batches = [BATCHES[0], part(BATCHES[1], slice(3)), part(BATCHES[2], slice(1))]
    return batches, train(step, batches[:1]), network.weights(), train(step, batches[1:], 2), network.weights()


def test_accumulated_halves_give_the_update_of_the_whole(compiled, alone):
    network, step = step_for(compiled, fixed_statistics=True)
    step.accumulate(*part(BATCHES[0], slice(2)), seen=4, weight=0.25, last=False)
    train(step, [part(BATCHES[0], slice(2, 4))])
    assert_same(network.weights(), alone[2])


def test_t5_two_replicas_give_the_update_of_one(alone):
    """The second replica gets half of the batch, then a lesser part with no objects, then nothing."""
    batches, first_losses, _, later_losses, weights = alone
    network, step = step_for(yolosdk.get_backend("tf", device="cpu:0,cpu:1"), fixed_statistics=True)
    np.testing.assert_allclose(train(step, batches), np.vstack([first_losses, later_losses]), rtol=1e-5)
    assert_same(network.weights(), weights)
    placed = {op.device[-5:] for op in step.traces[batches[0][0].shape].graph.get_operations() if op.type == "Conv2D"}
    assert placed == {"CPU:0", "CPU:1"}


def test_replicas_share_their_statistics(compiled):
    (network, step), (mirrored_network, mirrored) = [
        step_for(backend) for backend in (compiled, yolosdk.get_backend("tf", device="cpu:0,cpu:1,cpu:2"))
    ]
    for each in (step, mirrored):
        train(each, [part(BATCHES[0], slice(2))])
    # The first layer sees the same input either way, and means add up.
    np.testing.assert_allclose(mirrored_network.weights()["0.mean"], network.weights()["0.mean"], atol=1e-6)
    assert not np.allclose(network.weights()["0.mean"], weights_for(network.graph)["0.mean"])


WORKER = """
import sys, numpy as np, yolosdk
from tests.tf_backend.cases import batch_for, part, step_for, train

def job(backend, cluster):
    assert cluster.total(np.array([1, cluster.rank], "f")).tolist() == [2, 1]
    batch = batch_for([2, 0, 5, 1])
    own = part(batch, [1] if cluster.rank else [0, 2, 3])
    for fixed in (True, False):
        network, step = step_for(backend, fixed_statistics=fixed, cluster=cluster)
        train(step, [own])
        np.savez(f"{sys.argv[1]}/{cluster.rank}-{fixed}.npz", **network.weights())

yolosdk.get_backend("tf", device="cpu", compile=False).launch(job)
"""


def test_t5_two_workers_give_the_update_of_one_and_log_nothing(alone, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (one, other)]}
    plain = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    workers = [
        subprocess.Popen(
            [sys.executable, "-c", WORKER, tmp_path],
            env=plain | {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": rank}})},
            cwd=ROOT,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        for worker in workers:
            _, errors = worker.communicate(timeout=240)
            assert (worker.returncode, errors) == (0, ""), errors
    finally:
        for worker in workers:
            worker.kill()
    assert_same(dict(np.load(tmp_path / "0-True.npz")), alone[2])
    for fixed in (True, False):
        assert_same(*[dict(np.load(tmp_path / f"{rank}-{fixed}.npz")) for rank in range(2)], 0)


def test_a_process_is_alone_without_tf_config_and_a_bad_one_is_named(eager, monkeypatch):
    monkeypatch.delenv("TF_CONFIG", raising=False)
    assert type(eager.launch(lambda _, cluster: cluster)) is Cluster
    for bad in ("{", '{"cluster": {"worker": ["127.0.0.1:1"]}, "task": {"type": "worker", "index": 3}}'):
        monkeypatch.setenv("TF_CONFIG", bad)
        with pytest.raises(ConfigError, match="TF_CONFIG"):
            eager.launch(lambda _, cluster: cluster)


def test_t6_one_trace_for_each_size_whatever_the_box_counts(eager):
    _, step = step_for(eager)
    sizes = [(32, 48), (48, 48)]
    losses = train(step, [batch_for([count, 1], size) for count in (0, 9, 40) for size in sizes])
    assert np.isfinite(losses).all()
    assert len(step.traces) == len(sizes)


def test_bfloat16_trains_like_float32(compiled, alone):
    network, step = step_for(compiled, fixed_statistics=True, bfloat16=True)
    losses, start = train(step, BATCHES[:1]), weights_for(network.graph)["0.weight"]
    np.testing.assert_allclose(losses, alone[1], rtol=0.03)
    assert not np.array_equal(losses, alone[1])
    moves = [(weights["0.weight"] - start).ravel() for weights in (network.weights(), alone[2])]
    assert np.corrcoef(moves)[0, 1] > 0.97


def test_t8_running_out_of_memory_is_recognised(eager):
    assert eager.is_out_of_memory(tf.errors.ResourceExhaustedError(None, None, "OOM"))
    assert not eager.is_out_of_memory(tf.errors.InvalidArgumentError(None, None, "shape"))
