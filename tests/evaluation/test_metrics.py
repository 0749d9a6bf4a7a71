import json

import numpy as np
import pytest

from tests.evaluation.cases import FAR, A, B, dataset, image, random_case, scored
from yolosdk.data import ANY_CLASS
from yolosdk.errors import ConfigError, DataError
from yolosdk.evaluation import tables

every_protocol = pytest.mark.parametrize("protocol", ["voc07", "voc", "coco"])


@pytest.mark.parametrize(
    ("protocol", "expected"), [("voc", 5 / 6), ("voc07", (6 + 5 * 2 / 3) / 11), ("coco", (51 + 50 * 2 / 3) / 101)]
)
def test_m1_hit_miss_hit(protocol, expected):
    scores = scored(dataset([image("a", [A, B])]), [(0, 0, 0.9, A), (0, 0, 0.8, FAR), (0, 0, 0.7, B)], protocol)
    assert scores.map50 == pytest.approx(expected)
    report = scores.to_json()
    assert (report["protocol"], report["images"], report["iou_thresholds"][0]) == (protocol, 1, 0.5)
    assert len(report["iou_thresholds"]) == (10 if protocol == "coco" else 1)


@every_protocol
def test_m3_a_detection_on_an_empty_image_is_false(protocol):
    data = dataset([image("a", [A]), image("b")])
    assert scored(data, [(0, 0, 0.8, A), (1, 0, 0.9, A)], protocol).map == pytest.approx(0.5)


@every_protocol
def test_m4_an_image_without_detections_still_counts(protocol):
    data = dataset([image("a", [A]), image("b", [A])])
    assert scored(data, [(0, 0, 0.8, A)], protocol).map == pytest.approx(
        {"voc": 0.5, "voc07": 6 / 11, "coco": 51 / 101}[protocol]
    )
    nothing = scored(data, [], protocol)
    assert (nothing.map, nothing.map50, nothing.best_f1) == (0, 0, None)
    assert nothing.confusion().tolist() == [[0, 0, 2], [0, 0, 0], [0, 0, 0]]


@every_protocol
def test_m5_a_difficult_object_is_neither_hit_miss_nor_false(protocol):
    data = dataset([image("a", [A, B], difficult=[False, True])])
    assert scored(data, [(0, 0, 0.9, B), (0, 0, 0.8, A)], protocol).map == pytest.approx(1)
    assert scored(data, [(0, 0, 0.8, A)], protocol).map == pytest.approx(1)
    # Unlike an ignore region, it does not excuse a small box inside it.
    assert scored(data, [(0, 0, 0.9, [110, 110, 120, 120]), (0, 0, 0.8, A)], protocol).map == pytest.approx(0.5)


@every_protocol
def test_m6_a_class_without_objects_is_undefined_and_the_limit_can_be_raised(protocol):
    boxes = [[x, y, x + 20, y + 20] for x in range(0, 450, 30) for y in range(0, 300, 30)]
    data, rows = dataset([image("a", boxes)]), [*((0, 0, 0.9, box) for box in boxes), (0, 1, 0.95, A)]
    scores = scored(data, rows, protocol, max_detections=300)
    assert scores.map == scores.map50 == pytest.approx(1)
    assert scores.per_class == {"cat": pytest.approx(1), "dog": None}
    assert "-1" not in json.dumps(scores.to_json(), allow_nan=False)
    assert scored(data, rows, protocol).map == pytest.approx(67 / 101 if protocol == "coco" else 1)


@every_protocol
@pytest.mark.parametrize(("applies_to", "expected"), [(0, 1), (ANY_CLASS, 1), (1, 1 / 3)])
def test_d9_detections_inside_an_ignore_region_are_not_false(protocol, applies_to, expected):
    data = dataset([image("a", [A], ignore_boxes=[[0, 0, 400, 400]], ignore_classes=[applies_to])])
    scores = scored(data, [(0, 0, 0.9, B), (0, 0, 0.8, FAR), (0, 0, 0.7, A)], protocol)
    assert scores.map == pytest.approx(expected)
    assert scores.objects == {"cat": 1, "dog": 0}


def test_a_recall_of_exactly_three_tenths_reaches_that_level():
    data = dataset([image(str(index), [A]) for index in range(10)])
    assert scored(data, [(index, 0, 0.9, A) for index in range(3)], "voc07").map == pytest.approx(4 / 11)


def test_voc_counts_both_edges_and_matches_at_exactly_the_threshold():
    data, rows = dataset([image("a", [[0, 0, 9, 9]])]), [(0, 0, 0.9, [0, 0, 9, 4])]
    assert (scored(data, rows).map50, scored(data, rows, "coco").map50) == (1, 0)


def test_voc_does_not_fall_back_to_a_free_object_but_coco_does():
    data, rows = dataset([image("a", [A, [12, 10, 52, 50]])]), [(0, 0, 0.9, A), (0, 0, 0.8, A)]
    assert (scored(data, rows).map50, scored(data, rows, "coco").map50) == (0.5, pytest.approx(1))


@every_protocol
def test_another_threshold_changes_map_and_not_map50(protocol):
    scores = scored(dataset([image("a", [A])]), [(0, 0, 0.9, [10, 10, 50, 25])], protocol, match_iou=0.3)
    assert (scores.map, scores.map50, scores.to_json()["iou_thresholds"]) == (pytest.approx(1), 0, [0.3])


def test_the_size_of_a_chunk_changes_nothing(monkeypatch):
    case = random_case(0, crowds=True, difficult=0.2)
    whole = scored(*case).to_json()
    monkeypatch.setattr(tables, "PAIRS_AT_ONCE", 3)
    assert scored(*case).to_json() == whole


@pytest.mark.parametrize("seed", range(3))
def test_no_threshold_has_a_better_f1_and_the_confusion_matrix_adds_up(seed):
    data, found = random_case(seed, ties=True)
    scores = scored(data, found)
    f1 = {}
    for threshold in np.unique(found.confidence):
        matrix = scores.confusion(threshold)
        assert matrix.sum(axis=1)[:-1].tolist() == list(scores.objects.values())
        assert matrix[:, :-1].sum() == (found.confidence >= threshold).sum()
        f1[threshold] = 2 * matrix.trace() / (matrix[:-1].sum() + matrix[:, :-1].sum())
    assert scores.best_f1.f1 == pytest.approx(max(f1.values())) == f1[scores.best_f1.confidence]


def test_confusion_prefers_the_right_class():
    data = dataset([image("a", [A, B, FAR], [0, 0, 1])])
    rows = [(0, 1, 0.9, A), (0, 0, 0.8, A), (0, 1, 0.7, B), (0, 1, 0.6, B)]
    assert scored(data, rows).confusion(0).tolist() == [[1, 1, 0], [0, 0, 1], [0, 2, 0]]


def test_bad_rules_and_a_split_without_objects_are_named():
    data = dataset([image("a", [A])])
    with pytest.raises(ConfigError, match="did you mean 'coco'"):
        scored(data, [], "cocoo")
    with pytest.raises(ConfigError, match="above 0 and up to 1"):
        scored(data, [], match_iou=50)
    with pytest.raises(DataError, match="no objects"):
        scored(dataset([image("a")]), [])
