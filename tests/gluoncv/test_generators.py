"""The drop-ins on each backend's tensors. test_live.py holds them to GluonCV."""

import math
import pickle

import numpy as np
import pytest

import yolosdk
from tests.support import backends
from yolosdk.errors import SpecError, TruthError, YoloSdkWarning
from yolosdk.gluoncv import YOLOV3DynamicTargetGeneratorSimple, YOLOV3PrefetchTargetGenerator, YOLOV3TargetMerger

ANCHORS = [[116, 90, 156, 198, 373, 326], [30, 61, 62, 45, 59, 119], [10, 13, 16, 30, 33, 23]]
PADDING = [-1] * 4


def arguments(boxes, classes, size=(416, 416), tensor=np.asarray):
    maps = [np.zeros((1, 1, size[0] // stride, size[1] // stride)) for stride in (32, 16, 8)]
    anchors = [tensor(np.float32(own).reshape(1, 1, 3, 2)) for own in ANCHORS]
    truths = [tensor(np.float32(boxes).reshape(1, -1, 4)), tensor(np.float32(classes).reshape(1, -1, 1))]
    return [np.zeros((1, 3, *size)), maps, anchors, [None] * 3, *truths]


def targets(boxes, classes, **options):
    return YOLOV3PrefetchTargetGenerator(2)(*arguments(boxes, classes, **options))


def rows_of(found):
    return np.flatnonzero(found[0]).tolist()


@pytest.mark.parametrize("name", backends("numpy", "torch", "tf", "mxnet"))
def test_b9_the_backend_follows_the_arguments(name):
    backend = yolosdk.get_backend(name, device="cpu:1" if name == "mxnet" else "cpu")
    given = arguments([PADDING, [440, 55, 560, 145]], [-1, 1], (352, 608), backend.ops.asarray)
    generator = pickle.loads(pickle.dumps(YOLOV3PrefetchTargetGenerator(num_class=2, prefix="")))
    prefetched = generator(*given, backend.ops.asarray(np.float32([[[-1], [0.25]]])))
    row, count = (3 * 19 + 15) * 3, 11 * 19 * 21 * 3
    predicted = np.tile(np.float32([0, 0, 9, 9]), (1, count, 1))
    predicted[0, [5, row]] = [440, 55, 560, 150]
    predicted = backend.ops.asarray(predicted)
    merged = YOLOV3TargetMerger(2, 0.7)(predicted, given[4], *prefetched)
    dynamic = YOLOV3DynamicTargetGeneratorSimple(2, 0.7)(predicted, given[4])
    assert {(type(each), backend.device_of(each)) for each in (*prefetched, *merged, *dynamic)} == {
        (type(predicted), backend.device_of(predicted))
    }

    values = [[0.25], [0.625, 0.125], [math.log(120 / 116), 0], [2 - 120 * 90 / 352 / 608] * 2, [0, 1], [1, 1]]
    empty = [
        np.full((1, count, len(own)), fill, np.float32) for own, fill in zip(values, (0, 0, 0, 0, -1, 0), strict=True)
    ]
    expected = [array.copy() for array in empty]
    for array, own in zip(expected, values, strict=True):
        array[0, row] = own
    ignored, all_ignored = expected[0].copy(), empty[0].copy()
    ignored[0, 5] = all_ignored[0, [5, row]] = -1
    for found, wanted in zip(
        (*prefetched, *merged, *dynamic), (*expected[:5], ignored, *expected[1:], all_ignored, *empty[1:5]), strict=True
    ):
        np.testing.assert_allclose(backend.to_numpy(found), wanted, atol=1e-6)
        assert tuple(found.shape) == wanted.shape


def test_the_generator_runs_in_a_tf_data_map():
    import tensorflow as tf

    boxes, classes = [[-1, 4, 20, 20], PADDING, [100, 100, 150, 200]], [0, -1, 1]
    *fixed, gt_boxes, gt_ids = arguments(boxes, classes, tensor=tf.constant)
    generator = YOLOV3PrefetchTargetGenerator(2)
    [found] = tf.data.Dataset.from_tensors((gt_boxes, gt_ids)).map(lambda *truths: generator(*fixed, *truths))
    for one, other in zip(found, targets([[0, 4, 20, 20], boxes[2]], [0, 1]), strict=True):
        np.testing.assert_allclose(one.numpy(), other, atol=1e-6)


def test_b1_a_centre_on_the_edge_stays_in_the_last_cell():
    found = targets([[358, 371, 474, 461], [411, 409.5, 421, 422.5]], [0, 1])
    assert rows_of(found) == [(13 * 13 - 1) * 3, 10647 - 3]


def test_b2_a_slightly_negative_box_is_clipped_and_trains():
    with pytest.warns(YoloSdkWarning, match="1 of the boxes reaches past the input: clipped"):
        found = targets([[-1, 4, 20, 20], [400, 100, 432, 140]], [0, 1])
    assert len(rows_of(found)) == 2
    for one, other in zip(found, targets([[0, 4, 20, 20], [400, 100, 432, 140]], [0, 1]), strict=True):
        np.testing.assert_array_equal(one, other)


def test_b3_swapped_corners_are_sorted_and_empty_boxes_dropped():
    with pytest.warns(YoloSdkWarning) as repairs:
        found = targets([[50, 20, 10, 60], [10, 20, 10, 60]], [0, 1])
    assert len(repairs) == 2
    np.testing.assert_array_equal(found[2], targets([[10, 20, 50, 60]], [0])[2])


@pytest.mark.parametrize("wrong", [2, -1, 0.5])
def test_b5_a_bad_class_is_refused(wrong):
    with pytest.raises(TruthError, match=r"box 0: .* 0\.\.1"):
        targets([[4, 4, 20, 20]], [wrong])


@pytest.mark.parametrize("name", backends("numpy", "mxnet"))
@pytest.mark.parametrize("count", [0, 2])
def test_b6_an_image_without_boxes(name, count):
    backend = yolosdk.get_backend(name, device="cpu")
    given = arguments([PADDING] * count, [-1] * count, (32, 32), backend.ops.asarray)
    prefetched = YOLOV3PrefetchTargetGenerator(2)(*given)
    merged = YOLOV3TargetMerger(2, 0.7)(backend.ops.asarray(np.zeros((1, 63, 4), np.float32)), given[4], *prefetched)
    assert [np.unique(backend.to_numpy(each)).tolist() for each in merged] == [[0], [0], [0], [0], [-1], [0]]


def test_b8_the_last_box_takes_a_shared_slot():
    found = targets([[4, 4, 20, 20], [5, 5, 22, 22]], [0, 1])
    [row] = rows_of(found)
    assert found[4][0, row].tolist() == [0, 1]


def test_arguments_that_do_not_fit_are_refused_by_name():
    generator, given = YOLOV3PrefetchTargetGenerator(2), arguments([[4, 4, 20, 20]], [0])
    with pytest.raises(SpecError, match="use 288 or 320"):
        generator(np.zeros((1, 3, 300, 300)), *given[1:])
    with pytest.raises(SpecError, match="2 feature maps, 3 sets of anchors"):
        generator(given[0], given[1][:2], *given[2:])
    with pytest.raises(SpecError, match="above 0"):
        generator(*given[:2], [0 * own for own in given[2]], *given[3:])
    with pytest.raises(TruthError, match=r"\[B, M, 4\]"):
        generator(*given[:4], given[4][0], given[5])
    with pytest.raises(TruthError, match="finite"):
        targets([[-np.inf, 4, 20, 20]], [0])
    with pytest.raises(SpecError, match="9 predictions for 10647 targets"):
        YOLOV3TargetMerger(2, 0.7)(np.ones((1, 9, 4)), given[4], *generator(*given))
