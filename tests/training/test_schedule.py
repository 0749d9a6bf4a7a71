import numpy as np
import pytest

import yolosdk
from benchmarks import darknet_library
from tests.support import debian_darknet
from tests.training.small import Watcher, small_cfg, small_model
from yolosdk.data.loader import BatchRequest, Loader
from yolosdk.errors import ConfigError
from yolosdk.formats import StoredModel, initial_weights, read_model
from yolosdk.spec import ModelSpec
from yolosdk.training import Sizing, named_recipe
from yolosdk.training.schedule import Moment

POLICIES = [
    "policy=constant",
    "policy=step\nstep=70\nscale=.5",
    "policy=steps\nsteps=100,400,450\nscales=10,.1,.1",
    "policy=exp\ngamma=.995",
    "policy=poly\npower=3",
    "policy=sigmoid\ngamma=.02\nstep=300",
]


@pytest.mark.parametrize("burn_in", [0, 25, 200])
@pytest.mark.parametrize("policy", POLICIES)
def test_the_cfg_recipe_has_darknets_rate(policy, burn_in):
    debian_darknet("cfg/yolov3.cfg")
    cfg = small_cfg(f"learning_rate=.01\nmax_batches=500\nburn_in={burn_in}\n{policy}")
    # Before the sigmoid's step this Darknet subtracts unsigned numbers and gives 0. AlexeyAB's follows the formula.
    updates = range(300 if "sigmoid" in policy else 1, 501)
    schedule = named_recipe("cfg", read_model(cfg)).schedule
    found = [schedule.at(Moment(number, number / 500)) for number in updates]
    np.testing.assert_allclose(found, darknet_library.learning_rates(cfg, updates), rtol=2e-5, atol=1e-11)


def test_a_negative_step_applies_from_the_start_and_sgdr_restarts():
    def rates(keys, *updates):
        schedule = named_recipe("cfg", small_model(net=f"learning_rate=1\nmax_batches=100\n{keys}").stored).schedule
        return [schedule.at(Moment(number, number / 100)) for number in updates]

    assert rates("policy=steps\nsteps=-1,10\nscales=.1,10", 1, 9, 10) == pytest.approx([0.1, 0.1, 1])
    assert rates("policy=sigmoid\nstep=50\ngamma=.1", 40) == pytest.approx([1 / (1 + np.exp(-1))])
    assert rates("policy=sgdr\nsgdr_cycle=10\nlearning_rate_min=0", 5, 10, 20, 30) == pytest.approx([0.5, 0, 0.5, 0])


def test_the_cfgs_schedule_is_fitted_to_a_shorter_budget(dataset):
    watcher = Watcher()
    keys = "batch=4\nlearning_rate=.001\nmax_batches=100000\nburn_in=1000\npolicy=steps\nsteps=80000\nscales=.1"
    small_model(net=keys).train(dataset, recipe="cfg", epochs=5, callbacks=[watcher])
    assert [update.rate for update in watcher.updates] == pytest.approx([0.001 / 16] + [0.001] * 14 + [0.0001] * 5)


def test_the_cfg_recipe_refuses_keys_that_it_cannot_follow(dataset):
    with pytest.raises(ConfigError, match="adam=1"):
        small_model(net="adam=1").train(dataset, recipe="cfg", epochs=1)


def test_random_sizes_change_every_ten_updates_within_each_forks_range():
    def sides(kind, final):
        sizing = Sizing(kind=kind, final_updates=final)
        return [sizing.at(Moment(number, number / 5000), (416, 416), 32, 0)[0] for number in range(1, 5001)]

    pjreddie, alexeyab = sides("fixed_range", 200), sides("relative", 100)
    assert set(pjreddie) == set(alexeyab) == set(range(320, 609, 32))
    assert all(len(set(pjreddie[start : start + 10])) == 1 for start in range(0, 4790, 10))
    assert set(pjreddie[-199:]) == set(alexeyab[:10] + alexeyab[-99:]) == {608}


CHAIN = """
[net]
width=32
height=32
channels=3
batch=4
subdivisions=2
max_batches=6
burn_in=3
power=2
learning_rate=.003
momentum=.8
decay=.05
flip=0
[convolutional]
filters=6
size=3
pad=1
stride=2
activation=leaky
[maxpool]
size=2
stride=2
[convolutional]
filters=16
size=3
pad=1
stride=2
activation=linear
[yolo]
anchors=6,6, 11,11
num=2
classes=3
jitter=0
"""


def test_the_cfg_recipe_makes_darknets_updates(dataset, tmp_path):
    debian_darknet("cfg/yolov3.cfg")
    (cfg := tmp_path / "chain.cfg").write_text(CHAIN)
    spec = ModelSpec.from_cfg(cfg, dialect="pjreddie")
    before = initial_weights(spec.graph)
    model = yolosdk.Model(StoredModel(spec, before), backend="torch")
    model.export("start.weights")
    model.train(dataset, recipe="cfg")

    augmentation = named_recipe("cfg", model.stored).augmentation
    with Loader(dataset.split("train"), seed=0) as loader:
        batches = list(loader.batches(BatchRequest(start, 2, (32, 32), augmentation) for start in range(0, 24, 2)))
    images = [batch.images.transpose(0, 3, 1, 2).astype(np.float32, order="C") / 255 for batch in batches]
    truths = [darknet_library.darknet_truths(batch.boxes, batch.classes, (32, 32)) for batch in batches]
    darknet_library.train(cfg, tmp_path / "start.weights", images, truths, tmp_path / "end.weights")
    for name, expected in read_model(cfg, weights=tmp_path / "end.weights").weights.items():
        assert np.abs(expected - before[name]).max() > 0.01
        np.testing.assert_allclose(model.weights[name], expected, atol=1e-5, err_msg=name)
