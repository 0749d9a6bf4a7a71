import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from yolosdk import YoloSdkWarning
from yolosdk.inference import suppress
from yolosdk.inference.nms import MAX_CANDIDATES

CAR_AND_TRUCK = np.array([[10, 10, 110, 110], [12, 10, 112, 110]])


def one_by_one(boxes, scores, classes, limit, exponent, size):
    boxes, kept = (boxes / np.tile(size[::-1], 2)).tolist(), []

    def beats(a, b):
        shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
        iou = shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)
        gap = sum((a[i] + a[i + 2] - b[i] - b[i + 2]) ** 2 / 4 for i in (0, 1))
        diagonal = sum((max(a[i + 2], b[i + 2]) - min(a[i], b[i])) ** 2 for i in (0, 1))
        return iou - ((gap / diagonal) ** exponent if exponent else 0) > limit

    for index in sorted(range(len(boxes)), key=lambda index: -scores[index]):
        if not any(classes[other] == classes[index] and beats(boxes[other], boxes[index]) for other in kept):
            kept.append(index)
    return kept


def scene(seed, count, classes, spread=100):
    random = np.random.default_rng(seed)
    corners = random.uniform(0, spread, (count, 2))
    boxes = np.hstack([corners, corners + random.uniform(10, 60, (count, 2))]).astype(np.float32)
    return boxes, random.integers(1, 50, count) / 50, random.integers(0, classes, count)


@given(
    seed=st.integers(0, 1000),
    count=st.sampled_from([0, 1, 2, 40, 128, 129, 500]),
    classes=st.sampled_from([1, 3, 50]),
    exponent=st.sampled_from([None, 0.6]),
    most=st.sampled_from([None, 1, 30]),
)
def test_it_equals_greedy_suppression_one_box_at_a_time(seed, count, classes, exponent, most):
    boxes, scores, ids = scene(seed, count, classes)
    kept = suppress(boxes, scores, ids, iou=0.4, distance_exponent=exponent, image_size=(120, 300), max_detections=most)
    assert kept.tolist() == one_by_one(boxes, scores, ids, 0.4, exponent, (120, 300))[:most]


def test_more_kept_boxes_than_one_table_holds():
    boxes, scores, ids = scene(0, 1000, 1, spread=600)
    kept = suppress(boxes, scores, ids, iou=0.3)
    assert len(kept) > 600
    assert kept.tolist() == one_by_one(boxes, scores, ids, 0.3, None, (1, 1))


def test_a_suppressed_box_suppresses_nothing():
    left = np.arange(300.0)[:, None] * 3
    chain = left * [1, 0, 1, 0] + [0, 0, 10, 10]
    assert suppress(chain, -left[:, 0]).tolist() == list(range(0, 300, 2))


def test_an_overlap_equal_to_the_limit_is_kept():
    assert suppress([[0, 0, 10, 10], [0, 0, 10, 5]], [0.9, 0.8], iou=0.5).tolist() == [0, 1]


def test_x9_classes_suppress_one_another_only_on_request():
    assert suppress(CAR_AND_TRUCK, [0.9, 0.8], [2, 7]).tolist() == [0, 1]
    assert suppress(CAR_AND_TRUCK, [0.9, 0.8], [2, 7], agnostic=True).tolist() == [0]


def test_n2_half_precision_areas_do_not_overflow():
    assert suppress(np.float16([[0, 0, 300, 300]] * 2), np.float16([0.5, 0.9])).tolist() == [1]


def test_n4_boxes_that_are_not_finite_are_dropped_and_counted():
    boxes = [[0, 0, np.nan, 9], [0, 0, np.inf, 9], [0, 0, 9, 9], [5, 5, 5, 5], [5, 5, 5, 5], *CAR_AND_TRUCK]
    with pytest.warns(YoloSdkWarning, match="dropped 3 boxes"):
        assert suppress(boxes, [1, 1, np.nan, 0.5, 0.5, 0.9, 0.8]).tolist() == [5, 3, 4]


def test_n4_a_flood_of_boxes_takes_bounded_memory_and_is_reported():
    boxes, scores, ids = scene(0, 400_000, 80, spread=400)
    tracemalloc.start()
    with pytest.warns(YoloSdkWarning, match="only the best"):
        kept = suppress(boxes, scores, ids)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 < len(kept) <= MAX_CANDIDATES
    assert peak < 2 * boxes.nbytes


def test_only_the_best_candidates_go_in():
    apart = np.arange(5)[:, None] * 20 + [0, 0, 10, 10]
    assert suppress(apart, [0.5, 0.9, 0.5, 0.5, 0.1], max_candidates=3).tolist() == [1, 0, 2]
