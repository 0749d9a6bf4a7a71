"""Small datasets and detections for the evaluation tests."""

from pathlib import Path

import numpy as np

from yolosdk.data import Dataset, Sample
from yolosdk.evaluation import Scores
from yolosdk.evaluation.protocol import Protocol
from yolosdk.evaluation.tables import Results

A, B, FAR = [10, 10, 50, 50], [100, 100, 160, 150], [300, 300, 340, 340]


def image(name, boxes=(), classes=None, **fields):
    boxes = np.array(boxes, float).reshape(-1, 4)
    classes = np.zeros(len(boxes), int) if classes is None else np.array(classes, int)
    fields = {key: np.array(value) for key, value in fields.items()}
    return Sample(name, Path(f"images/{name}.jpg"), (400, 500), boxes, classes, **fields)


def dataset(samples, names=("cat", "dog"), **fields):
    return Dataset(tuple(names), samples if isinstance(samples, dict) else {"val": samples}, source="set", **fields)


def scored(data, rows, protocol="voc", **rules):
    """Score rows of (image index, class, confidence, box), or a `Results`."""
    if not isinstance(rows, Results):
        table = np.array([[*row[:3], *row[3]] for row in rows], float).reshape(-1, 7)
        rows = Results(table[:, 0].astype(int), table[:, 1].astype(int), table[:, 3:], table[:, 2])
    return Scores(rows, data, "val", data.split("val"), Protocol(protocol, **rules))


def random_case(seed, *, names=("a", "b", "c", "absent"), difficult=0.0, crowds=False, ties=False, most=30):
    """Boxes lie on a coarse grid, so that equal overlaps and overlaps of exactly a threshold occur."""
    rng = np.random.default_rng(seed)

    def boxes(count):
        low = rng.integers(2, 20, (count, 2)) * 10.0
        return np.hstack([low, low + rng.integers(2, 16, (count, 2)) * 10])

    samples, found = [], []
    for number in rng.permutation(25):
        count, regions = rng.integers(0, 9), rng.integers(0, 3) * crowds
        truths, classes = boxes(count), rng.integers(0, len(names) - 1, count)
        area = (truths[:, 2:] - truths[:, :2]).prod(axis=1) * rng.uniform(0.3, 1, count)
        fields = {"ignore_boxes": boxes(regions), "ignore_classes": rng.integers(0, len(names), regions)}
        samples.append(
            image(str(number), truths, classes, difficult=rng.random(count) < difficult, areas=area, **fields)
        )
        near, stray = rng.integers(0, max(count, 1), rng.integers(0, 3) * count), rng.integers(0, most)
        xyxy = np.vstack([truths[near] + rng.integers(-1, 2, (len(near), 4)) * 5, boxes(stray)])
        confidence = np.concatenate([rng.uniform(0.2, 1, len(near)), rng.uniform(0, 0.7, stray)])
        own = np.concatenate([classes[near], rng.integers(0, len(names), stray)])
        found.append((xyxy, confidence.round(1) if ties else confidence, own))
    return dataset(samples, names), Results.of(found)
