import json
import random
import re
from dataclasses import replace

import numpy as np
import pytest

from tests.evaluation.cases import A, B, dataset, image, random_case, scored
from tests.support import shared
from yolosdk.errors import DataError, OutputError, YoloSdkError, YoloSdkWarning
from yolosdk.evaluation import score, write_results
from yolosdk.inference import Detections

TWO = dataset([image("001", [A, B], [0, 1]), image("002", [B], [1])])
ENTRY = {"image_id": "001", "category_id": 1, "bbox": [10, 10, 40, 40], "score": 0.9}
LINE = {
    "source": "C:\\photos\\001.jpg",
    "detections": [{"xyxy": A, "confidence": 0.9, "class_id": 15, "class_name": "Cat"}],
}
KITTI = "cat -1 -1 -10 10 10 50 50 -1 -1 -1 -1000 -1000 -1000 -10 0.9\n"


def written(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return folder


def as_rows(scores):
    found = scores.results
    table = np.column_stack([found.image, found.class_id, found.confidence, found.xyxy])
    return table[np.lexsort(table.T[::-1])]


@pytest.mark.parametrize(
    ("files", "options"),
    [
        ({"r.json": [ENTRY]}, {}),
        ({"r.json": [ENTRY | {"image_id": 1, "category_id": 1.0}]}, {}),
        ({"r.json": [ENTRY | {"category_id": 2}]}, {"names": ["x", "dog", "cat"]}),
        (
            {
                "r.json": {
                    "annotations": [ENTRY | {"image_id": 2, "category_id": 2}],
                    "images": [{"id": 2, "file_name": "x/001.png"}],
                    "categories": [{"id": 2, "name": "cat"}],
                }
            },
            {},
        ),
        ({"r.jsonl": f"\ufeff{json.dumps(LINE)}\r\n\r\n{json.dumps({'source': '002.jpg', 'detections': []})}"}, {}),
        ({"comp4_det_test_cat.txt": "001 0.9 11 11 51 51\n", "comp4_det_test_dog.txt": ""}, {}),
        ({"cat.txt": "image;score;x1;y1;x2;y2\r\n1;0,9;11;11;51;51\r\n"}, {}),
        ({"001.txt": KITTI, "002.txt": ""}, {}),
        ({"001.txt": "cat .9 10 10 50 50", "classes.txt": "cat\ndog"}, {"columns": "conf-xyxy"}),
        ({"001.txt": "0.0\t0,9\t10\t10\t40\t40"}, {"columns": "conf-xywh"}),
        ({"001.txt": "0 10 10 40 40 0.9"}, {"columns": "xywh-conf"}),
        ({"001.txt": "0 0.06 0.075 0.08 0.1 0.9"}, {"columns": "cxcywh-conf"}),
        ({"001.txt": "1 0.9 0.06 0.075 0.08 0.1"}, {"columns": "conf-cxcywh", "names": ["dog", "cat"]}),
    ],
)
def test_every_form_gives_the_same_detection(tmp_path, files, options):
    np.testing.assert_allclose(as_rows(score(written(tmp_path, files), TWO, **options)), [[0, 0, 0.9, *A]])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"001.txt": "cat .9 10 10 50 50"}, "001.txt, line 1: .* --columns conf-xyxy or conf-xywh"),
        ({"001.txt": "cat .9 10 10 50 5\ncat 10 10 50 50"}, "line 2: expected a class and 5 numbers"),
        ({"001.txt": "2 .9 10 10 50 5"}, "class 2 is not one of 0, 1: .*--names"),
        ({"001.txt": "-1 .9 10 10 50 5"}, "class -1 is not one of"),
        ({"001.txt": "0 .9 10 10 50 5\n0.5 .9 10 10 50 5"}, "line 2: class 0.5 is not one of"),
        ({"001.txt": "cow .9 10 10 50 5"}, "no name in common"),
        ({"001.txt": KITTI.replace(" 0.9", "")}, "expected a class and 15 numbers, found 14"),
        ({"001.txt": KITTI, "003.txt": KITTI}, "003.txt, line 1: set has no image '003'"),
        ({"comp4_det_val_cat.txt": "001 0.9 51 11 11 51"}, "line 1: .* negative side"),
        ({"comp4_det_val_cat.txt": "", "comp3_det_test_cat.txt": ""}, "holds 'cat' too"),
        ({"r.json": [ENTRY, {"image_id": 1}]}, "detection 2: 'category_id' is missing"),
        ({"r.json": [ENTRY | {"bbox": [1, 2, 3]}]}, "detection 1: a value has the wrong form"),
        ({"r.json": [ENTRY | {"score": float("nan")}]}, "detection 1: a number is not finite"),
        ({"r.json": [ENTRY | {"category_id": 0}]}, "class 0 is not one of 1, 2"),
        ({"r.json": "[\n{} {}]"}, "line 2, column 4: not valid JSON"),
        ({"r.json": "[" * 100_000}, "nested too deeply"),
        ({"r.json": ""}, "empty"),
        ({"r.jsonl": f"{json.dumps(LINE)}\n{json.dumps(LINE)}"}, "line 2: .* is on line 1 already"),
        ({}, "holds no .txt files"),
    ],
)
def test_a_bad_or_ambiguous_file_is_named(tmp_path, files, message):
    with pytest.raises(DataError, match=message):
        score(written(tmp_path, files), TWO)


