import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from tests.data.making import ROW, coco_json, kitti_row, only, opened, picture, voc_object, voc_xml, write
from yolosdk.backend.hooks import Registered, registered
from yolosdk.data import Dataset, DatasetReader, ReadOptions, Sample, match_classes, open_dataset, opening
from yolosdk.errors import ConfigError, DataError, YoloSdkError, YoloSdkWarning

PIXELS = np.zeros((50, 100, 3), np.uint8)


class Squares:
    names = ("small", "large")

    def __init__(self, count=10):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return PIXELS, [[0, 0, 10 + index, 10]], [index % 2]


def ids(samples):
    return [sample.id for sample in samples]


def test_an_own_object_gets_a_seeded_split():
    dataset = open_dataset(Squares())
    train, val = ids(dataset.split("train")), ids(dataset.split("val"))
    assert (len(train), len(val), dataset.split_seed, dataset.default_split) == (8, 2, 0, "all")
    assert sorted(train + val) == sorted(ids(dataset.split("all"))) == list("0123456789")
    assert val == ids(open_dataset(Squares()).split("val")) != ids(open_dataset(Squares(), seed=1).split("val"))
    assert open_dataset(dataset) is dataset is dataset.for_training()
    with pytest.raises(DataError, match="no split 'test'"):
        dataset.split("test")


def test_a_seeded_split_keeps_copies_on_one_side(tmp_path):
    files = {f"{n}.jpg": picture(n // 2) for n in range(20)} | {f"{n}.txt": ROW for n in range(20)}
    for seed in range(3):
        val = {int(id) for id in ids(opened(write(tmp_path, files), seed=seed).split("val"))}
        assert len(val) == 4 and val == {number ^ 1 for number in val}


@pytest.mark.parametrize(
    ("own", "default", "trained"),
    [
        ({"train": 10}, "all", {"train": 8, "val": 2}),
        ({"train": 10, "test": 3}, "test", {"train": 8, "val": 2, "test": 3}),
        ({"valid": 10, "test": 3}, "val", {"train": 8, "val": 2, "test": 3}),
        ({"test": 10}, "test", {"train": 8, "val": 2}),
        ({"extra": 10, "val": 3}, "val", {"train": 10, "val": 3, "extra": 10}),
    ],
)
def test_own_splits_stay_whole_until_training_needs_two(own, default, trained):
    dataset = open_dataset({name: Squares(count) for name, count in own.items()})
    assert {name: len(dataset.split(name)) for name in own} == own and dataset.default_split == default
    ready = dataset.for_training()
    assert {name: len(split) for name, split in ready.splits.items()} == trained
    assert not set(ids(ready.split("train"))) & set(ids(ready.split("val")))


def test_own_items_are_repaired_and_keep_their_fields(tmp_path):
    write(tmp_path, {"a.jpg": None})
    item = {"image": tmp_path / "a.jpg", "boxes": [[-5, 0, 9, 9]], "classes": ["cat"], "difficult": [1]}
    dataset = opened([item | {"ignore_boxes": [[1, 1, 5, 5]]}])
    for sample in (only(dataset), only(opened(dataset, merge="cat:pet"))):
        assert (sample.id, sample.size, sample.boxes.tolist()) == ("a", (50, 100), [[0, 0, 9, 9]])
        assert sample.difficult.tolist() == [True] and sample.ignore_classes.tolist() == [-1]
    assert dataset.repairs == {"boxes clipped to their image": 1}


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ((PIXELS, [[0, 0, 9, 9]], [2]), r"0\.\.1"),
        ((PIXELS, [[0, 0, 9, 9]], [-1]), r"0\.\.1"),
        ((PIXELS, [[0, 0, 9, 9]], [0, 1]), "1 boxes but 2 classes"),
        ((PIXELS, [[0, 0, 9, 9, 1]], [0]), r"\[N, 4\]"),
        ((PIXELS, [[0, 0, 9, np.nan]], [0]), "not finite"),
        ((PIXELS / 255, [], []), "uint8"),
        (PIXELS, "expected"),
    ],
)
def test_b5_faults_in_own_items_are_named(item, message):
    with pytest.raises(DataError, match=f"item 0: .*{message}"):
        open_dataset([item], names=["a", "b"])


