import os
import subprocess
import sys

import pytest

from tests.data.making import ROW, ROW_BOX, labels_of, only, opened, write
from yolosdk.errors import DataError

CAT = [("cat", *ROW_BOX)]


def single(root, text, **options):
    return opened(write(root, {"images/a.jpg": None, "labels/a.txt": text, "classes.txt": "cat\ndog\n"}), **options)


@pytest.mark.parametrize(
    "row",
    [
        "0 0,5 0,5 0,2 0,2",
        "0,0.5,0.5,0.2,0.2",
        "0, 0.5, 0.5, 0.2, 0.2,",
        "0;0,5;0,5;0,2;0,2",
        "0\t0.5\t0.5\t0.2\t0.2",
        "0.0 0.5 0.5 0.2 0.2",
        "0.000000e+00 5e-1 .5 +0.2 0.2 # a cat",
        "0 0.4 0.4 0.6 0.4 0.5 0.6",
        "class,x,y,w,h\n0,0.5,0.5,0.2,0.2",
        "cat 0.5 0.5 0.2 0.2",
    ],
)
def test_d5_rows_as_people_write_them(tmp_path, row):
    dataset = single(tmp_path, row)
    assert labels_of(dataset) == {"a": CAT} and not dataset.repairs


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0,0,5,0,5,0,2,0,2", "both fields and decimals"),
        ("0 0.5 0.5 0.2 0.2 0.9", "found 5"),
        ("0 0.5 0.5 0.2", "found 3"),
        ("0 0.5 nan 0.2 0.2", "not a finite number"),
        ("0,0.5,,0.2,0.2", "field 3 is empty"),
    ],
)
def test_d5_an_ambiguous_row_names_its_cause(tmp_path, row, cause):
    with pytest.raises(DataError, match=rf"a\.txt, line 2: .*{cause}"):
        single(tmp_path, ROW + row)


def test_b4_pixels_are_refused(tmp_path):
    with pytest.raises(DataError, match=r"a\.txt, line 1: .*must be normalised"):
        single(tmp_path, "0 93 100 60 70")


@pytest.mark.parametrize("number", ["2", "-1", "0.5"])
def test_b5_a_bad_class_gives_the_range(tmp_path, number):
    with pytest.raises(DataError, match=r"a\.txt, line 1: .*0\.\.1"):
        single(tmp_path, f"{number} 0.5 0.5 0.2 0.2")


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n") + "\r\n",
        lambda text: "\ufeff" + text,
        lambda text: "\n" + text.replace("\n", "  \n\n"),
        str.rstrip,
    ],
    ids=["crlf", "bom", "spaces", "no-final-newline"],
)
def test_c1_text_as_editors_save_it(tmp_path, saved):
    files = {
        "obj.data": "classes = 2\ntrain = my data/train.txt\nnames = obj.names\n",
        "data.yaml": "train: my data/train.txt\nnames:\n  0: cat\n  1: dog\n",
        "obj.names": "cat\ndog\n",
        "my data/train.txt": "my data/a.jpg\n",
        "my data/a.txt": ROW,
    }
    write(tmp_path, {name: saved(text) for name, text in files.items()} | {"my data/a.jpg": None})
    for name in ("obj.data", "data.yaml"):
        dataset = opened(tmp_path / name)
        assert dataset.names == ("cat", "dog") and labels_of(dataset) == {"a": CAT} and not dataset.repairs


@pytest.mark.parametrize("entry", ["", "all.txt"])
def test_d6_labels_are_found(tmp_path, entry):
    images = [
        "images/set/images/a.PNG",
        "cat_images/b.jpg",
        "cat_images/c.jpg.v2.jpg",
        "cat_images/d.jpg",
        "cat_images/e.jpg",
    ]
    labels = dict.fromkeys(["images/set/labels/a.txt", "cat_images/b.txt", "cat_images/c.jpg.v2.txt"], ROW)
    others = {"cat_images/d.txt": "", "classes.txt": "cat", "all.txt": "\n".join(images)}
    dataset = opened(write(tmp_path, dict.fromkeys(images) | labels | others) / entry)
    assert labels_of(dataset) == {"a": CAT, "b": CAT, "c.jpg.v2": CAT, "d": [], "e": []}
    assert dataset.repairs == {"missing label files": 1}


def test_d6_no_label_at_all_is_an_error(tmp_path):
    write(tmp_path, {"images/train/a.jpg": None, "data.yaml": "train: images/train\nnames: [cat]"})
    with pytest.raises(DataError, match=r"none of the 1 images has a label file: expected .*labels/train/a\.txt"):
        opened(tmp_path)


