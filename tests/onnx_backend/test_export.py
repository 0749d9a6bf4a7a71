import json

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.support import debian_darknet, shared
from yolosdk import YoloSdkWarning, get_backend
from yolosdk.data import read_image
from yolosdk.errors import ConfigError, SpecError, WeightsError
from yolosdk.formats import StoredModel, initial_weights, read_model, write_model
from yolosdk.formats.onnx import run_layers
from yolosdk.inference import DetectOptions, Detector
from yolosdk.inference.preprocess import place, preprocess
from yolosdk.spec import ModelSpec

TRAINED = [
    "yolov3-tiny/yolov3-tiny", "yolo-fastest/yolo-fastest-1.1", "yolo-fastest/yolo-fastest-1.1-xl",
    "yolo-fastest/yolo-fastest-voc", "yoloface/yoloface-500k-v2", "yolo-lite/coco-trial6",
    "yolo-lite/tiny-yolov2-trial3-noBatch",
]  # fmt: skip


def trained(name):
    return read_model(shared(f"data/models/{name}.cfg"))


def with_random_weights(spec):
    """Kernels are damped, so that a deep network's values stay near 1."""
    random, weights = np.random.default_rng(0), initial_weights(spec.graph)
    for name, values in weights.items():
        if name.endswith("weight"):
            values *= 0.8
        else:
            values += random.uniform(-0.2, 0.2, values.shape)
    return StoredModel(spec, weights)


def small(name="yolov3-tiny"):
    return with_random_weights(ModelSpec.preset(name, num_classes=3, width=0.125).resized(64))


def session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def exported(stored, folder, **options):
    [path] = write_model(stored, folder / "model.onnx", **options)
    onnx.checker.check_model(path, full_check=True)
    return path


def run(session, images):
    return session.run(None, {"images": np.ascontiguousarray(images.transpose(0, 3, 1, 2))})


def noise(batch, height, width, channels=3):
    return np.random.default_rng(batch).random((batch, height, width, channels), np.float32)


def torch_heads(stored, images):
    return get_backend("torch").build_network(stored.spec.graph, stored.weights).run(images)


def assert_close(found, expected, share):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=share * np.abs(theirs).max())


@pytest.mark.parametrize("name", [*TRAINED, "yolov2", "yolov4", "yolov7-tiny"])
def test_x7_an_export_agrees_with_torch_at_two_batches_and_two_sizes(name, tmp_path):
    if name in TRAINED:
        stored = trained(name)
    else:
        stored = with_random_weights(read_model(name if name == "yolov2" else shared(f"data/cfg/{name}.cfg")).spec)
    path = exported(stored, tmp_path, outputs="raw")
    ours, network = session(path), get_backend("torch").build_network(stored.spec.graph, stored.weights)
    path.unlink()
    for images in (noise(1, 64, 64), noise(3, 64, 128)):
        assert_close(run(ours, images), network.run(images), 1e-4)


@pytest.mark.parametrize("options", [{}, {"dynamic": False, "batch": 2}, {"opset": 13}, {"opset": 23}])
@pytest.mark.parametrize("name", ["yolov2", "yolov4-tiny", "new_coords"])
def test_decoded_outputs_are_those_of_decode(name, options, tmp_path):
    stored = small("yolov3-tiny" if name == "new_coords" else name)
    if name == "new_coords":
        detection = stored.spec.detection.with_heads(coding={"scale_x_y": 2, "new_coords": True})
        stored = StoredModel(stored.spec.replace(detection=detection), stored.weights)
    images = noise(2, 64, 64) if "dynamic" in options else noise(3, 96, 32)
    expected = get_backend("numpy").decode(stored.spec.detection, torch_heads(stored, images))
    found = run(session(exported(stored, tmp_path, **options)), images)
    assert_close(found, [expected.boxes, expected.objectness[:, :, None] * expected.classes], 1e-4)


@pytest.mark.parametrize("options", [{}, {"agnostic": True}, {"conf": 0.01, "iou": 0.3, "max_detections": 20}])
@pytest.mark.parametrize("name", TRAINED[:2], ids=["plain", "distance"])
def test_x9_an_export_with_nms_finds_what_the_detector_finds(name, options, tmp_path):
    stored, size = trained(name), (256, 320)
    dog = read_image(debian_darknet("data/dog.jpg"))
    photos, placement = [dog, np.full_like(dog, 128), dog[:, ::-1]], place(dog.shape[:2], size, "stretch")
    ours = session(exported(stored, tmp_path, outputs="nms", **options))
    images = preprocess(photos, [placement] * 3, stored.spec.preprocessing)
    expected = Detector.build(stored, get_backend("onnx")).detect(photos, DetectOptions(imgsz=size, **options))
    assert len(expected[0]) > 1
    for rows, count, found in zip(*run(ours, images), expected, strict=True):
        assert rows[:count, 5].tolist() == found.class_id.tolist()
        np.testing.assert_allclose(rows[:count, 4], found.confidence, atol=1e-4)
        np.testing.assert_allclose(placement.to_image(rows[:count, :4]).clip(0, [768, 576] * 2), found.xyxy, atol=0.02)
        assert (rows[count:] == [0, 0, 0, 0, 0, -1]).all()
    assert run(ours, images[1:2])[1].tolist() == [len(expected[1])]


