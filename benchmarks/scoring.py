"""Mean average precision over 5,000 images with 100 detections each, against GluonCV and faster-coco-eval.

Each side starts from the form that it takes in memory. GluonCV's rows need MXNet's environment.
"""

from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, Settings, measure, run
from yolosdk.data import Dataset, Sample
from yolosdk.evaluation import Scores
from yolosdk.evaluation.protocol import Protocol
from yolosdk.evaluation.tables import Results

OBJECTS, DETECTIONS, NEAR = 8, 100, 30


class Case:
    """Of each image's detections, `NEAR` lie close to an object of their class, and the others anywhere."""

    def __init__(self, images: int, classes: int) -> None:
        rng = np.random.default_rng(0)

        def boxes(count: int) -> np.ndarray:
            low = rng.uniform(0, 400, (images, count, 2))
            return np.concatenate([low, low + rng.uniform(16, 200, low.shape)], axis=2)

        self.truths, self.classes = boxes(OBJECTS), rng.integers(0, classes, (images, OBJECTS))
        self.boxes, self.labels = boxes(DETECTIONS), rng.integers(0, classes, (images, DETECTIONS))
        self.confidence = rng.random((images, DETECTIONS))
        near = np.arange(images)[:, None], rng.integers(0, OBJECTS, (images, NEAR))
        self.boxes[:, :NEAR] = self.truths[near] + rng.uniform(-7, 7, (images, NEAR, 4))
        self.labels[:, :NEAR] = self.classes[near]
        self.confidence[:, :NEAR] **= 0.3
        pairs = enumerate(zip(self.truths, self.classes, strict=True))
        self.samples = [Sample(str(index), Path(f"{index}.jpg"), (600, 600), *labels) for index, labels in pairs]
        self.dataset = Dataset(tuple(map(str, range(classes))), {"val": self.samples})

    def ours(self, protocol: str) -> float:
        results = Results.of(list(zip(self.boxes, self.confidence, self.labels, strict=True)))
        return Scores(results, self.dataset, "val", self.samples, Protocol(protocol)).map


def gluoncv_row(case: Case, settings: Settings) -> Row:
    import_module("yolosdk_mxnet.framework")
    from gluoncv.utils.metrics.voc_detection import VOCMApMetric

    def peer() -> float:
        metric = VOCMApMetric()
        metric.update(case.boxes, case.labels, case.confidence, case.truths, case.classes, np.zeros_like(case.classes))
        return metric.get()[1]

    np.testing.assert_allclose(case.ours("voc"), peer(), rtol=0, atol=1e-9)
    work = f"VOC all-point mAP, {len(case.samples):,} images, 20 classes"
    return Row(work, measure(lambda: case.ours("voc"), settings), "GluonCV", measure(peer, settings).ms, target=10)


def coco_row(case: Case, settings: Settings) -> Row:
    from faster_coco_eval import COCO, COCOeval_faster

    def entries(boxes: np.ndarray, classes: np.ndarray) -> list[dict]:
        return [
            {"image_id": image, "category_id": own, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for image, rows in enumerate(zip(boxes.tolist(), classes.tolist(), strict=True))
            for (x1, y1, x2, y2), own in zip(*rows, strict=True)
        ]

    annotations = [
        entry | {"id": number, "area": entry["bbox"][2] * entry["bbox"][3], "iscrowd": 0}
        for number, entry in enumerate(entries(case.truths, case.classes), 1)
    ]
    scored = zip(entries(case.boxes, case.labels), case.confidence.ravel().tolist(), strict=True)
    detections = [entry | {"score": score} for entry, score in scored]
    images, categories = ([{"id": index} for index in range(len(kind))] for kind in (case.samples, case.dataset.names))

    def peer() -> float:
        truths = COCO({"images": images, "categories": categories, "annotations": annotations})
        evaluator = COCOeval_faster(truths, truths.loadRes(detections), "bbox", print_function=lambda *_: None)
        evaluator.run()
        return evaluator.stats[0]

    np.testing.assert_allclose(case.ours("coco"), peer(), rtol=0, atol=1e-9)
    work, ours = f"COCO mAP, {len(case.samples):,} images, 80 classes", measure(lambda: case.ours("coco"), settings)
    return Row(work, ours, "faster-coco-eval", measure(peer, settings).ms, target=1)


def rows(settings: Settings) -> Iterator[Row]:
    images = 100 if settings.quick else 5000
    if find_spec("gluoncv"):
        yield gluoncv_row(Case(images, 20), settings)
    elif find_spec("faster_coco_eval"):
        yield coco_row(Case(images, 80), settings)


if __name__ == "__main__":
    run(rows)
