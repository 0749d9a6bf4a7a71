import pytest

from tests.data.making import coco_json, kitti_row, labels_of, only, opened, write
from yolosdk.data import ANY_CLASS
from yolosdk.errors import DataError

BOX = [10, 10, 20, 30]


def two_splits(root, val_categories):
    train = coco_json({1: "a.jpg"}, [(1, 90, BOX)], {1: "cat", 3: "dog", 90: "owl"})
    val = coco_json({1: "a.jpg"}, [(1, 3, BOX)], val_categories)
    files = {"annotations/instances_train2017.json": train, "annotations/instances_val2017.json": val}
    files["annotations/captions_val2017.json"] = {"images": [], "annotations": [{"caption": "x"}]}
    return opened(write(root, files | {"train2017/a.jpg": None, "val2017/a.jpg": None}))


def test_d7_category_ids_map_alike_in_all_splits(tmp_path):
    dataset = two_splits(tmp_path, {90: "owl", 3: "dog", 1: "cat"})
    [train], [val] = dataset.split("train"), dataset.split("val")
    assert (dataset.names, dataset.category_ids) == (("cat", "dog", "owl"), (1, 3, 90))
    assert (train.classes.tolist(), val.classes.tolist()) == ([2], [1])
    assert (val.result_id, val.image) == ("1", tmp_path / "val2017/a.jpg") and val.id != train.id
    assert only(opened(tmp_path / "annotations/instances_val2017.json")).image == val.image
    assert opened(tmp_path, keep="owl+cat").category_ids == (90, 1)


def test_d7_one_id_with_two_names(tmp_path):
    with pytest.raises(DataError, match=r"category 3 is 'fox', but in .* it is 'dog'"):
        two_splits(tmp_path, {3: "fox"})


def test_d8_annotation_ids_may_repeat(tmp_path):
    content = coco_json({1: "a.jpg", 2: "b.jpg"}, [(2, 1, BOX), ("1", 1, ["1", "2", "3", "4.5"])], {1: "cat"})
    dataset = opened(write(tmp_path, {"x.json": content, "a.jpg": None, "b.jpg": None}))
    assert labels_of(dataset) == {"a": [("cat", 1, 2, 4, 6.5)], "b": [("cat", 10, 10, 30, 40)]}


def test_d9_crowds_and_dont_care_are_ignore_regions(tmp_path):
    content = coco_json({1: "a.jpg"}, [(1, 5, BOX, {"iscrowd": 1})], {1: "cat", 5: "dog"})
    crowd = only(opened(write(tmp_path / "c", {"x.json": content, "a.jpg": None})))
    kitti = opened(write(tmp_path / "k", {"label_2/0.txt": kitti_row("DontCare"), "image_2/0.png": None}))
    assert kitti.names == ()
    for sample, owner in ((crowd, 1), (only(kitti), ANY_CLASS)):
        assert sample.boxes.shape == (0, 4) and sample.ignore_boxes.tolist() == [[10, 10, 30, 40]]
        assert sample.ignore_classes.tolist() == [owner]


def test_d11_foreign_folders_and_a_dummy_category(tmp_path):
    content = coco_json({0: "C:\\Users\\x\\a.jpg", 1: "/home/x/b.jpg"}, [(0, 1, BOX)], {0: "pets", 1: "cat", 2: "dog"})
    for category, parent in zip(content["categories"], ("none", "pets", "pets"), strict=True):
        category["supercategory"] = parent
    dataset = opened(write(tmp_path, {"result.json": content, "images/a.jpg": None, "images/b.jpg": None}))
    assert (dataset.names, dataset.category_ids) == (("cat", "dog"), (1, 2))
    assert labels_of(dataset) == {"a": [("cat", 10, 10, 30, 40)], "b": []} and not dataset.repairs


