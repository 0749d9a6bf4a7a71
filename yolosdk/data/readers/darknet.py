"""Darknet's `.data` file, which names the class list and a list of images for each split."""

import re
from pathlib import Path

from yolosdk.data.dataset import ABSENT_SPLITS, Dataset
from yolosdk.data.names import read_class_list
from yolosdk.data.readers.layout import description_file
from yolosdk.data.readers.yolo import counted_names, split_keys
from yolosdk.data.readers.yolo_labels import YoloLabels, YoloOptions
from yolosdk.data.source import Source, rebased
from yolosdk.errors import DataError
from yolosdk.files import MIB, read_text


def read_darknet(source: Source, options: YoloOptions) -> Dataset:
    file = description_file(source, ".data")
    if file is None:
        raise DataError(f"{source.location or 'darknet'}: no .data file was found: give its path")
    table = _read_keys(file)

    def locate(key: str) -> Path | None:
        # Darknet's paths start at the folder that it was run in, which is usually above the file.
        return rebased(table[key], [file.parent], [*file.parents[1:3], Path.cwd()])

    names = options.names
    if not names and table.get("names"):
        if not (listed := locate("names")):
            raise DataError(f"{file}: names={table['names']} does not exist: correct the path, or add ,names=FILE")
        names = read_class_list(listed)
    counted = counted_names(names, table.get("classes"), f"{file}: classes", bool(options.names))
    labels = YoloLabels("darknet", source, options, counted)

    keys = split_keys(table)
    paths = {key: locate(key) for key in keys}
    if not any(paths.values()):
        stated = ", ".join(f"{key}={table[key]}" for key in keys) or "train= is absent"
        raise DataError(f"{file}: no list of images was found ({stated}): correct the path")
    for key, path in paths.items():
        if path:
            labels.add_path(path, keys[key])
        else:
            labels.builder.repairs.add(ABSENT_SPLITS, f"{file}: {key}={table[key]}")
    return labels.finish()


def _read_keys(path: Path) -> dict[str, str]:
    """Read `key = value` lines. Unlike in a cfg, values are paths, so the spaces inside them count."""
    table: dict[str, str] = {}
    for number, written in enumerate(read_text(path, DataError, max_bytes=MIB).split("\n"), 1):
        line = re.split(r"(?:^|\s)[#;]", written, maxsplit=1)[0].strip()
        key, equals, value = (part.strip() for part in line.partition("="))
        if line and not (key and equals):
            raise DataError(f"{path}, line {number}: not a line of a .data file: write key = value")
        # As in Darknet, the first of two wins.
        table.setdefault(key.lower(), value)
    return table
