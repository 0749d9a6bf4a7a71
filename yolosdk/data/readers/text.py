"""Plain rows of a class name and a box in pixels, one file for each image, as mAP tools take their truths."""

from pathlib import Path
from typing import Literal

from yolosdk.data.builder import NO_AREA, PLAIN, Builder, Label
from yolosdk.data.dataset import Dataset
from yolosdk.data.options import ReadOptions
from yolosdk.data.readers.label_files import Parsed, add_label_files, label_names
from yolosdk.data.rows import read_rows
from yolosdk.data.source import Source, nearest_branches
from yolosdk.errors import DataError


class TextOptions(ReadOptions):
    boxes: Literal["xywh", "xyxy"] | None = None
    """Whether a row ends with the size or with the far corner. Needed only where the rows could be either."""


def read_text_labels(source: Source, options: TextOptions) -> Dataset:
    builder = Builder("text", source.location, options)
    if not source.path.is_dir():
        raise DataError(f"{source.location or 'text'}: there is no such folder: give the folder of the label files")
    folders = nearest_branches([folder for folder in source.folders if label_names(folder, ".txt")])
    files = [folder.path / name for folder in folders for name in label_names(folder, ".txt")]
    sized = (options.boxes or _box_form(source, files)) == "xywh"

    def parse(path: Path) -> Parsed:
        labels: list[Label] = []
        for line, name, (x1, y1, x2, y2) in read_rows(path, count=4):
            spelling = builder.vocabulary.number(name, f"{path}, line {line}")
            labels.append((x1, y1, x2 + x1 * sized, y2 + y1 * sized, spelling, PLAIN, NO_AREA))
        return Parsed(labels)

    add_label_files(builder, source, folders, ".txt", parse)
    return builder.finish()


def _box_form(source: Source, files: list[Path]) -> str:
    """Corners are in order, and sizes often are not. So much disorder shows sizes, and order shows nothing."""
    rows = [row.numbers for path in files[:1000] for row in read_rows(path, count=4)]
    if 4 * sum(x2 < x1 or y2 < y1 for x1, y1, x2, y2 in rows) >= len(rows):
        return "xywh"
    raise DataError(
        f"{source.location}: the rows could end with a size or with a corner: add ,boxes=xywh or ,boxes=xyxy"
    )