def test_equal_names_in_different_folders_stay_apart(tmp_path):
    content = coco_json({1: "x/a.jpg", 2: "y/a.jpg"}, [], {1: "cat"})
    dataset = opened(write(tmp_path, {"c.json": content, "images/x/a.jpg": None, "images/y/a.jpg": None}))
    assert {sample.id: sample.image.parent.name for sample in dataset.split("all")} == {"1": "x", "2": "y"}


def test_scoring_sees_what_the_file_states(tmp_path):
    annotations = [(1, 1, [90.01, 10, 20, 30], {"area": 7.25}), (1, 1, [5, 5, 0, 9])]
    write(tmp_path, {"x.json": coco_json({1: "a.jpg"}, annotations, {1: "cat"})})
    sample = only(opened(tmp_path / "x.json", need_images=False))
    assert sample.boxes.tolist() == [[90.01, 10, 100, 40]] and sample.areas.tolist() == [7.25]
    assert sample.as_stated.boxes.tolist() == [[90.01, 10, 90.01 + 20, 40], [5, 5, 5, 14]]
    assert sample.as_stated.areas.tolist() == [7.25, 0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"images": [\n\n{"id": 1,}]}', "line 3"),
        ([{"image_id": 1}], "a COCO file is an object"),
        (coco_json({1: "a.jpg"}, [(1, 1, [1, 2, 3])], {1: "cat"}), r"annotations\[0\]\.bbox"),
        (coco_json({1: "a.jpg"}, [(1, 1, [1, 2, 3, "nan"])], {1: "cat"}), "not finite"),
        (coco_json({1: "a.jpg"}, [(1, 2, BOX)], {1: "cat"}), "image 1: the class 'category 2'"),
        (coco_json({1: "a.jpg", "1": "b.jpg"}, [], {1: "cat"}), "two images have the id 1"),
        ('{"info": ' + "[" * 2_000_000, "nested too deeply"),
    ],
    ids=range(7),
)
def test_faults_in_coco_are_named(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        opened(write(tmp_path, {"x.json": content}) / "x.json", need_images=False)


def test_kitti_merges_classes_and_ignores_what_is_past_a_limit(tmp_path):
    rows = [kitti_row(), kitti_row("Van"), kitti_row("Tram"), kitti_row(truncation=0.6), kitti_row("Van", occlusion=3)]
    files = {"training/label_2/0.txt": "".join([*rows, kitti_row(box=(0, 0, 9, 9))]), "training/image_2/0.png": None}
    write(tmp_path, files | {"testing/image_2/0.png": None, "ImageSets/val.txt": "0", "ImageSets/test.txt": "0"})
    assert opened(tmp_path).names == ("Car", "Tram", "Van") and len(only(opened(tmp_path)).boxes) == 6

    dataset = opened(f"kitti:{tmp_path},merge=Van:Car,keep=Car,max_truncation=0.5,max-occlusion=2,min_height=25")
    sample = only(dataset)
    assert dataset.names == ("Car",) and list(dataset.splits) == ["val"] and not dataset.repairs
    assert sample.classes.tolist() == [0, 0] and sample.ignore_classes.tolist() == [0, 0, 0]
    assert sample.image == tmp_path / "training/image_2/0.png"


def test_rows_of_pixels_are_not_guessed_at(tmp_path):
    write(tmp_path, {"a.txt": "traffic light 10 10 30 40"})
    with pytest.raises(DataError, match="boxes=xywh"):
        opened(tmp_path, need_images=False)
    for form, corner in (("xywh", (40, 50)), ("xyxy", (30, 40))):
        assert labels_of(opened(tmp_path, need_images=False, boxes=form)) == {"a": [("traffic light", 10, 10, *corner)]}


def test_whole_numbers_may_have_a_point(tmp_path):
    content = coco_json(
        {7.0: "a.jpg"}, [(7, 1.0, BOX, {"iscrowd": 0.0}), (7.0, 1, BOX, {"iscrowd": "0"})], {1.0: "cat"}
    )
    sample = only(opened(write(tmp_path, {"x.json": content, "a.jpg": None})))
    assert (sample.id, sample.classes.tolist()) == ("7", [0, 0])
