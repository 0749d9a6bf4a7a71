"""Public datasets as they were published, and trips through every format."""

import json
from functools import cache

import numpy as np
import pytest

from tests.data.making import labels_of, only, opened, picture, write
from tests.support import shared
from yolosdk.data import write_dataset
from yolosdk.errors import OutputError

pytestmark = pytest.mark.filterwarnings("ignore::yolosdk.errors.YoloSdkWarning")
FORMATS = ["voc", "coco", "yolo", "darknet", "kitti"]


@cache
def real(name):
    return opened(shared(f"data/datasets/{name}"))


def total(dataset, field):
    columns = [getattr(sample, field) for sample in dataset.split("all")]
    return sum(column.sum() if field == "difficult" else len(column) for column in columns if column is not None)


@pytest.mark.parametrize(
    ("name", "format", "splits", "boxes", "difficult", "regions", "repairs"),
    [
        (
            "bccd",
            "voc",
            {"train": 205, "val": 87, "test": 72, "all": 364},
            4886,
            0,
            0,
            {"boxes of zero size, dropped": 2},
        ),
        ("raccoon", "voc", {"train": 160, "val": 40, "all": 200}, 217, 0, 0, {}),
        ("voc100", "voc", {"all": 100}, 273, 38, 0, {}),
        ("tiny-coco", "coco", {"val": 50, "all": 50}, 377, 0, 5, {}),
        ("cones", "yolo", {"train": 85, "val": 25, "test": 13, "all": 123}, 286, 0, 0, {}),
        ("yolo-mark", "darknet", {"train": 10, "val": 10, "all": 10}, 35, 0, 0, {"missing images": 1}),
        ("kitti", "kitti", {"all": 5}, 9, 0, 11, {}),
    ],
)
def test_every_set_opens_as_it_is(name, format, splits, boxes, difficult, regions, repairs):
    dataset = real(name)
    assert (dataset.format, dataset.repairs) == (format, repairs)
    assert {split: len(dataset.split(split)) for split in splits} == splits
    assert [total(dataset, field) for field in ("boxes", "difficult", "ignore_boxes")] == [boxes, difficult, regions]


@pytest.mark.parametrize("export", ["pascalvoc_format", "coco_format_v1", "coco_format_v2", "yolo_format"])
def test_the_exports_of_voc100_agree_within_a_pixel(export):
    expected, found = labels_of(real("voc100")), labels_of(real(f"voc100/exports/{export}"))
    assert found.keys() == expected.keys()
    # The exports did not take 1 off VOC's numbers, and YOLO's fractions have six decimals.
    shift = 0 if export == "pascalvoc_format" else 1
    for stem, labels in expected.items():
        assert len(found[stem]) == len(labels)
        for name, *box in labels:
            assert (
                min(np.abs(np.subtract(other, box) - shift).max() for own, *other in found[stem] if own == name) < 1e-3
            )


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", ["voc100", "tiny-coco", "kitti", "yolo-mark"])
def test_a_trip_loses_only_what_the_format_cannot_hold(tmp_path, name, format):
    before = real(name)
    lost = write_dataset(before, tmp_path / "out", format)
    after = opened(tmp_path / "out")
    assert (after.format, after.names, after.repairs) == (format, before.names, {})
    assert after.splits.keys() == before.splits.keys()
    assert lost["difficult flags"] == (0 if format in ("voc", "coco") else total(before, "difficult"))
    assert lost["ignore regions"] == (0 if format in ("coco", "kitti") else total(before, "ignore_boxes"))
    held = {"difficult": not lost["difficult flags"], "ignore_boxes": not lost["ignore regions"]}
    held |= {"ignore_classes": held["ignore_boxes"] and not lost["classes of ignore regions"]}
    held |= {"boxes": True, "classes": True, "size": True, "areas": before.format == format == "coco"}
    for split, samples in before.splits.items():
        copies = {sample.image.name: sample for sample in after.split(split)}
        assert len(copies) == len(samples)
        for sample in samples:
            copy = copies[sample.image.name]
            assert copy.image.read_bytes() == sample.image.read_bytes()
            for field in (field for field, kept in held.items() if kept):
                old, new = getattr(sample, field), getattr(copy, field)
                assert new is None if old is None else np.allclose(old, new, rtol=0, atol=1e-6), field
    if before.format == format == "coco":
        assert after.category_ids == before.category_ids
        assert [sample.id for sample in after.split("all")] == [sample.id for sample in before.split("all")]


@pytest.mark.parametrize("format", FORMATS)
def test_odd_names_and_splits_survive(tmp_path, format):
    names = ("../x", "=1+1", "a <b> & c", "no", "猫", "zone 2", "7", "unused")
    item = {"image": np.zeros((50, 100, 3), np.uint8), "boxes": [[1.25, 2, 30, 40]] * 7, "classes": range(7)}
    splits = {"train": [item | {"id": "../up"}, item | {"id": "classes"}], "night": [item | {"id": "../UP"}]}
    write_dataset(opened(splits, names=names), tmp_path / "out", format)
    after = opened(tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["out"] and after.names == names and not after.repairs
    assert {name: len(split) for name, split in after.splits.items()} == {"train": 2, "night": 1}
    assert list(labels_of(after).values()) == [[(name, 1.25, 2, 30, 40) for name in names[:7]]] * 3


def test_an_image_read_without_its_orientation_is_written_so(tmp_path):
    write(tmp_path / "in", {"a.jpg": picture(orientation=6), "a.txt": "0 0.5 0.5 0.2 0.2"})
    before = opened(tmp_path / "in", exif=False)
    write_dataset(before, tmp_path / "out", "yolo")
    assert np.array_equal(only(opened(tmp_path / "out")).read(), only(before).read())


def test_nothing_is_overwritten_and_a_failure_leaves_nothing(tmp_path):
    write(tmp_path / "full", {"mine.txt": "mine"})
    with pytest.raises(OutputError, match="already exists"):
        write_dataset(real("kitti"), tmp_path / "full", "voc")
    unsized = opened(shared("data/scores/padilla/groundtruths"), need_images=False)
    with pytest.raises(ValueError, match="need the image's size"):
        write_dataset(unsized, tmp_path / "new", "yolo")
    assert [path.name for path in tmp_path.rglob("*")] == ["full", "mine.txt"]


def test_written_coco_suits_the_official_kit(tmp_path):
    from pycocotools.coco import COCO

    write_dataset(real("tiny-coco"), tmp_path, "coco")
    written = COCO(tmp_path / "annotations/instances_val.json").dataset
    original = json.loads(shared("data/datasets/tiny-coco/annotations/instances_val2017.json").read_text())

    def rows(content):
        return sorted(
            (one["image_id"], one["category_id"], one["iscrowd"], *one["bbox"]) for one in content["annotations"]
        )

    assert rows(written) == rows(original)
