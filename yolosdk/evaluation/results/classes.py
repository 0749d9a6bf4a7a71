"""Finding the dataset's class for each detection."""

import re
import warnings
from collections.abc import Sequence
from urllib.parse import unquote

import numpy as np

from yolosdk.data import ClassIndex, Dataset
from yolosdk.data.classes import abridged
from yolosdk.errors import DataError, YoloSdkWarning
from yolosdk.evaluation.results.raw import RawResults

WHOLE_NUMBER = re.compile(r"([-+]?\d{1,18})(?:[.,]0*)?", re.ASCII)


def find_classes(raw: RawResults, dataset: Dataset, names: Sequence[str] | None) -> tuple[np.ndarray, bool]:
    """Give each detection's class, or -1 where the dataset lacks it; and whether their order had to be assumed.

    Args:
        names: The detector's classes, which numbers then count in, from 0.
    """
    words = list(dict.fromkeys(raw.classes))
    numbers = {word: int(whole[1]) for word in words if (whole := WHOLE_NUMBER.fullmatch(word))}
    digits_are_names = raw.classes_by == "any" and names is None and set(words) <= set(dataset.names)
    numbered = bool(numbers) and raw.classes_by != "name" and not digits_are_names
    by_category = raw.classes_by == "category" and names is None
    meaning = dict(enumerate(dataset.names if names is None else names))
    if by_category:
        meaning = dict(zip(dataset.category_ids or range(1, len(meaning) + 1), dataset.names, strict=True))

    index, classes = ClassIndex(dataset.names), {}
    positions = {number: position for position, number in enumerate(meaning)}
    for word in words:
        if not numbered:
            own = index.find(word)
            classes[word] = index.find(unquote(word)) if own is None else own
        elif (number := numbers.get(word)) is not None and number in meaning:
            classes[word] = positions[number] if names is None else index.find(meaning[number])
        else:
            allowed = abridged(list(map(str, meaning)))
            raise DataError(
                f"{raw.place(raw.classes.index(word))}: class {word[:40]} is not one of {allowed}: "
                "correct it, or give the detector's own classes with --names"
            )

    if unknown := [meaning[numbers[word]] if numbered else word for word in words if classes[word] is None]:
        if len(unknown) == len(words):
            raise DataError(
                f"{raw.place(0)}: the detections' classes ({abridged(unknown)}) and the dataset's "
                f"({abridged(dataset.names)}) have no name in common: rename those of one side"
            )
        message = f"passed over the detections of classes that the dataset lacks: {abridged(unknown)}"
        warnings.warn(message, YoloSdkWarning, stacklevel=2)
    assumed = numbered and names is None and not (by_category and dataset.category_ids)
    known = {word: -1 if own is None else own for word, own in classes.items()}
    return np.array([known[word] for word in raw.classes], np.int64), assumed
