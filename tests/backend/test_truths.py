"""What users get wrong when they call the three functions."""

import gc
import pickle

import numpy as np
import pytest

import yolosdk
from yolosdk.backend import host_buffer
from yolosdk.errors import SpecError, TruthError, YoloSdkWarning
from yolosdk.spec import DetectionSpec

SPEC, SIZE = DetectionSpec.preset("yolov3-tiny", num_classes=2), (64, 96)
HEADS = [np.zeros((1, *shape), np.float32) for shape in SPEC.head_shapes(SIZE)]
BOX = [10, 20, 50, 60]
backend = yolosdk.get_backend("numpy")


@pytest.mark.parametrize(
    ("boxes", "classes", "message"),
    [
        ([[BOX]], [[0, 1]], "image 0: 1 boxes but 2 classes"),
        ([[BOX], [BOX]], [[0]], r"\[2, 1\] images"),
        ([BOX], [[0]], r"one \[N, 4\] array for each image"),
        ([[[*BOX, 1]]], [[0]], r"shape \(1, 5\)"),
        ([[BOX, [1, 2, np.nan, 4]]], [[0, 0]], r"image 0, box 1: \(1, 2, nan, 4\) is not a box"),
        ([[BOX]], [["cat"]], "classes must be an array of numbers"),
        (np.array([BOX]), np.array([0]), r"give \[B, M, 4\]"),
        (np.array([[BOX]]), np.array([[0, 1]]), r"classes: expected the shape \(1, 1\)"),
        ([], [], "1 at least"),
    ],
)
def test_bad_truths_are_named(boxes, classes, message):
    with pytest.raises(TruthError, match=message):
        backend.truths(boxes, classes)


def test_b3_repairs_are_counted_and_strict_refuses_them():
    boxes = np.array([[50, 20, 10, 60], [10, 20, 10, 60]], np.float32)
    with pytest.warns(YoloSdkWarning):
        truths = backend.truths([boxes], [[0, 1]])
    assert truths.repairs == {"has swapped corners: sorted": 1, "has no area: dropped": 1}
    assert (truths.boxes[0, 0].tolist(), truths.valid[0].tolist(), boxes[0, 0]) == (BOX, [True, False], 50)
    with pytest.raises(TruthError, match=r"box 0.*swapped"):
        backend.truths([boxes], [[0, 1]], strict=True)
    with pytest.raises(TruthError, match="reaches past the input"):
        backend.region_loss(SPEC, HEADS, backend.truths([[[-1, 4, 20, 20]]], [[0]], strict=True))


def test_heads_truths_and_targets_must_fit_each_other():
    truths = backend.truths([[BOX]], [[0]])
    with pytest.raises(SpecError, match=r"head 0 \(stride 32\): expected the shape \(1, 21, 3, 2\)"):
        backend.region_loss(SPEC, HEADS, truths, input_size=SIZE[::-1])
    with pytest.raises(SpecError, match="2 heads, but 1 tensors"):
        backend.region_loss(SPEC, HEADS[:1], truths)
    with pytest.raises(SpecError, match="2 heads, but 0 tensors"):
        backend.region_loss(SPEC, [], truths)
    with pytest.raises(TruthError, match="for 2 images, but the heads are for 1"):
        backend.region_loss(SPEC, HEADS, backend.truths([[BOX]] * 2, [[0]] * 2))
    with pytest.raises(TruthError, match=r"backend\.truths"):
        backend.region_loss(SPEC, HEADS, [[BOX]])
    with pytest.raises(SpecError, match=r"built for an input of \(64, 64\)"):
        backend.region_loss(SPEC, HEADS, backend.build_targets(SPEC, truths, input_size=64))


def test_a_spec_that_assigns_by_the_predictions_asks_for_them():
    spec = SPEC.with_heads(assignment=SPEC.heads[0].assignment.replace(match_on="predictions"))
    with pytest.raises(SpecError, match="pass heads="):
        backend.build_targets(spec, backend.truths([[BOX]], [[0]]), input_size=SIZE)


def test_b5_the_class_range_is_still_checked_after_a_trip_between_processes():
    truths = pickle.loads(pickle.dumps(backend.truths([[BOX]], [[2]])))
    with pytest.raises(TruthError, match=r"0\.\.1"):
        backend.region_loss(SPEC, HEADS, truths)


def test_a_host_buffer_is_reused_only_after_its_last_view_has_gone():
    size = (1 << 20) + 192
    view = host_buffer(size).view(np.float32)[3:]
    address = view.ctypes.data - 12
    gc.collect()
    other = host_buffer(size)
    assert other.ctypes.data != address
    del view
    assert host_buffer(size).ctypes.data == address
