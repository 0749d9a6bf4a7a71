"""One line of config moves a user between frameworks."""

import json

import numpy as np
import pytest

import yolosdk
from tests.support import debian_darknet, shared
from tests.tf_backend.cases import SPEC, assert_same, batch_for, detector, step_for, train
from yolosdk.formats import StoredModel, write_model
from yolosdk.spec import ModelSpec


def test_yolov3_tiny_finds_the_same_with_only_the_config_changed(cli, tmp_path):
    found, config = {}, tmp_path / "yolosdk.toml"
    for backend in ("tf", "torch"):
        config.write_text(f'backend = "{backend}"')
        cfg, image = shared("data/models/yolov3-tiny/yolov3-tiny.cfg"), debian_darknet("data/dog.jpg")
        found[backend] = json.loads(cli("predict", cfg, image, "--config", config, "--json").out)["detections"]
        assert yolosdk.load(cfg, config=config).backend().name == backend
    assert len(found["tf"]) >= 3
    for ours, theirs in zip(found["tf"], found["torch"], strict=True):
        assert ours["class_id"] == theirs["class_id"]
        assert ours["confidence"] == pytest.approx(theirs["confidence"], abs=1e-4)
        assert ours["xyxy"] == pytest.approx(theirs["xyxy"], abs=0.05)


@pytest.mark.parametrize(("first", "second"), [("tf", "torch"), ("torch", "tf")])
def test_a_checkpoint_and_its_optimiser_move_both_ways(first, second, tmp_path):
    batches = [batch_for([2, 0, 5, 1], seed=seed) for seed in range(3)]
    network, step = step_for(yolosdk.get_backend(first, compile=False))
    train(step, batches[:2])
    write_model(StoredModel(ModelSpec(graph=detector(), detection=SPEC), network.weights()), tmp_path / "a.safetensors")

    moved = yolosdk.load(tmp_path / "a.safetensors", backend=second)
    assert type(moved.native).__module__ == f"yolosdk_{second}.network"
    assert_same(moved.weights, network.weights(), 0)

    other_network, other = step_for(yolosdk.get_backend(second, compile=False))
    other_network.assign(moved.weights)
    other.restore(step.state())
    np.testing.assert_allclose(train(other, batches[2:], 3), train(step, batches[2:], 3), rtol=1e-5)
    assert_same(other_network.weights(), network.weights())
