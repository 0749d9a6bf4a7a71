"""The detector around a stand-in network, whose heads the tests choose."""

import math

import numpy as np
import pytest

from yolosdk import YoloSdkWarning, get_backend
from yolosdk.backend import Network
from yolosdk.errors import ConfigError, ImageError, SpecError
from yolosdk.inference import Detections, DetectOptions, Detector
from yolosdk.spec import BoxCoding, ModelSpec, Suppression

NAMES = ("car", "truck", "7")
IMAGE = np.zeros((64, 64, 3), np.uint8)


class Scripted(Network):
    def __init__(self, spec, fill):
        self.graph, self._spec, self._fill, self.batches = spec.graph, spec, fill, []

    def run(self, images, layers=None):
        self.batches.append(images)
        shapes = self._spec.detection.head_shapes(images.shape[1:3])
        heads = [np.full(shape, -20, np.float32) for shape in shapes]
        self._fill(heads)
        return [np.stack([head] * len(images)) for head in heads]

    weights = assign = None


def small(name="yolov3-tiny", **changes):
    return ModelSpec.preset(name, num_classes=3, width=0.125).resized(64).replace(names=NAMES, **changes)


def logit(p):
    return math.log(p / (1 - p))


def with_slot(values, spec=None):
    """Give a detector whose only live slot is the first head's first anchor, at row 0 and column 1."""
    spec = spec or small()

    def fill(heads):
        heads[0][: len(values), 0, 1] = values

    return Detector(spec, Scripted(spec, fill))


def test_x8_a_weak_slot_is_found_under_a_low_threshold():
    detector = with_slot([0, 0, -2, -2, logit(0.3), logit(0.5)])
    [found] = detector.detect([IMAGE], DetectOptions(conf=0.1))
    half = np.array(detector.spec.detection.heads[0].anchors.own_px[0]) * math.exp(-2) / 2
    np.testing.assert_allclose(found.xyxy, [np.r_[-half, half] + (48, 16, 48, 16)], atol=1e-4)
    assert found.confidence.tolist() == pytest.approx([0.15])
    assert not detector.detect([IMAGE], DetectOptions(conf=0.16))[0]


def test_x8_a_region_slot_below_the_cfgs_thresh_is_found():
    detector = with_slot([0, 0, 0, 0, logit(0.8), 1, 1], small("yolov2-tiny"))
    assert detector.detect([IMAGE])[0].confidence.tolist() == pytest.approx([0.4, 0.4])


def test_x9_one_box_keeps_several_classes_unless_agnostic():
    detector = with_slot([0, 0, -2, -2, 20, logit(0.8), logit(0.9)])
    assert detector.detect([IMAGE])[0].class_name == ["truck", "car"]
    assert detector.detect([IMAGE], DetectOptions(agnostic=True))[0].class_name == ["truck"]
    assert detector.detect([IMAGE], DetectOptions(max_detections=1))[0].class_name == ["truck"]


@pytest.mark.parametrize(("classes", "kept"), [(["Car"], [0]), ([1, "0"], [0, 1]), ("7", [2]), (1, [1]), ([], [])])
def test_classes_are_chosen_by_name_or_number(classes, kept):
    [found] = with_slot([0, 0, -2, -2, 20, 3, 2, 1]).detect([IMAGE], DetectOptions(classes=classes))
    assert found.class_id.tolist() == kept


def test_boxes_are_clipped_after_suppression():
    """Clipped first, both would be the whole image, and one would go."""
    spec = small()

    def fill(heads):
        heads[0][:6, 0, 0], heads[0][:6, 0, 1] = [0, 0, 1, 1, 9, 9], [0, 0, 3, 3, 9, 8]

    [found] = Detector(spec, Scripted(spec, fill)).detect([IMAGE])
    assert found.xyxy.tolist() == [[0, 0, 64, 64]] * 2