def test_d10_edits_count_and_nothing_is_written(tmp_path):
    single(tmp_path, ROW)
    before = (tmp_path / "labels/a.txt").stat()
    write(tmp_path, {"labels/a.txt": "1" + ROW[1:], "classes.txt": "cat\nfox\n"})
    os.utime(tmp_path / "labels/a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    state = {path: path.stat().st_mtime_ns for path in [tmp_path, *tmp_path.rglob("*")]}
    assert labels_of(opened(tmp_path)) == {"a": [("fox", *ROW_BOX)]}
    assert state == {path: path.stat().st_mtime_ns for path in [tmp_path, *tmp_path.rglob("*")]}


EXPORTS = {
    "roboflow": {
        "data.yaml": "train: ../train/images\nval: ../valid/images\nnc: 1\nnames: ['cat']",
        "train/images/a.jpg": None,
        "train/labels/a.txt": ROW,
        "valid/images/a.jpg": None,
        "valid/labels/a.txt": "",
    },
    "other machine": {
        "d.yml": "path: C:\\x\\set\ntrain: C:\\x\\set\\images\\train\nval: [/y/images/val]\ntest:\nnames: {0: cat}",
        "images/train/a.jpg": None,
        "labels/train/a.txt": ROW,
        "images/val/a.jpg": None,
        "labels/val/a.txt": "",
    },
    "roboflow darknet": {
        "train/_darknet.labels": "cat",
        "train/a.jpg": None,
        "train/a.txt": ROW,
        "valid/_darknet.labels": "cat",
        "valid/a.jpg": None,
        "valid/a.txt": "",
        "README.roboflow.txt": "Exported on 1 May",
    },
    "label studio": {
        "classes.txt": "cat",
        "notes.json": {"categories": []},
        "images/train/a.jpg": None,
        "labels/train/a.txt": ROW,
        "images/val/a.jpg": None,
        "labels/val/a.txt": "",
        "__MACOSX/images/a.jpg": b"",
        "images/val/._a.jpg": b"",
    },
    "cvat": {
        "obj.data": "classes = 1\ntrain = data/train.txt\nvalid = data/val.txt\nnames = data/obj.names",
        "obj.names": "cat",
        "train.txt": "data/obj_train_data/a.jpg",
        "val.txt": "data\\obj_val_data\\A.JPG",
        "obj_train_data/a.jpg": None,
        "obj_train_data/a.txt": ROW,
        "obj_val_data/a.jpg": None,
        "obj_val_data/a.txt": "",
    },
    "own names": {
        "obj.names": "cat",
        "train/pics/a.jpg": None,
        "train/txt/a.txt": ROW,
        "val/pics/a.jpg": None,
        "val/txt/a.txt": ROW,
    },
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_d11_exports_of_labelling_tools(tmp_path, tool):
    dataset = opened(write(tmp_path / "set", EXPORTS[tool]))
    [train], [val] = dataset.split("train"), dataset.split("valid")
    assert dataset.names == ("cat",) and train.boxes.round(5).tolist() == [ROW_BOX] and not dataset.repairs
    assert (train.id, val.id, val.result_id) == ("a", "val/a", "a") and "val" in str(val.image.relative_to(tmp_path))


def test_an_absent_split_is_not_replaced_by_another_folder(tmp_path):
    files = {"data.yaml": "train: images\nval: valid/images\nnames: [cat]", "images/a.jpg": None, "labels/a.txt": ROW}
    dataset = opened(write(tmp_path, files))
    assert list(dataset.splits) == ["train"] and dataset.repairs == {"paths of splits that do not exist": 1}


def test_yaml_names_stay_text(tmp_path):
    write(tmp_path, {"data.yaml": "train: .\nnames: [no, on, null, 007, 1.10]", "a.jpg": None, "a.txt": ROW})
    assert opened(tmp_path).names == ("no", "on", "null", "007", "1.10")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nc: 3\nnames: [a, b]", "nc is 3, but there are 2 names"),
        ("names: {1: a, 2: b}", "not numbered 0 to 1"),
        ("names:\n  0: a\n  0: b", "line 3: .*given twice"),
        ("names: [a, a]", "2 classes are named 'a'"),
        ("names:\n\t- a", "line 2: not valid YAML"),
        ("names: " + "[" * 1000, "nested too deeply"),
        ("a: &a [x, x]\nb: &b [*a, *a]\nnames: [*b, *b]", "not plain text"),
    ],
    ids=range(7),
)
def test_faults_in_yaml_are_named(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        opened(write(tmp_path, {"data.yaml": f"{text}\ntrain: .", "a.jpg": None, "a.txt": ROW}))


def test_without_names_classes_are_numbers(tmp_path):
    dataset = opened(write(tmp_path, {"a.jpg": None, "a.txt": "2 0.5 0.5 0.2 0.2"}))
    assert dataset.names == ("0", "1", "2") and only(dataset).classes.tolist() == [2]


def test_labels_alone_need_a_size(tmp_path):
    write(tmp_path, {"a.txt": ROW})
    with pytest.raises(DataError, match="images"):
        opened(tmp_path, need_images=False)
    assert only(opened(f"{tmp_path},image_size=100x50", need_images=False)).boxes.round(5).tolist() == [ROW_BOX]


def test_i6_non_ascii_paths_and_names_under_the_c_locale(tmp_path):
    files = {"obj.data": "train=a.txt\nnames=a.names", "a.txt": "données/猫 1.jpg", "a.names": "猫"}
    write(tmp_path, files | {"données/猫 1.jpg": None, "données/猫 1.txt": ROW})
    command = [sys.executable, "-m", "yolosdk", "data", "check", str(tmp_path), "--json"]
    run = subprocess.run(command, env=os.environ | {"LC_ALL": "C"}, capture_output=True, text=True, check=True)
    assert run.stdout.strip() == r'{"images": 1, "boxes": 1, "classes": {"\u732b": 1}, "repairs": {}}'


def test_lists_without_a_description_give_the_splits_in_any_case(tmp_path):
    files = {"train.txt": "Images/a.jpg", "valid.txt": "b", "labels/a.txt": ROW, "labels/b.txt": ROW}
    dataset = opened(write(tmp_path, files | {"images/a.jpg": None, "images/b.jpg": None}))
    assert {name: split[0].id for name, split in dataset.splits.items()} == {"train": "a", "val": "b"}
    assert dataset.split_seed is None and not dataset.repairs


def test_a_mistyped_train_path_never_trains_on_val(tmp_path):
    files = {"data.yaml": "train: trian\nval: images\nnames: [cat]", "images/a.jpg": None, "labels/a.txt": ROW}
    with pytest.raises(DataError, match="train: trian: it does not exist"):
        opened(write(tmp_path, files)).for_training()
