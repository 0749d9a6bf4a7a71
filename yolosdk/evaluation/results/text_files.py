"""Reading text results: a file for each class as in VOC, or for each image as in KITTI and many tools."""

import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from yolosdk.data import ClassIndex, Dataset, read_rows
from yolosdk.errors import DataError
from yolosdk.evaluation.results.raw import MAX_BYTES, RawResults

KITTI_NUMBERS = 15
KITTI_COLUMNS = [14, 3, 4, 5, 6]
VOC_NAME = re.compile(r"(?:comp\d_(?:[0-9a-f-]{36}_)?)?det_[^_]+_(.+)")


def read_text_results(files: Sequence[Path], dataset: Dataset) -> RawResults:
    owners = _voc_classes(files, dataset)
    count = 5 if owners else _row_length(files)
    words, own, numbers, places = [], [], [], []
    for path, owner in zip(files, owners or [path.stem for path in files], strict=True):
        for row in read_rows(path, count=count, max_bytes=MAX_BYTES):
            words.append(row.word)
            own.append(owner)
            numbers.append(row.numbers)
            places.append((path, row.line))

    def place(row: int) -> str:
        return "{}, line {}".format(*places[row])

    table = np.reshape(numbers, (-1, count))
    if owners:
        # VOC's pixels count from 1.
        return RawResults(words, own, table - [0, 1, 1, 1, 1], place, "conf-xyxy", "id", "name")
    if count == KITTI_NUMBERS:
        return RawResults(own, words, table[:, KITTI_COLUMNS], place, "conf-xyxy")
    return RawResults(own, words, table, place, None)


def _row_length(files: Sequence[Path]) -> int:
    first = next((rows[0] for path in files if (rows := read_rows(path, max_bytes=MAX_BYTES))), None)
    return KITTI_NUMBERS if first and len(first.numbers) >= KITTI_NUMBERS - 1 else 5


def _voc_classes(files: Sequence[Path], dataset: Dataset) -> list[str] | None:
    """Give each file's class, or None where the files are named after images."""
    samples = [sample for split in dataset.splits.values() for sample in split]
    images = {one.result_id for one in samples} | {one.image.stem for one in samples if isinstance(one.image, Path)}
    if any(path.stem in images for path in files):
        return None
    index = ClassIndex(dataset.names)

    def class_of(stem: str) -> str | None:
        if official := VOC_NAME.fullmatch(stem):
            return official[1]
        endings = [stem, *(stem[gap.end() :] for gap in re.finditer("_", stem))]
        # A number alone is more likely an image's than a class's.
        return next((end for end in endings if not end.isdecimal() and index.find(unquote(end)) is not None), None)

    classes = [class_of(path.stem) for path in files]
    if not any(classes):
        return None
    first: dict[str, Path] = {}
    for path, name in zip(files, classes, strict=True):
        if first.setdefault(name or path.stem, path) != path:
            raise DataError(
                f"{path}: {first[name or path.stem].name} holds {name!r} too: keep one run's files in a folder"
            )
    return list(first)
