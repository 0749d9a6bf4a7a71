import shutil

import numpy as np
import onnx
import onnxruntime
import pytest

import yolosdk
from tests.support import debian_darknet, shared
from yolosdk.data import read_image
from yolosdk.errors import ConfigError, DataError
from yolosdk.evaluation.int8 import quantize_and_score
from yolosdk.formats import StoredModel, initial_weights, read_model, write_model
from yolosdk.inference import Detector
from yolosdk.inference.preprocess import place, preprocess
from yolosdk.spec import ModelSpec

NOISE = list(np.random.default_rng(0).integers(0, 256, (4, 64, 64, 3), np.uint8))


@pytest.fixture(scope="module")
def tiny():
    return yolosdk.load(shared("data/models/yolov3-tiny/yolov3-tiny.cfg"), backend="onnx")


@pytest.fixture(scope="module")
def int8_file(tiny, tmp_path_factory):
    photos = sorted(shared("data/datasets/tiny-coco").rglob("*.jpg"))[:6]
    return tiny.export(tmp_path_factory.mktemp("int8") / "tiny.onnx", int8=photos, outputs="nms")[0]


def untrained(name="yolov3-tiny"):
    spec = ModelSpec.preset(name, num_classes=3, width=0.125).resized(64)
    return StoredModel(spec, initial_weights(spec.graph))


def test_x10_scores_survive_beside_pixel_coordinates(tiny, int8_file):
    onnx.checker.check_model(int8_file, full_check=True)
    dog = read_image(debian_darknet("data/dog.jpg"))
    placement, [expected] = place(dog.shape[:2], (416, 416), "stretch"), tiny.predict(dog, conf=0.5)
    images = preprocess([dog], [placement], tiny.spec.preprocessing).transpose(0, 3, 1, 2).copy()
    [rows], _ = onnxruntime.InferenceSession(int8_file).run(None, {"images": images})
    assert len(expected) >= 2
    for box, score, class_id in zip(expected.xyxy, expected.confidence, expected.class_id, strict=True):
        near = np.abs(placement.to_image(rows[:, :4]) - box).max(1) < 15
        assert (near & (rows[:, 5] == class_id) & (np.abs(rows[:, 4] - score) < 0.1)).any()


def test_a_loaded_file_runs_as_the_file_does(int8_file):
    assert int8_file.stat().st_size < 10e6
    model = yolosdk.load(int8_file, backend="onnx")
    square = read_image(debian_darknet("data/dog.jpg"))[100:516, 100:516]
    images = preprocess([square], [place((416, 416), (416, 416), "stretch")], model.spec.preprocessing)
    [rows], [count] = onnxruntime.InferenceSession(int8_file).run(None, {"images": images.transpose(0, 3, 1, 2).copy()})
    assert count > 0
    np.testing.assert_allclose(model.predict(square)[0].confidence, rows[:count, 4], atol=1e-5)


def test_the_runtime_uses_its_int8_kernels(int8_file, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "fused.onnx"), 3
    onnxruntime.InferenceSession(int8_file, options)
    assert [node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node].count("QLinearConv") == 10


@pytest.mark.parametrize("name", ["yolov2", "yolov3", "yolov4-tiny", "yolo3_mobilenet1.0"])
def test_other_architectures_stay_close_and_load_back(name, tmp_path):
    stored, backend = untrained(name), yolosdk.get_backend("onnx")
    quantized, _ = quantize_and_score(stored, NOISE, "any.onnx")
    again = read_model(write_model(quantized, tmp_path / "model.onnx")[0])
    images = preprocess(NOISE[:1], [place((64, 64), (64, 64), "stretch")], stored.spec.preprocessing)
    exact, rounded, loaded = (Detector.build(each, backend).network.run(images) for each in (stored, quantized, again))
    for heads in zip(exact, rounded, loaded, strict=True):
        assert 0 < np.std(heads[1] - heads[0]) < 0.15 * np.std(heads[0])
        assert np.std(heads[2] - heads[1]) < 0.1 * np.std(heads[1] - heads[0])


def test_another_backend_says_that_it_runs_float32():
    quantized, _ = quantize_and_score(untrained(), NOISE, "any.onnx")
    with pytest.warns(yolosdk.YoloSdkWarning, match="in float32"):
        Detector.build(quantized, yolosdk.get_backend("torch"))


@pytest.mark.filterwarnings("ignore::yolosdk.YoloSdkWarning")
def test_the_loss_is_reported_where_there_are_labels(cli, tmp_path):
    for folder, pattern in (("JPEGImages", "*.jpg"), ("Annotations", "*.xml")):
        (tmp_path / folder).mkdir()
        for path in sorted(shared(f"data/datasets/voc100/{folder}").glob(pattern))[:4]:
            shutil.copy(path, tmp_path / folder)
    cfg = shared("data/models/yolo-lite/tiny-yolov2-trial3-noBatch.cfg")
    outcome = cli("export", cfg, tmp_path / "a.onnx", "--int8", tmp_path)
    assert outcome.code == 0
    assert "AP50 on 4 images" in outcome.err
    shutil.rmtree(tmp_path / "Annotations")
    outcome = cli("export", cfg, tmp_path / "b.onnx", "--int8", tmp_path / "JPEGImages")
    assert outcome.code == 0
    assert "not measured" in outcome.err


def test_bad_requests_are_named(tmp_path):
    model = yolosdk.Model(untrained())
    with pytest.raises(ConfigError, match=r"only \.onnx"):
        model.export(tmp_path / "model.npz", int8=NOISE)
    with pytest.raises(ConfigError, match="not both"):
        model.export(tmp_path / "model.onnx", int8=NOISE, half=True)
    for nothing in ([], tmp_path, tmp_path / "absent"):
        with pytest.raises(DataError):
            model.export(tmp_path / "model.onnx", int8=nothing)
    assert not list(tmp_path.iterdir())