def test_a_registered_reader_is_reached_by_name_by_path_and_from_the_config(tmp_path, monkeypatch, cli):
    class Options(ReadOptions):
        count: int = 5

    reader = DatasetReader(
        "squares", lambda _, options: Squares(options.count), lambda source: (source.path / "squares").exists(), Options
    )
    entries = (reader, *registered("yolosdk_datasets").entries)
    monkeypatch.setattr(opening, "registered", lambda _: Registered(entries, {"other": "ImportError: x"}))
    write(tmp_path, {"squares": "", "a.xml": voc_xml(), "c.toml": 'data = "squares:any,count=7"'})
    assert open_dataset("squares").format == open_dataset(tmp_path).format == "squares"
    assert len(open_dataset("squares,count=7", count=3).split("all")) == 3
    assert cli("data", "check", "--config", tmp_path / "c.toml", "--json").json["images"] == 7
    with pytest.raises(DataError, match=r"did you mean 'squares'.*plugin other failed"):
        open_dataset("sqares:x")
    with pytest.raises(ConfigError, match="did you mean 'count'"):
        open_dataset("squares,cuont=1")
    with pytest.raises(ConfigError, match="count: Input should be a valid integer"):
        open_dataset("squares,count=many")


def test_a_dataset_built_by_hand_opens():
    sample = Sample("a", PIXELS, (50, 100), np.array([[0.0, 0, 9, 9]]), np.array([0]))
    dataset = open_dataset(Dataset(("cat",), {"all": [sample, replace(sample, id="b")]}))
    assert sorted(ids(dataset.split("train")) + ids(dataset.split("val"))) == ["a", "b"]


def test_registering_the_readers_imports_no_parser():
    heavy = "{'yaml', 'PIL', 'msgspec', 'defusedxml', 'matplotlib'}"
    code = f"import sys, yolosdk.data.plugin; print({heavy} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_d12_classes_match_by_name():
    model = ["person", "airplane", "tv", "potted plant", "dining table", "couch", "motorcycle"]
    dataset = ["aeroplane", "Person", "tvmonitor", "pottedplant", "diningtable", "sofa", "motorbike", "yak"]
    assert match_classes(model, dataset) == [1, 0, 2, 3, 4, 5, 6, None]
    assert match_classes(["a", "A", "CD4+", "CD4-"], ["A", "a", "cd4-", "CD4"]) == [1, 0, 3, None]
    with pytest.warns(YoloSdkWarning, match="by position"):
        assert match_classes(["0", "1"], ["cat", "dog"]) == [0, 1]
    for other in (["RBC", "WBC"], ["0", "1", "2"]):
        with pytest.raises(DataError, match="no name in common"):
            match_classes(other, ["cat", "dog"])


FUZZED = {
    "voc": {"Annotations/a.xml": voc_xml(voc_object(extra="<difficult>0</difficult>")), "ImageSets/Main/val.txt": "a"},
    "coco": {"a.json": coco_json({1: "a.jpg"}, [(1, 1, [1, 2, 30, 40], {"iscrowd": 0, "area": 5})], {1: "cat"})},
    "yolo": {"data.yaml": "path: .\ntrain: [images]\nnc: 1\nnames:\n  0: cat\n", "labels/a.txt": ROW},
    "darknet": {
        "a.data": "classes=1\ntrain=l.txt\nnames=a.names",
        "l.txt": "images/a.jpg",
        "a.names": "cat",
        "labels/a.txt": ROW,
    },
    "kitti": {"label_2/a.txt": kitti_row() + kitti_row("DontCare")},
    "text": {"truth/a.txt": "cat 20 20 5 5\n"},
}
PIECES = [bytes([byte]) for byte in b"\0\xff\n ,;:=-.0#\"'<>[]{}&*/\\~"] + [
    b"",
    b"1e999",
    b"1e300",
    b"nan",
    b"9" * 5000,
]


@pytest.mark.parametrize("format", FUZZED)
def test_damaged_files_give_a_dataset_or_a_named_error(tmp_path, format, capped):
    write(tmp_path, FUZZED[format] | {"images/a.jpg": None})
    assert opened(tmp_path).format == format
    chance, refused = random.Random(0), 0
    for _ in range(150):
        path = tmp_path / chance.choice(list(FUZZED[format]))
        damaged = clean = path.read_bytes()
        for _ in range(chance.randint(1, 2)):
            place = chance.randrange(len(damaged) + 1)
            damaged = damaged[:place] + chance.choice(PIECES) + damaged[place + chance.randint(0, 3) :]
        path.write_bytes(damaged)
        try:
            for sample in (dataset := opened(tmp_path)).split("all"):
                assert (sample.boxes >= 0).all() and (sample.boxes <= (100, 50, 100, 50)).all()
                assert set(sample.classes) <= set(range(len(dataset.names)))
        except YoloSdkError:
            refused += 1
        path.write_bytes(clean)
    assert 0 < refused < 150