@pytest.mark.parametrize("files", [{"r.json": []}, {"001.txt": ""}, {"comp4_det_val_cat.txt": "\n"}])
def test_m4_no_detections_score_zero(tmp_path, files):
    with pytest.warns(YoloSdkWarning, match="no detections at all"):
        assert score(written(tmp_path, files), TWO).map == 0


@pytest.mark.parametrize("format", ["coco", "voc", "kitti"])
def test_a_trip_through_each_format_loses_nothing(tmp_path, format):
    data, found = random_case(1, names=("traffic light", "../x", "=1+1, 50%", "zone 2", "猫", "absent"))
    odd = [
        image(name, one.boxes, one.classes)
        for name, one in zip(("a b 1", "12 a", "a%20#,", "007"), data.split("val"), strict=False)
    ]
    data = dataset([*odd, *data.split("val")[4:]], data.names)
    before = scored(data, found)
    paths = write_results(before, tmp_path / "out", format)
    assert {path.parent for path in paths} == {tmp_path if format == "coco" else tmp_path / "out"}
    after = score(tmp_path / "out", data)
    np.testing.assert_allclose(as_rows(after), as_rows(before), rtol=0, atol=1e-6)
    assert after.per_class == before.per_class
    with pytest.raises(OutputError, match="already exists"):
        write_results(before, tmp_path / "out", format)


def test_d7_each_format_is_written_as_its_kit_reads_it(tmp_path):
    scores = scored(dataset([image("42", [A])], category_ids=(3, 90)), [(0, 1, 0.5, A)])
    [coco] = write_results(scores, tmp_path / "r.json")
    assert json.loads(coco.read_text()) == [{"image_id": 42, "category_id": 90, "bbox": [10, 10, 40, 40], "score": 0.5}]
    cat, dog = write_results(scores, tmp_path / "voc")
    assert (dog.name, cat.read_text()) == ("comp4_det_val_dog.txt", "")
    assert list(map(float, dog.read_text().split())) == [42, 0.5, 11, 11, 51, 51]
    [kitti] = write_results(scores, tmp_path / "kitti", "kitti")
    fields = kitti.read_text().split()
    assert (kitti.name, len(fields), fields[0], list(map(float, fields[4:8])), fields[15]) == (
        "42.txt",
        16,
        "dog",
        A,
        "0.5",
    )


