"""Running a detector over a split, and scoring what it finds."""

import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np

from yolosdk.data import Dataset, Sample, match_classes
from yolosdk.errors import ConfigError, DataError, YoloSdkWarning
from yolosdk.evaluation.protocol import Protocol, default_protocol
from yolosdk.evaluation.scores import Scores
from yolosdk.evaluation.tables import Results
from yolosdk.progress import track
from yolosdk.spec import ModelSpec, Size

if TYPE_CHECKING:
    from yolosdk.inference import Detector

COCO_CONF, VOC_CONF = 0.001, 0.005


def evaluate(
    detector: "Detector",
    dataset: Dataset,
    *,
    split: str | None = None,
    protocol: str | None = None,
    match_iou: float | None = None,
    imgsz: Size | int | None = None,
    conf: float | None = None,
    iou: float | None = None,
    rect: bool = False,
    max_detections: int | None = None,
    batch: int = 4,
    quiet: bool = False,
) -> Scores:
    """Score a detector on one split.

    Args:
        protocol: `voc07`, `voc` or `coco`. By default it follows the dataset's format.
        match_iou: The IoU that makes a detection a hit, in place of the protocol's own.
        conf: The lowest confidence that is scored: by default 0.001 under `coco`, and else 0.005.
        iou: The NMS threshold, by default the model's.
        max_detections: The most that is kept for an image. It also replaces COCO's limit of 100 for each class.
        quiet: Show no progress bar.
    """
    from yolosdk.inference import DetectOptions

    if batch < 1:
        raise ConfigError(f"the batch is {batch}: use 1 or more")
    dataset, split = _chosen_split(detector.spec, dataset, split)
    samples = dataset.split(split)
    rules = Protocol(protocol or default_protocol(dataset, samples), match_iou, max_detections)
    to_dataset = _dataset_classes(detector.spec, dataset, samples)
    if conf is None:
        conf = COCO_CONF if rules.name == "coco" else VOC_CONF
    options = DetectOptions(conf=conf, iou=iou, imgsz=imgsz, rect=rect, max_detections=max_detections)

    batches = _read_ahead(samples, batch, detector.spec.channels)
    found = [
        (one.xyxy, one.confidence, to_dataset[one.class_id])
        for images in (batches if quiet else track(batches, "Evaluating", -(-len(samples) // batch)))
        for one in detector.detect(images, options)
    ]
    results = Results.of(found)
    return Scores(results[results.class_id >= 0], dataset, split, samples, rules, conf)


def _chosen_split(spec: ModelSpec, dataset: Dataset, split: str | None) -> tuple[Dataset, str]:
    """Where a dataset has no `val`, that name means the images that training holds out."""
    if split == "val" and "val" not in dataset.splits:
        return dataset.for_training(), split
    if split is None and spec.trained_on and dataset.default_split == "all":
        divided = dataset.for_training()
        if divided.fingerprint() == spec.trained_on:
            return divided, "val"
    return dataset, split or dataset.default_split


def _dataset_classes(spec: ModelSpec, dataset: Dataset, samples: Sequence[Sample]) -> np.ndarray:
    """Give the dataset's class for each of the model's, or -1."""
    count = spec.detection.num_classes
    if spec.names is None and count != len(dataset.names):
        raise DataError(
            f"the model has {count} classes without names, and {dataset.source} has {len(dataset.names)}: "
            "give the model's class names with --names"
        )
    to_dataset, unknown = np.full(count, -1), set()
    for own, index in enumerate(match_classes(spec.class_names, dataset.names)):
        if index is None or to_dataset[index] >= 0:
            unknown.add(own)
        else:
            to_dataset[index] = own
    if unknown := unknown and unknown & {int(index) for sample in samples for index in sample.classes}:
        listed = ", ".join(repr(dataset.names[index]) for index in sorted(unknown))
        warnings.warn(f"the model has no class for {listed}: each scores 0", YoloSdkWarning, stacklevel=3)
    return to_dataset


def _read_ahead(samples: Sequence[Sample], batch: int, channels: int) -> Iterator[list[np.ndarray]]:
    """Decode the next batch while the caller works on this one."""

    def read(index: int) -> np.ndarray:
        return samples[index].read(channels)

    with ThreadPoolExecutor(min(batch, 8), "yolosdk-evaluation") as pool:
        current = None
        for start in range(0, len(samples), batch):
            coming = pool.map(read, range(start, min(start + batch, len(samples))))
            if current is not None:
                yield list(current)
            current = coming
        if current is not None:
            yield list(current)