def test_n2_half_halves_the_file_and_decodes_in_float32(tmp_path):
    stored, images = trained(TRAINED[5]), noise(1, 64, 64)
    full, half = exported(stored, tmp_path / "full"), exported(stored, tmp_path / "half", half=True)
    assert half.stat().st_size < 0.52 * full.stat().st_size
    found = run(session(half), images)
    assert [output.dtype for output in found] == [np.float32] * 2
    assert_close(found, run(session(full), images), 1e-2)


def test_weights_too_large_for_half_are_refused(tmp_path):
    stored = small()
    stored.weights["0.weight"][0] = 1e6
    with pytest.raises(WeightsError, match=r"0\.weight .* too large for float16"):
        exported(stored, tmp_path, half=True)


def test_the_raw_export_runs_in_opencv(tmp_path):
    import cv2

    # OpenCV 4 cannot follow lengths that are tensors, as they are in a reorg and in a dynamic export.
    recent = not cv2.__version__.startswith("4.")
    for stored in [trained(TRAINED[1]), small(), small("yolov4"), *([small("yolov2")] if recent else [])]:
        images = noise(1, *stored.spec.input_size)
        for dynamic in {False, recent}:
            net = cv2.dnn.readNetFromONNX(str(exported(stored, tmp_path, outputs="raw", dynamic=dynamic)))
            net.setInput(np.ascontiguousarray(images.transpose(0, 3, 1, 2)))
            expected = torch_heads(stored, images)
            assert_close(net.forward([f"head{index}" for index in range(len(expected))]), expected, 1e-4)


def test_x6_c9_the_metadata_says_how_to_feed_it(tmp_path):
    spec = small().spec.replace(names=("猫", "dog", '"'), preprocessing={"fit": "letterbox"})
    spec = spec.replace(graph=spec.graph.replace(input_shape=(1, 64, 96)))
    ours = session(exported(with_random_weights(spec), tmp_path, dynamic=False))
    metadata = ours.get_modelmeta().custom_metadata_map
    assert ours.get_inputs()[0].shape == [1, 1, 64, 96]
    assert json.loads(metadata["names"]) == ["猫", "dog", '"']
    stated = json.loads(metadata["preprocessing"])
    assert [stated[key] for key in ("fit", "color", "scale", "size")] == ["letterbox", "grey", 1 / 255, [64, 96]]


@pytest.mark.parametrize("options", [{"outputs": "raw"}, {"outputs": "nms", "dynamic": False}, {"half": True}])
def test_an_export_loads_back(options, tmp_path):
    stored, images = small("yolov2"), noise(1, 96, 64)
    again = read_model(exported(stored, tmp_path, **options))
    assert again.spec.replace(graph=stored.spec.graph) == stored.spec
    assert_close(torch_heads(again, images), torch_heads(stored, images), 1e-2 if "half" in options else 1e-5)


def test_the_layers_of_a_file_can_be_observed(tmp_path):
    stored, images = small(), noise(3, 64, 64)
    path = exported(stored, tmp_path, outputs="nms", dynamic=False, batch=2)
    layers = run_layers(path, images)
    assert list(layers) == list(range(len(stored.spec.graph.layers)))
    network = get_backend("torch").build_network(stored.spec.graph, stored.weights)
    assert_close(layers.values(), network.run(images, list(layers)), 1e-4)
    with pytest.raises(SpecError, match="64x64 alone"):
        run_layers(path, noise(1, 32, 32))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"outputs": "boxes"}, "'raw'"), ({"opset": 9}, "13"), ({"batch": 0}, "batch"), ({"halve": True}, "mean 'half'")],
)
def test_bad_options_are_named_and_nothing_is_written(options, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        exported(small(), tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_a_threshold_without_nms_is_reported(tmp_path):
    with pytest.warns(YoloSdkWarning, match="conf is not used"):
        exported(small(), tmp_path, conf=0.5)


def test_files_that_are_not_ours_are_refused(tmp_path):
    path = exported(small(), tmp_path)
    model, whole = onnx.load(path), path.read_bytes()
    del model.metadata_props[:]
    for content, message in [(model.SerializeToString(), "no yolosdk model"), (whole[:9999], "cut short")]:
        path.write_bytes(content)
        with pytest.raises(WeightsError, match=message):
            read_model(path)


def test_a_damaged_file_gives_a_model_or_a_named_error(tmp_path, capped):
    path, random = exported(small(), tmp_path), np.random.default_rng(0)
    whole, refused = np.frombuffer(path.read_bytes(), np.uint8), 0
    for _ in range(150):
        damaged = whole.copy()
        damaged[random.integers(-9000, 6000, 2)] = random.integers(0, 256, 2)
        path.write_bytes(damaged.tobytes())
        try:
            read_model(path)
        except WeightsError:
            refused += 1
    assert refused > 30