def test_the_split_follows_the_detections(tmp_path):
    data = dataset({"train": [image("a", [A])], "val": [image("b", [A])], "test": [image("c", [A]), image("d", [A])]})
    written(tmp_path, {"c.txt": KITTI})
    scores = score(tmp_path, data)
    assert (scores.split, scores.images, scores.map) == ("test", 2, 0.5)
    with pytest.raises(DataError, match="no detection is for an image of split 'val'"):
        score(tmp_path, data, split="val")
    with pytest.warns(YoloSdkWarning, match="1 images outside split 'val'"):
        assert score(written(tmp_path, {"b.txt": KITTI}), data).map == 1
    assert score(tmp_path, data, split="all").map == 0.5


def test_a_stem_is_never_taken_for_another_images_id(tmp_path):
    data = dataset([replace(image("2", [A]), id="1"), replace(image("1", [B]), id="2")])
    assert score(written(tmp_path, {"r.json": [ENTRY | {"image_id": 1}]}), data).map == 0.5
    assert score(written(tmp_path, {"2.txt": KITTI}), data).map == 0.5


def test_d12_what_predict_gives_is_scored_by_name():
    found = Detections(
        np.float32([A, B]), np.float32([0.9, 0.8]), np.array([1, 0]), ("zebra", "airplane"), "images/a.jpg"
    )
    with pytest.warns(YoloSdkWarning, match="lacks: zebra"):
        assert score([found], dataset([image("a", [A])], ["aeroplane"])).map == 1


def test_the_forms_of_voc100s_detections_agree(cli):
    folder = shared("data/datasets/voc100")
    forms = ["abs_xyx2y2", "abs_xywh", "rel_xywh", "coco_format"]
    outcomes = [cli("score", folder / "dets" / form, folder, "--json") for form in forms]
    assert [outcome.code for outcome in outcomes] == [0] * 4, [outcome.err for outcome in outcomes]
    first = outcomes[0].json
    assert first["images"] == 100 and first["map"] > 0.5
    for outcome in outcomes[1:]:
        assert outcome.json["per_class"] == pytest.approx(first["per_class"], abs=1e-9)


def test_d12_numbers_in_another_order_are_refused_until_names_are_given(cli):
    folder = shared("data/datasets/voc100")
    arguments = "score", folder / "dets/abs_xywh", folder / "exports/coco_format_v1/instances_default.json", "--json"
    outcome = cli(*arguments)
    assert outcome.code == 2 and "--names" in outcome.err
    assert cli(*arguments, "--names", folder / "voc.names").json["map50"] > 0.5


@pytest.mark.filterwarnings("ignore::yolosdk.errors.YoloSdkWarning")
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.json", json.dumps([ENTRY] * 2)),
        (
            "r.json",
            json.dumps(
                {
                    "annotations": [ENTRY],
                    "images": [{"id": "001", "file_name": "001.jpg"}],
                    "categories": [{"id": 1, "name": "cat"}],
                }
            ),
        ),
        ("r.jsonl", json.dumps(LINE)),
        ("001.txt", KITTI * 2),
        ("001.txt", "0 .9 100 100 40 40\n1 .8 10 10 50 5\n"),
        ("cat.txt", "001 0.9 11 11 51 51\n002 0.8 11 11 51 51\n"),
    ],
)
def test_a_damaged_file_gives_a_score_or_a_named_error(tmp_path, name, text, capped):
    rng, tokens = random.Random(0), re.findall(r'"[^"]*"|[-.\w]+|\s|.', text)
    junk = [
        "",
        "null",
        "[]",
        "{}",
        "true",
        '""',
        '"x"',
        '"\\u0000"',
        "-1",
        "0",
        "1e308",
        "1e999",
        "9" * 400,
        "NaN",
        ",",
        ";",
        "\n",
        "\0",
        "²",
        "[[1]]",
    ]
    scored_some = False
    for _ in range(300):
        changed = tokens.copy()
        for _ in range(rng.randint(1, 2)):
            changed[rng.randrange(len(changed))] = rng.choice(junk)
        try:
            scores = score(written(tmp_path, {name: "".join(changed)}), TWO, protocol=rng.choice(["voc", "coco"]))
        except YoloSdkError as error:
            assert name in str(error)
        else:
            scored_some = True
            assert 0 <= scores.map <= 1
    assert scored_some
