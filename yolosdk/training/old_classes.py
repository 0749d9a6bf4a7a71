"""Adding classes without forgetting the others: the starting model labels its own classes in the new images."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from yolosdk.backend.numpy_ops import NumpyOps
from yolosdk.data import ClassIndex, Dataset, Sample
from yolosdk.errors import TrainingError
from yolosdk.inference import DetectOptions, Detector
from yolosdk.ops import Boxes, best_overlap
from yolosdk.progress import track
from yolosdk.spec import ModelSpec

CONFIDENCE = 0.25
SAME_OBJECT_IOU = 0.45


def united_names(spec: ModelSpec, dataset: Dataset) -> tuple[str, ...]:
    """Give the model's classes, then those of the dataset that it lacks."""
    if spec.names is None:
        raise TrainingError("keeping the model's classes needs their names: give them with --names")
    index = ClassIndex(spec.names)
    return (*spec.names, *(name for name in dataset.names if index.find(name) is None))


def model_labels(detector: Detector, dataset: Dataset) -> np.ndarray:
    """Label the training images with the classes that only the model knows.

    Returns:
        float32 [N, 6]: the image's place in the split, xyxy, and the class.
    """
    index = ClassIndex(detector.spec.class_names)
    labelled = [number for number in map(index.find, dataset.names) if number is not None]
    rows = [np.zeros((0, 6))]
    for place, sample in enumerate(track(dataset.split("train"), "Labelling the old classes")):
        [found] = detector.detect([sample.read(detector.spec.channels)], DetectOptions(conf=CONFIDENCE))
        found = found[~np.isin(found.class_id, labelled)]
        if len(found) and len(sample.boxes):
            # The model takes an object of a new class for the nearest old one.
            boxes, truths = _boxes(found.xyxy), _boxes(sample.boxes)
            found = found[
                best_overlap(NumpyOps(), boxes, truths, np.ones((1, len(sample.boxes)), bool)).iou[0] < SAME_OBJECT_IOU
            ]
        rows.append(np.column_stack([np.full(len(found), place), found.xyxy, found.class_id]))
    return np.concatenate(rows).astype(np.float32)


def with_model_labels(dataset: Dataset, names: tuple[str, ...], labels: np.ndarray) -> Sequence[Sample]:
    """Give the training samples with their classes numbered as in `names`, and with the model's labels added."""
    index = ClassIndex(names)
    renumbered = np.array([index.find(name) for name in dataset.names])
    samples = dataset.split("train")
    added = np.split(labels, np.searchsorted(labels[:, 0], np.arange(1, len(samples))))
    return [
        replace(
            sample,
            boxes=np.concatenate([sample.boxes, own[:, 1:5]]),
            classes=np.concatenate([renumbered[sample.classes], own[:, 5].astype(int)]),
            difficult=None,
            areas=None,
            unclipped=None,
        )
        for sample, own in zip(samples, added, strict=True)
    ]


def _boxes(xyxy: np.ndarray) -> Boxes:
    low, high = xyxy.T[None, :2].astype(np.float32), xyxy.T[None, 2:].astype(np.float32)
    return Boxes((low + high) / 2, high - low)
