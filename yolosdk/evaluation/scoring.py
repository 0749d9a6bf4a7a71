"""Scoring detections that were made earlier, with no model and no images."""

import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from yolosdk.data import Dataset
from yolosdk.errors import DataError, YoloSdkWarning
from yolosdk.evaluation.matching import Matcher
from yolosdk.evaluation.protocol import Protocol, default_protocol
from yolosdk.evaluation.results.classes import find_classes
from yolosdk.evaluation.results.columns import read_columns
from yolosdk.evaluation.results.images import find_images
from yolosdk.evaluation.results.json_files import read_json_results
from yolosdk.evaluation.results.raw import RawResults
from yolosdk.evaluation.results.text_files import read_text_results
from yolosdk.evaluation.scores import Scores
from yolosdk.evaluation.tables import Results, Truths
from yolosdk.files import StrPath

if TYPE_CHECKING:
    from yolosdk.inference import Detections

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
ENOUGH_OBJECTS, LEAST_AGREEMENT = 10, 0.25
"""Of so many objects that are found at all, any working detector gives this share the right class."""


def score(
    detections: "StrPath | Iterable[Detections]",
    dataset: Dataset,
    *,
    split: str | None = None,
    protocol: str | None = None,
    match_iou: float | None = None,
    max_detections: int | None = None,
    names: Sequence[str] | None = None,
    columns: str | None = None,
) -> Scores:
    """Score a results file or folder, or what `predict` gave for the dataset's files.

    Args:
        split: By default the first that holds all the detections' images.
        max_detections: COCO's limit for each image and class, in place of 100.
        names: The detector's classes, where the results give classes by number.
        columns: The order of the numbers in text files for each image, such as `conf-xywh` or `cxcywh-conf`.
    """
    raw = _read(Path(detections), dataset) if isinstance(detections, str | os.PathLike) else _given(detections)
    if not raw.images:
        warnings.warn("there are no detections at all, so every score is 0", YoloSdkWarning, stacklevel=2)
    split, samples, image = find_images(raw, dataset, split)
    rules = Protocol(protocol or default_protocol(dataset, samples), match_iou, max_detections)
    class_id, order_assumed = find_classes(raw, dataset, names)
    kept = (image >= 0) & (class_id >= 0)

    def objects_met(found: Results) -> tuple[np.ndarray, np.ndarray]:
        """Give the class of each object that is found at all, and the class that it is given."""
        truths = Truths.of(samples, len(dataset.names))
        matcher = Matcher(found, truths, 0, any_class=True)
        hit = matcher.judge(0.5).hit
        return truths.class_id[matcher.nearest[hit]], found.class_id[hit]

    def count_met(boxes: np.ndarray) -> int:
        return len(objects_met(Results(image, class_id, boxes, np.zeros(len(image)))[kept])[0])

    sizes = np.reshape([sample.size[::-1] for sample in samples], (-1, 2))[image]
    confidence, boxes = read_columns(raw, sizes, columns, count_met)
    results = Results(image, class_id, boxes, confidence)[kept]
    if order_assumed:
        agree = np.equal(*objects_met(results))
        if len(agree) >= ENOUGH_OBJECTS and agree.mean() < LEAST_AGREEMENT:
            raise DataError(
                f"{raw.place(0)}: the class numbers seem not to follow the dataset's order, since only {agree.sum()} "
                f"of {len(agree)} objects that are found get their class: give the detector's classes with --names"
            )
    return Scores(results, dataset, split, samples, rules)


def _read(path: Path, dataset: Dataset) -> RawResults:
    if not path.is_dir():
        return read_text_results([path], dataset) if path.suffix.lower() == ".txt" else read_json_results(path)
    files = sorted(file for file in path.glob("[!.]*") if file.name != "classes.txt")
    if texts := [file for file in files if file.suffix.lower() == ".txt"]:
        return read_text_results(texts, dataset)
    others = [file for file in files if file.suffix.lower() in JSON_SUFFIXES]
    if len(others) != 1:
        raise DataError(
            f"{path}: holds no .txt files and {len(others)} JSON files: name the results' own file or folder"
        )
    return read_json_results(others[0])


def _given(detections: "Iterable[Detections]") -> RawResults:
    each = list(detections)
    images = [found.source for found in each for _ in range(len(found))]
    classes = [name for found in each for name in found.class_name]
    numbers = np.concatenate([np.empty((0, 5)), *(np.column_stack([found.confidence, found.xyxy]) for found in each)])
    named = any(name != str(number) for found in each[:1] for number, name in enumerate(found.names))
    return RawResults(
        images, classes, numbers, lambda row: f"detection {row + 1}", "conf-xyxy", "file", "name" if named else "any"
    )
