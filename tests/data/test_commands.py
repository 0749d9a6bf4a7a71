import io

import numpy as np
import pytest
from PIL import Image

from tests.data.making import ROW, labels_of, opened, picture, write
from tests.support import shared
from yolosdk.data import anchor_quality, box_sizes, check_dataset, fit_anchors
from yolosdk.errors import DataError


def yolo_set(root, images):
    labels = {f"{name.rpartition('.')[0]}.txt": ROW for name in images}
    return write(root, images | labels | {"classes.txt": "$\\bad{$\n=1+1\n"})


def test_check_prints_the_agreed_json_and_is_strict_on_request(cli):
    outcome = cli("data", "check", shared("data/datasets/yolo-mark"), "--json")
    assert outcome.json == {
        "images": 10,
        "boxes": 35,
        "classes": {"air": 28, "bird": 7},
        "repairs": {"missing images": 1},
    }
    assert outcome.code == 0 and "air7.jpg" in outcome.err and "train and val share images" in outcome.err
    outcome = cli("data", "check", shared("data/datasets/yolo-mark"), "--strict")
    assert outcome.code == 1 and "missing images: 1" in outcome.out and not outcome.err


def test_check_draws_plots_with_names_as_text(tmp_path, cli):
    data = yolo_set(tmp_path / "set", {"train/a.jpg": None, "val/b.jpg": None})
    assert cli("data", "check", data, "--strict", "--out", tmp_path / "out").code == 0
    for name in ("classes.png", "sizes.png", "labels.jpg"):
        with Image.open(tmp_path / "out" / name) as image:
            assert np.asarray(image).std() > 10


def test_images_in_two_splits_are_found_by_content(tmp_path, cli):
    smaller = io.BytesIO()
    Image.open(io.BytesIO(picture(2))).resize((80, 40)).save(smaller, "PNG")
    train = {"train/a.jpg": picture(1), "train/b.jpg": picture(2), "train/c_jpg.rf.1.jpg": None}
    val = {"val/x.jpg": picture(1), "val/y.png": smaller.getvalue(), "val/c_jpg.rf.2.jpg": None, "val/z.jpg": None}
    overlaps = check_dataset(opened(yolo_set(tmp_path, train | val))).overlaps
    assert {overlap.kind: [(a.id, b.id) for a, b in overlap.pairs] for overlap in overlaps} == {
        "copies": [("a", "x")],
        "looking the same": [("b", "y")],
        "exported from one original": [("c_jpg.rf.1", "c_jpg.rf.2")],
    }
    assert [cli("data", "check", tmp_path, *more).code for more in ([], ["--strict"])] == [0, 1]


def test_neighbouring_video_frames_are_found():
    overlaps = check_dataset(opened(shared("data/datasets/cones"))).overlaps
    frames = [[int(one.original.split("-")[1][:-4]) for one in pair] for overlap in overlaps for pair in overlap.pairs]
    assert len(frames) >= 5 and all(abs(first - second) <= 2 for first, second in frames)


def test_convert(tmp_path, cli):
    data = shared("data/datasets/kitti")
    outcome = cli("data", "convert", data, "--to", "voc", "--out", tmp_path / "voc", "--json")
    assert outcome.json["lost"] == {"ignore regions": 11} and "ignore regions: 11" in outcome.err
    assert labels_of(opened(tmp_path / "voc")) == labels_of(opened(data))
    outcome = cli("data", "convert", data, "--to", "cocoo", "--out", tmp_path / "other")
    assert outcome.code == 2 and "did you mean 'coco'" in outcome.err


def test_anchors_find_planted_clusters():
    planted = np.array([[10, 14], [80, 30], [40, 120], [300, 280]])
    sizes = np.repeat(planted, [400, 20, 100, 50], axis=0) * np.random.default_rng(0).uniform(0.9, 1.1, (570, 2))
    assert fit_anchors(sizes, 4) == pytest.approx(planted, rel=0.04)
    assert np.array_equal(fit_anchors(sizes, 6, seed=3), fit_anchors(sizes, 6, seed=3))


def test_anchors_for_too_few_boxes():
    anchors = fit_anchors([[20, 30]] * 5, 3)
    assert len(np.unique(anchors, axis=0)) == 3 and anchor_quality([[20, 30]], anchors) == pytest.approx((1, 1))
    with pytest.raises(DataError, match="no boxes"):
        fit_anchors(np.zeros((0, 2)), 3)


def test_anchor_quality_by_hand():
    assert anchor_quality([[10, 10], [10, 20], [20, 20]], [[10, 10]]) == pytest.approx(((1 + 0.5 + 0.25) / 3, 2 / 3))


def test_box_sizes_follow_the_fit(tmp_path):
    samples = opened(yolo_set(tmp_path, {"a.jpg": None})).split("all")
    assert box_sizes(samples, (200, 300), "stretch") == pytest.approx(np.array([[60, 40]]))
    assert box_sizes(samples, (200, 300), "letterbox") == pytest.approx(np.array([[60, 30]]))


def test_anchors_beat_a_models_own_on_other_data(cli):
    result = cli("data", "anchors", shared("data/datasets/bccd"), "--model", "yolov3-tiny", "--json").json
    assert (result["boxes"], len(result["anchors"]), result["present"]["anchors"][0]) == (2804, 6, [10, 14])
    assert result["mean_iou"] > 0.85 > 0.7 > result["present"]["mean_iou"]


@pytest.mark.parametrize("command", [["check"], ["anchors"], ["convert", "--to", "voc", "--out", "unused"]])
def test_a_folder_without_labels_exits_2(tmp_path, cli, command):
    outcome = cli("data", command[0], tmp_path, *command[1:])
    assert outcome.code == 2 and "no labels were found" in outcome.err
