"""Lists in text files: of classes, and of images."""

import re
from collections.abc import Sequence
from pathlib import Path

from yolosdk.data.source import Folder, Source
from yolosdk.errors import CfgError, DataError
from yolosdk.files import MIB, read_text
from yolosdk.formats.names import read_names

_CLASS_LIST = re.compile(
    r"(predefined_)?classes\.txt|(labels|labelmap|class_names|names)\.txt|.*\.(names|labels)", re.I
)
NOT_LABELS = re.compile(
    rf"{_CLASS_LIST.pattern}|(readme|licen[cs]e)(\..*)?|(train|val|valid|trainval|test|notes)\.txt", re.I
)


def read_lines(path: Path) -> list[str]:
    """Give the lines of a list of images, without blank ones and comments."""
    lines = (line.strip() for line in read_text(path, DataError, max_bytes=1024 * MIB).split("\n"))
    return [line for line in lines if line and not line.startswith("# ")]


def read_class_list(path: Path) -> tuple[str, ...]:
    try:
        names = read_names(path)
    except CfgError as error:
        raise DataError(str(error)) from None
    if path.name.lower() == "labelmap.txt":
        # CVAT writes "name:colour:parts:actions" under a comment, and adds a background for its masks.
        rows = [name for name in names if not name.startswith("#") and not name.startswith("background:")]
        return tuple(row.rsplit(":", 3)[0] if row.count(":") >= 3 else row for row in rows)
    return names


def find_class_list(source: Source, label_folders: Sequence[Folder]) -> tuple[str, ...] | None:
    """Find the list of classes that lies with the labels, or else nearest above them."""
    ways = {folder.parts[:depth] for folder in label_folders for depth in range(len(folder.parts) + 1)}
    lists: dict[tuple[str, ...], Path] = {}
    depth = 0
    for folder in reversed([folder for folder in source.folders if folder.parts in ways]):
        if lists and len(folder.parts) < depth:
            break
        for name in folder.names(".txt", ".names", ".labels"):
            if _CLASS_LIST.fullmatch(name) and (names := read_class_list(folder.path / name)):
                lists[names], depth = folder.path / name, len(folder.parts)
    if not lists:
        return None
    # LabelImg adds to its list as work goes on, so one that only stops early is no contradiction.
    longest = max(lists, key=len)
    for names, path in lists.items():
        if names != longest[: len(names)]:
            raise DataError(f"{lists[longest]} and {path} list different classes: choose one by adding ,names=FILE")
    return longest
