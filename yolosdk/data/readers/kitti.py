"""KITTI's raw object labels: a type, truncation, occlusion, an angle, the box, and seven numbers in 3-D."""

from functools import partial
from pathlib import Path

from pydantic import Field

from yolosdk.data.builder import NO_AREA, PLAIN, REGION, Builder, Label
from yolosdk.data.dataset import ANY_CLASS, Dataset
from yolosdk.data.names import find_class_list
from yolosdk.data.options import ReadOptions
from yolosdk.data.readers.label_files import Parsed, add_label_files
from yolosdk.data.readers.layout import folders_in
from yolosdk.data.rows import read_rows
from yolosdk.data.source import Source, nearest_branches
from yolosdk.data.vocabulary import Vocabulary
from yolosdk.errors import DataError

DONT_CARE = "DontCare"


class KittiOptions(ReadOptions):
    """An object past a limit becomes an ignore region of its class: it is no positive, and finding it is no fault."""

    max_truncation: float = Field(default=1, ge=0, le=1)
    max_occlusion: int = Field(default=3, ge=0, le=3)
    """0 is fully visible, 1 partly hidden, 2 largely hidden, and 3 unknown."""
    min_height: float = Field(default=0, ge=0)
    """In pixels."""


def read_kitti(source: Source, options: KittiOptions) -> Dataset:
    builder = Builder("kitti", source.location, options)
    folders = nearest_branches(folders_in(source, "kitti"))
    if not options.names and (names := find_class_list(source, folders)):
        builder.vocabulary.declared = [name for name in names if name.lower() != DONT_CARE.lower()]
    add_label_files(builder, source, folders, ".txt", partial(_parse, vocabulary=builder.vocabulary, options=options))
    return builder.finish()


def _parse(path: Path, vocabulary: Vocabulary, options: KittiOptions) -> Parsed:
    labels: list[Label] = []
    for line, name, numbers in read_rows(path):
        if len(numbers) not in (14, 15):
            raise DataError(
                f"{path}, line {line}: expected a type and 14 numbers, found {len(numbers)}: correct the row"
            )
        truncation, occlusion, _, x1, y1, x2, y2 = numbers[:7]
        if name.lower() == DONT_CARE.lower():
            labels.append((x1, y1, x2, y2, ANY_CLASS, REGION, NO_AREA))
            continue
        within = (
            min(truncation, 1) <= options.max_truncation
            and min(occlusion, 3) <= options.max_occlusion
            and abs(y2 - y1) >= options.min_height
        )
        spelling = vocabulary.number(name, f"{path}, line {line}")
        labels.append((x1, y1, x2, y2, spelling, PLAIN if within else REGION, NO_AREA))
    return Parsed(labels)
