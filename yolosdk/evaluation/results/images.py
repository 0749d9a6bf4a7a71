"""Finding the image that a detection names, and the split that the detections are for."""

import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from yolosdk.data import Dataset, Sample
from yolosdk.errors import DataError, YoloSdkWarning
from yolosdk.evaluation.results.raw import RawResults

ELSEWHERE, AMBIGUOUS = -1, -2


class Naming(NamedTuple):
    """One way to name images: a sample's key, and the key that a detection's text stands for."""

    of_sample: Callable[[Sample], str]
    of_text: Callable[[str], str]


def _file(sample: Sample) -> str:
    return str(sample.image) if isinstance(sample.image, Path) else sample.id


def _tail(path: str, parts: int = 1) -> str:
    return "/".join(path.replace("\\", "/").split("/")[-parts:])


def _stem(path: str) -> str:
    return _tail(path).rsplit(".", 1)[0]


def _number(text: str) -> str:
    """Spreadsheets, and tools that write COCO's results, turn the stem 000012 into 12."""
    return text.lstrip("0") if text.isdecimal() else text


def _by_path(key: Callable[[str], str]) -> Naming:
    return Naming(lambda sample: key(_file(sample)), key)


BY_ID = [
    Naming(lambda one: one.result_id, str),
    Naming(lambda one: one.result_id, unquote),
    Naming(lambda one: one.id, unquote),
]
BY_FILE = [
    _by_path(os.path.abspath),
    _by_path(lambda path: _tail(path, 2)),
    _by_path(_tail),
    Naming(lambda one: _stem(_file(one)), str),
    Naming(lambda one: _stem(_file(one)), unquote),
    _by_path(_stem),
    Naming(lambda one: _number(_stem(_file(one))), _number),
]


def find_images(raw: RawResults, dataset: Dataset, split: str | None) -> tuple[str, Sequence[Sample], np.ndarray]:
    """Give the split, its samples and each detection's index among them, which is -1 for an image of another split.

    With no split named, it is the first that holds every image named, starting from the dataset's default.
    """
    texts = list(dict.fromkeys(raw.images))
    naming = _naming(raw, texts, dataset)
    keys = {text: naming.of_text(text) for text in texts}

    def lookup(samples: Sequence[Sample]) -> dict[str, int]:
        index: dict[str, int] = {}
        for position, key in enumerate(map(naming.of_sample, samples)):
            index[key] = AMBIGUOUS if key in index else position
        return {text: index.get(key, ELSEWHERE) for text, key in keys.items()}

    if split is None:
        whole = (
            name
            for name in (dataset.default_split, *dataset.splits)
            if ELSEWHERE not in lookup(dataset.split(name)).values()
        )
        split = next(whole, dataset.default_split)
        if dataset.split_seed is not None and texts and ELSEWHERE not in lookup(dataset.split("val")).values():
            message = (
                "all images are scored, but only those of the seeded split have detections: did you mean --split val?"
            )
            warnings.warn(message, YoloSdkWarning, stacklevel=2)
    samples = dataset.split(split)
    positions = lookup(samples)
    for text in texts:
        if positions[text] == AMBIGUOUS:
            raise DataError(
                f"{raw.place(raw.images.index(text))}: several images of split {split!r} are called {text!r}: "
                "score one split with --split, or name images by their ids"
            )
    if others := sum(position == ELSEWHERE for position in positions.values()):
        if others == len(texts):
            raise DataError(f"{raw.place(0)}: no detection is for an image of split {split!r}: give another --split")
        message = f"passed over the detections for {others:,} images outside split {split!r}: --split all scores them"
        warnings.warn(message, YoloSdkWarning, stacklevel=2)
    return split, samples, np.array([positions[text] for text in raw.images], np.int64)


def _naming(raw: RawResults, texts: list[str], dataset: Dataset) -> Naming:
    """Find one way of naming that explains every text. Mixing ways could take one image's stem for another's id."""
    samples = [sample for split in dataset.splits.values() for sample in split]
    fewest = texts
    for naming in BY_ID + BY_FILE if raw.images_by == "id" else BY_FILE + BY_ID:
        known = set(map(naming.of_sample, samples))
        unknown = [text for text in texts if naming.of_text(text) not in known]
        if not unknown:
            return naming
        fewest = min(fewest, unknown, key=len)
    raise DataError(
        f"{raw.place(raw.images.index(fewest[0]))}: {dataset.source} has no image {fewest[0]!r} ({len(fewest):,} of "
        f"{len(texts):,} are unknown): check that the detections are for this dataset"
    )
