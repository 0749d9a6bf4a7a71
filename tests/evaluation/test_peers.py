"""Agreement with the published scores, with pycocotools and with GluonCV."""

from importlib import import_module

import numpy as np
import pytest

from tests.evaluation.cases import random_case, scored
from tests.support import shared


@pytest.mark.parametrize(("protocol", "published"), [("voc", 0.245687), ("voc07", 0.268398)])
def test_padillas_published_scores(cli, protocol, published):
    folder = shared("data/scores/padilla")
    outcome = cli(
        "score", folder / "detections", folder / "groundtruths", "--protocol", protocol, "--match-iou", 0.3, "--json"
    )
    assert outcome.code == 0, outcome.err
    assert outcome.json["map"] == outcome.json["per_class"]["person"] == pytest.approx(published, abs=1e-6)
    assert outcome.json["images"] == 7


def test_cocos_published_scores(cli):
    folder = shared("data/scores/coco")
    results, truths = folder / "instances_val2014_fakebbox100_results.json", folder / "sampled_gts_bbox_area.json"
    outcome = cli("score", results, truths, "--json")
    assert outcome.code == 0, outcome.err
    assert (outcome.json["protocol"], outcome.json["images"]) == ("coco", 100)
    assert (outcome.json["map"], outcome.json["map50"]) == pytest.approx((0.503647, 0.696973), abs=1e-6)


def pycocotools_scores(data, found):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    samples, annotations = data.split("val"), []
    for one in samples:
        rows = [*zip(one.boxes, one.classes, one.areas, strict=True)]
        rows += [(box, own, None) for box, own in zip(one.ignore_boxes, one.ignore_classes, strict=True)]
        for (x1, y1, x2, y2), own, area in rows:
            place = {"id": len(annotations) + 1, "image_id": int(one.id), "category_id": int(own)}
            annotations.append(place | {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": area or 1, "iscrowd": area is None})
    truths = COCO()
    categories = [{"id": index} for index in range(len(data.names))]
    truths.dataset = {
        "images": [{"id": int(one.id)} for one in samples],
        "annotations": annotations,
        "categories": categories,
    }
    truths.createIndex()
    ids = [int(samples[index].id) for index in found.image]
    peer = COCOeval(
        truths, truths.loadRes(np.column_stack([ids, found.xywh, found.confidence, found.class_id])), "bbox"
    )
    peer.evaluate()
    peer.accumulate()
    peer.summarize()
    return peer


@pytest.mark.parametrize(("seed", "most"), [(0, 30), (1, 30), (2, 30), (3, 30), (4, 600)])
def test_coco_agrees_with_pycocotools(seed, most):
    data, found = random_case(seed, crowds=True, ties=seed % 2, most=most)
    scores, peer = scored(data, found, "coco"), pycocotools_scores(data, found)
    np.testing.assert_allclose([scores.map, scores.map50, *scores.summary.values()], peer.stats, rtol=0, atol=1e-12)
    per_class = [-1 if ap is None else ap for ap in scores.per_class.values()]
    np.testing.assert_allclose(per_class, peer.eval["precision"][..., 0, -1].mean(axis=(0, 1)), rtol=0, atol=1e-12)


@pytest.mark.mxnet
@pytest.mark.parametrize("protocol", ["voc", "voc07"])
@pytest.mark.parametrize("threshold", [0.3, 0.5, 0.75])
@pytest.mark.parametrize("seed", range(5))
def test_voc_agrees_with_gluoncv(seed, threshold, protocol):
    import_module("yolosdk_mxnet.framework")
    from gluoncv.utils.metrics.voc_detection import VOC07MApMetric, VOCMApMetric

    data, found = random_case(seed, difficult=0.15)
    peer = (VOCMApMetric if protocol == "voc" else VOC07MApMetric)(threshold, list(data.names))
    for index, one in enumerate(data.split("val")):
        own = found[found.image == index]
        peer.update(
            *(
                column[None]
                for column in (own.xyxy, own.class_id, own.confidence, one.boxes, one.classes, one.difficult)
            )
        )
    # GluonCV's levels 0.3, 0.6 and 0.7 are a hair too high. A hair more recall makes up for just that.
    recalls, precisions = peer._recall_prec()
    nudge = 1e-12 if protocol == "voc07" else 0
    expected = [
        None if recall is None else peer._average_precision(recall + nudge, precision)
        for recall, precision in zip(recalls, precisions, strict=True)
    ]
    assert list(scored(data, found, protocol, match_iou=threshold).per_class.values()) == pytest.approx(
        expected, abs=1e-12
    )
