import numpy as np
import pytest

import yolosdk
from tests.support import debian_darknet, shared


def test_a_change_through_native_is_a_change_of_the_model(tmp_path):
    import torch

    model, photo = yolosdk.load(shared("data/models/yolo-fastest/yolo-fastest-1.1.cfg")), debian_darknet("data/dog.jpg")
    [before] = model.predict(photo)
    assert isinstance(model.native, torch.nn.Module)
    np.testing.assert_allclose(model.predict(photo)[0].xyxy, before.xyxy, atol=0.01)
    with torch.no_grad():
        for output in model.spec.graph.outputs:
            model.native.get_parameter(f"{output - 1}.bias").sub_(100)
    [path] = model.export(tmp_path / "blind.safetensors")
    assert [len(each.predict(photo)[0]) for each in (model, yolosdk.load(path))] == [0, 0]
    assert len(before)


def test_the_demo_trains_a_detector_that_works(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = cli("demo", "--json", "--epochs", 8)
    assert (outcome.code, outcome.json["images"], outcome.json["protocol"]) == (0, 100, "voc")
    assert outcome.json["map50"] > 0.8
    assert (tmp_path / "runs/demo/detections.jpg").exists()
    [suggestion] = [line.split()[1:] for line in outcome.err.splitlines() if line.startswith("  yolosdk ")]
    assert cli(*suggestion).code == 0


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="lod"):
        yolosdk.lod  # noqa: B018