@pytest.mark.parametrize("conf", [0, 0.005, 0.25, 0.995, 1])
@pytest.mark.parametrize("kind", ["yolo", "region", "new_coords"])
def test_thresholds_on_logits_lose_nothing_that_full_decoding_finds(kind, conf):
    spec = small("yolov2-tiny" if kind == "region" else "yolov3-tiny", suppression=Suppression(iou=1))
    if kind == "new_coords":
        spec = spec.replace(detection=spec.detection.with_heads(coding=BoxCoding(scale_x_y=2, new_coords=True)))

    def fill(heads):
        for head in heads:
            head[:] = np.random.default_rng(0).normal(0, 5, head.shape)
            head[:] = 1 / (1 + np.exp(-head)) if kind == "new_coords" else head

    network = Scripted(spec, fill)
    [found] = Detector(spec, network).detect([IMAGE], DetectOptions(conf=conf))
    decoded = get_backend("numpy").decode(spec.detection, network.run(IMAGE[None]))
    scores = (decoded.objectness[:, :, None] * decoded.classes)[0]
    slots, classes = np.nonzero(scores > conf)
    expected = np.column_stack([classes, scores[slots, classes], decoded.boxes[0, slots].clip(0, 64)])
    rows = np.column_stack([found.class_id, found.confidence, found.xyxy])
    np.testing.assert_allclose(np.sort(rows, 0), np.sort(expected, 0), rtol=1e-5, atol=1e-4)


def test_n4_an_untrained_network_at_a_low_threshold():
    spec = ModelSpec.preset("yolov3-tiny", width=0.125)

    def fill(heads):
        for head in heads:
            head[:] = np.random.default_rng(0).normal(0, 0.1, head.shape)

    detector = Detector(spec, Scripted(spec, fill))
    with pytest.warns(YoloSdkWarning, match="only the best"):
        [everything] = detector.detect([IMAGE], DetectOptions(conf=0.001))
    [best] = detector.detect([IMAGE], DetectOptions(conf=0.001, max_detections=100))
    np.testing.assert_array_equal(best.xyxy, everything.xyxy[:100])


@pytest.mark.parametrize("field", [0, 2, 4, 5])
def test_n4_a_nan_in_a_head_is_reported(field):
    values = [0, 0, 0, 0, 9, 9.0]
    values[field] = math.nan
    with pytest.warns(YoloSdkWarning, match="dropped 1 boxes"):
        assert not with_slot(values).detect([IMAGE])[0]


def test_rectangular_inputs_are_batched_by_shape_and_come_back_in_order():
    detector = with_slot([0, 0, -2, -2, 9, 9])
    sizes = [(50, 100), (100, 50), (60, 120)]
    found = detector.detect([np.zeros((*size, 3), np.uint8) for size in sizes], DetectOptions(rect=True, imgsz=128))
    assert [batch.shape for batch in detector.network.batches] == [(2, 64, 128, 3), (1, 128, 64, 3)]
    assert [(each.height, each.width) for each in found] == sizes
    np.testing.assert_allclose(found[0].xyxy * 1.2, found[2].xyxy, rtol=1e-5)


def test_c9_a_grey_model_gets_one_channel():
    spec = small()
    detector = with_slot([0], spec.replace(graph=spec.graph.replace(input_shape=(1, 64, 64))))
    detector.detect([np.full((8, 8, 3), (255, 0, 0), np.uint8), np.full((8, 8), 76, np.uint8)])
    np.testing.assert_allclose(detector.network.batches[0], np.full((2, 64, 64, 1), 76 / 255), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"conf": 25}, ConfigError, "from 0 to 1"),
        ({"iou": math.nan}, ConfigError, "from 0 to 1"),
        ({"max_detections": 0}, ConfigError, "above 0"),
        ({"classes": ["truk"]}, ConfigError, "did you mean 'truck'"),
        ({"classes": [-1]}, ConfigError, "use 0 to 2"),
        ({"imgsz": 600}, SpecError, "576 or 608"),
    ],
)
def test_bad_options_are_named(options, error, message):
    with pytest.raises(error, match=message):
        with_slot([0]).detect([IMAGE], DetectOptions(**options))


def test_float_pixels_are_refused():
    with pytest.raises(ImageError, match="uint8"):
        with_slot([0]).detect([IMAGE / 255])


def test_detections_are_indexed_drawn_and_written():
    boxes = np.float32([[1, 2, 30, 40], [5, 6, 7, 8]])
    found = Detections(boxes, np.float32([0.9, 0.3]), np.array([1, 0]), NAMES, "a.jpg", 64, 64, image=lambda: IMAGE)
    row = {"xyxy": [1, 2, 30, 40], "confidence": 0.9, "class_id": 1, "class_name": "truck"}
    assert found[found.confidence > 0.5].to_json() == {
        "source": "a.jpg",
        "width": 64,
        "height": 64,
        "detections": [row],
    }
    assert [each.class_name for each in found] == [["truck"], ["car"]]
    assert np.asarray(found[:1].plot()).any()
    assert not IMAGE.any()
