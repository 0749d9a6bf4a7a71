import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.evaluation.cases import A, B, dataset, image, scored
from tests.support import shared
from yolosdk.errors import DataError, OutputError, YoloSdkWarning
from yolosdk.evaluation import evaluate
from yolosdk.evaluation.protocol import default_protocol
from yolosdk.inference import Detections
from yolosdk.spec import ModelSpec


class FaintDetector:
    """Finds its class 0 at A and its class 1 at B, with a confidence of 0.01, on images that are not black."""

    def __init__(self, names, count=2):
        self.spec = ModelSpec.preset("yolov3-tiny", num_classes=count).replace(names=names)
        self.batches = []

    def detect(self, images, options):
        self.batches.append(len(images))
        found = Detections(np.float32([A, B]), np.float32([0.01, 0.01]), np.arange(2))
        return [found[(found.confidence > options.conf) & pixels.any()] for pixels in images]


def in_memory(name, boxes=(), classes=None):
    return replace(image(name, boxes, classes), image=np.full((400, 500, 3), len(boxes), np.uint8))


@pytest.mark.parametrize("protocol", ["voc07", "voc", "coco"])
def test_m2_faint_detections_count_and_batches_keep_their_order(protocol, capsys):
    data = dataset([in_memory(str(index), [A, B] * (index % 3 == 0), [0, 1] * (index % 3 == 0)) for index in range(10)])
    detector = FaintDetector(("cat", "dog"))
    scores = evaluate(detector, data, protocol=protocol, quiet=True)
    assert scores.map == pytest.approx(1) and scores.to_json()["conf"] <= 0.005
    assert detector.batches == [4, 4, 2]
    assert capsys.readouterr() == ("", "")


def test_d12_classes_are_matched_by_name():
    data = dataset([in_memory("a", [A, B], [1, 0])], ["sofa", "aeroplane"])
    assert evaluate(FaintDetector(("airplane", "couch")), data).map == 1
    with pytest.warns(YoloSdkWarning, match="no class for 'sofa'"):
        assert evaluate(FaintDetector(("airplane", "zebra")), data).per_class == {"sofa": 0, "aeroplane": 1}
    with pytest.raises(DataError, match="no name in common"):
        evaluate(FaintDetector(("cow", "zebra")), data)


def test_d12_a_model_without_names_matches_by_number_only_if_the_counts_agree():
    data = dataset([in_memory("a", [A, B], [0, 1])])
    with pytest.warns(YoloSdkWarning, match="by position"):
        assert evaluate(FaintDetector(None), data).map == 1
    with pytest.raises(DataError, match="--names"):
        evaluate(FaintDetector(None, 3), data)


@pytest.mark.parametrize(
    ("format", "folder", "protocol"),
    [
        ("coco", "x", "coco"),
        ("yolo", "x", "coco"),
        ("voc", "VOC2007", "voc07"),
        ("voc", "VOC2012", "voc"),
        ("kitti", "x", "voc"),
    ],
)
def test_the_default_protocol_follows_the_format(format, folder, protocol):
    samples = [replace(image("a"), image=Path(folder, "JPEGImages/a.jpg"))]
    assert default_protocol(dataset(samples, format=format), samples) == protocol


def test_a_report_keeps_names_as_text_and_replaces_only_a_report(tmp_path):
    names = ["=1+1", r"$\bad{$", "_猫"]
    scores = scored(dataset([image("a", [A, B], [0, 1])], names), [(0, 0, 0.9, A), (0, 2, 0.95, B)])
    paths = scores.save(tmp_path)
    assert scores.save(tmp_path) == paths
    assert json.loads((tmp_path / "scores.json").read_text()) == scores.to_json()
    table = list(csv.reader((tmp_path / "per_class.csv").read_text("utf-8-sig").splitlines()))
    assert table[1] == ["'=1+1", "1", "1.0", "1.0", "1.0", "1.0"] and table[3] == ["_猫", "0", "0.0", "", "", ""]
    for name in ("precision_recall.png", "confusion.png"):
        with Image.open(tmp_path / name) as picture:
            assert picture.width > 300
    (tmp_path / "scores.json").write_text("[]")
    with pytest.raises(OutputError, match="not from an earlier report"):
        scores.save(tmp_path)


def test_eval_agrees_with_scoring_its_results_and_those_of_predict(cli, tmp_path):
    model = next(shared("data/models/yolo-fastest").rglob("yolo-fastest-1.1.cfg"))
    names, data = shared("data/models/yolov3-tiny/coco.names"), shared("data/datasets/tiny-coco")
    (tmp_path / "shown.toml").write_text("conf = 0.5")
    common = "--names", names, "--backend", "onnx", "--json"
    ran = cli(
        "eval",
        model,
        data,
        *common,
        "--min-conf",
        0.05,
        "--save-results",
        tmp_path / "r.json",
        "--config",
        tmp_path / "shown.toml",
    )
    assert ran.code == 0, ran.err
    assert (ran.json["protocol"], ran.json["images"], ran.json["conf"]) == ("coco", 50, 0.05)
    assert ran.json["map50"] > 0.2

    predicted = cli("predict", model, next(data.rglob("*.jpg")).parent, *common, "--conf", 0.05)
    (tmp_path / "r.jsonl").write_text(predicted.out)
    for results in ("r.json", "r.jsonl"):
        assert cli("score", tmp_path / results, data, "--json").json["per_class"] == pytest.approx(
            ran.json["per_class"], abs=1e-6
        )
    table = cli("score", tmp_path / "r.json", data).out
    assert f"mAP {ran.json['map']:.4f}: COCO 101-point AP at IoU 0.5 to 0.95, over 50 images" in table
