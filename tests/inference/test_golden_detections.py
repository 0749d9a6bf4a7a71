"""Trained models give what AlexeyAB's Darknet recorded, and under the dialect `opencv` what OpenCV 4 computes."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support import debian_darknet, need, shared
from yolosdk import get_backend
from yolosdk.data import read_image
from yolosdk.formats import read_model
from yolosdk.inference import Detector

MODELS = [
    "yolov3-tiny/yolov3-tiny", "yolo-fastest/yolo-fastest-1.1", "yolo-fastest/yolo-fastest-1.1-xl",
    "yolo-fastest/yolo-fastest-voc", "yoloface/yoloface-500k-v2", "yolo-lite/coco-trial6",
    "yolo-lite/tiny-yolov2-trial3-noBatch",
]  # fmt: skip


def recorded():
    return json.loads(shared("golden/detections.json").read_text())


def photo(name):
    return read_image(shared(f"data/datasets/voc100/JPEGImages/{name}"))


def detector(model, backend, dialect=None):
    return Detector.build(read_model(shared(f"data/models/{model}.cfg"), dialect=dialect), get_backend(backend))


def assert_same(found, rows, *, score, pixels):
    rows = np.array(sorted(rows, key=lambda row: -row[4])).reshape(-1, 6)
    assert found.class_id.tolist() == rows[:, 5].tolist()
    np.testing.assert_allclose(found.confidence, rows[:, 4], rtol=0, atol=score)
    np.testing.assert_allclose(found.xyxy, rows[:, :4].clip(0, [found.width, found.height] * 2), rtol=0, atol=pixels)


def test_every_recorded_model_is_checked():
    assert sorted(recorded()) == sorted(MODELS)


@pytest.mark.parametrize("backend", ["onnx", "torch"])
@pytest.mark.parametrize("model", MODELS)
def test_the_default_gives_darknets_detections(model, backend):
    expected = recorded()[model]
    results = detector(model, backend).detect([photo(name) for name in expected])
    for found, rows in zip(results, expected.values(), strict=True):
        assert_same(found, rows, score=0.005, pixels=0.5)


@pytest.mark.parametrize("backend", ["onnx", "torch"])
def test_the_dog_the_bicycle_and_the_car(backend):
    [found] = detector(MODELS[0], backend).detect([read_image(debian_darknet("data/dog.jpg"))])
    assert {"dog", "bicycle", "car"} <= set(found.class_name)


@pytest.mark.parametrize(("model", "backend"), [(MODELS[0], "onnx"), (MODELS[1], "onnx"), (MODELS[1], "torch")])
def test_the_dialect_opencv_gives_opencvs_detections(model, backend):
    import cv2

    from benchmarks.inference import OpenCvDetector

    need(hasattr(cv2.dnn, "readNetFromDarknet"), "needs OpenCV 4")
    ours = detector(model, backend, "opencv")
    theirs = OpenCvDetector(shared(f"data/models/{model}.cfg"), ours.spec.input_size)
    for name in recorded()[model]:
        rows = theirs.detect(shared(f"data/datasets/voc100/JPEGImages/{name}"))
        assert_same(ours.detect([photo(name)])[0], rows, score=1e-4, pixels=0.01)


@pytest.mark.parametrize("backend", ["onnx", "torch"])
def test_threads_share_one_detector(backend):
    ours, expected = detector(MODELS[1], backend), recorded()[MODELS[1]]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda name: ours.detect([photo(name)])[0], [*expected] * 2))
    for found, rows in zip(results, [*expected.values()] * 2, strict=True):
        assert_same(found, rows, score=0.005, pixels=0.5)
