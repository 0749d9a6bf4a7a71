import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from tests.support import backends
from tests.training.small import last_weights, small_cfg, small_model
from yolosdk.data import Dataset

KEYS = {"net": "batch=4\nmax_batches=4\nlearning_rate=0.01", "dropout": 0}
FIXED = {"fixed_statistics": True}


def assert_close_weights(found, expected):
    for name, tensor in last_weights(expected).items():
        np.testing.assert_allclose(last_weights(found)[name], tensor, rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("backend", backends("torch", "mxnet"))
def test_t5_two_workers_give_the_updates_of_one_even_where_one_has_no_objects(dataset, backend):
    train = dataset.split("train")
    empty = [replace(sample, boxes=np.zeros((0, 4)), classes=np.zeros(0, int)) for sample in train[2:]]
    sparse = Dataset(dataset.names, {"train": [*train[:2], *empty], "val": dataset.split("val")})
    one = small_model(backend, **KEYS).train(sparse, recipe="cfg", overrides=FIXED, out="one")
    two = small_model(backend, "cpu:0,cpu:1", **KEYS).train(sparse, recipe="cfg", overrides=FIXED, out="two")
    assert_close_weights("two", "one")
    assert two.history[-1].loss == pytest.approx(one.history[-1].loss, rel=1e-4)


@pytest.mark.parametrize(
    ("launcher", "options"),
    [
        (
            ["torch.distributed.run", "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1", "-m"],
            ["--backend", "torch"],
        ),
        ([], ["--backend", "tf", "--device", "cpu:0,cpu:1"]),
    ],
    ids=["torchrun", "tf.distribute"],
)
def test_the_command_on_two_workers_gives_the_updates_of_one(data_folder, monkeypatch, launcher, options):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    small_model(**KEYS).train(data_folder, recipe="cfg", overrides=FIXED, out="one")
    arguments = [
        "train",
        small_cfg(**KEYS),
        data_folder,
        "--recipe",
        "cfg",
        "--set",
        "fixed_statistics=true",
        "--out",
        "two",
    ]
    done = subprocess.run(
        [sys.executable, "-m", *launcher, "yolosdk", *arguments, *options], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("best.safetensors") == 1
    assert_close_weights("two", "one")
