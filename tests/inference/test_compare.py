import numpy as np
import pytest

import yolosdk
from tests.support import debian_darknet, shared
from yolosdk.inference.compare import compare_layers
from yolosdk.spec import Convolution, Graph

GRAPH = Graph(input_shape=(1, 1, 2), layers=(Convolution(filters=1),))


@pytest.fixture
def cfg():
    return shared("data/models/yolo-lite/coco-trial6.cfg")


@pytest.fixture
def compare(cli, cfg):
    return lambda *arguments: cli("compare", cfg, debian_darknet("data/dog.jpg"), *arguments)


def test_two_backends_agree_on_every_layer(compare, cfg):
    outcome = compare("--backend", "torch", "--against", "onnx", "--json")
    assert (outcome.code, outcome.json["agrees"], outcome.json["first_difference"]) == (0, True, None)
    assert [row["layer"] for row in outcome.json["layers"]] == list(range(-1, len(yolosdk.load(cfg).spec.graph.layers)))


@pytest.mark.parametrize("suffix", [".onnx", ".safetensors", ".weights", ".npz"])
def test_an_export_agrees_and_a_changed_one_differs_first_at_that_layer(compare, cfg, tmp_path, suffix):
    model = yolosdk.load(cfg)
    model.export(tmp_path / f"same{suffix}")
    yolosdk.load(cfg, model.weights | {"4.bias": model.weights["4.bias"] + 0.1}).export(tmp_path / f"changed{suffix}")
    same = compare("--against", tmp_path / f"same{suffix}")
    assert same.code == 0 and "agree within" in same.out
    changed = compare("--against", tmp_path / f"changed{suffix}")
    assert changed.code == 1 and "layer 4 (convolution) is the first that differs" in changed.out


def test_an_onnx_file_is_run_itself_and_not_rebuilt(compare, cfg, tmp_path):
    import onnx

    [path] = yolosdk.load(cfg).export(tmp_path / "model.onnx")
    exported = onnx.load(path)
    [_, second, *_] = [node for node in exported.graph.node if node.op_type == "MaxPool"]
    second.op_type = "AveragePool"
    onnx.save(exported, path)
    assert compare("--against", path, "--json").json["first_difference"] == 3


def test_another_models_export_and_an_unknown_backend_are_refused(compare):
    other = compare("--against", shared("data/models/yolo-fastest/yolo-fastest-1.1.cfg"))
    assert other.code == 2 and "give an export of this model" in other.err
    assert "did you mean 'torch'" in compare("--against", "troch").err


def test_one_backend_against_itself_is_pointed_out(compare):
    assert "both sides run on onnx" in compare("--backend", "onnx", "--against", "onnx").err


@pytest.mark.parametrize(
    ("ours", "theirs", "relative", "agrees"),
    [
        ([0, 0], [0, 0], 0, True),
        ([1000, 0], [1000, 0.01], pytest.approx(1e-5), True),
        ([1e-6, 0], [2e-6, 0], 0.5, False),
        ([9, np.nan], [1, np.nan], None, False),
        ([1, np.inf], [1, 2], None, False),
        ([1, 2], [1], None, False),
    ],
)
def test_a_difference_is_relative_to_the_layer_and_nan_never_agrees(ours, theirs, relative, agrees):
    [row] = compare_layers(GRAPH, {0: np.float32([[[ours]]])}, {0: np.float32([[[theirs]]])}, 1e-4).layers
    assert (row.relative, row.agrees) == (relative, agrees)
