"""Recognising the built-in formats from a path."""

import re
from collections.abc import Callable
from pathlib import Path

from yolosdk.data.readers.label_files import label_names
from yolosdk.data.rows import MAX_FRACTION, is_number, read_rows
from yolosdk.data.source import Folder, Source, split_suffix
from yolosdk.errors import DataError
from yolosdk.files import MIB

_HEAD_BYTES = 65_536
_FILES_TRIED = 20
_BY_SUFFIX = {".yaml": "yolo", ".yml": "yolo", ".txt": "yolo", ".data": "darknet", ".json": "coco"}
_MARKS = {
    ".yaml": re.compile(rb"^\W{0,12}(names|nc)\W{0,3}:", re.MULTILINE),
    ".data": re.compile(rb"^\W{0,12}(train|valid|names)\s*=", re.MULTILINE | re.IGNORECASE),
    ".json": re.compile(rb'"(images|annotations)"\s*:\s*\[|"supercategory"'),
    ".xml": re.compile(rb"<(\w+:)?annotation[\s>/]", re.IGNORECASE),
}
_MARKS[".yml"] = _MARKS[".yaml"]


def recogniser(format: str) -> Callable[[Source], bool]:
    return lambda source: _format_of(source) == format


def _format_of(source: Source) -> str | None:
    """Give the format of the labels that lie nearest to the top. At one depth, a description file decides."""
    if not source.path.is_dir():
        return _BY_SUFFIX.get(source.path.suffix.lower())
    order = ["yaml", "darknet", "coco", "voc", "kitti", "yolo", "text"]
    found: list[tuple[int, int]] = []
    for folder in source.folders:
        if found and len(folder.parts) > found[0][0]:
            break
        found += [(len(folder.parts), order.index(format)) for format in _formats(source, folder)]
    return order[min(found)[1]].replace("yaml", "yolo") if found else None


def folders_in(source: Source, format: str) -> list[Folder]:
    """Give the folders that hold labels in this format, shallowest first."""
    if not source.location or not source.path.is_dir():
        raise DataError(f"{source.location or format}: there is no such folder: give the folder of a {format} dataset")
    return [folder for folder in source.folders if format in _formats(source, folder)]


def description_file(source: Source, *suffixes: str) -> Path | None:
    """Give the file that was named, or else the one of its kind that lies nearest to the top."""
    if source.path.is_file():
        return source.path
    if not source.location or not source.path.is_dir():
        raise DataError(f"{source.location!r} is no file or folder: give the dataset's path after the colon")
    marked = [(len(folder.parts), path) for folder in source.folders for path in marked_files(folder, *suffixes)]
    files = [path for depth, path in marked if depth == marked[0][0]]
    files = [path for path in files if path.stem in ("data", "dataset")] or files
    if len(files) > 1:
        raise DataError(f"both {files[0]} and {files[1]} describe a dataset: give the path of one")
    return files[0] if files else None


def marked_files(folder: Folder, *suffixes: str) -> list[Path]:
    """Give the files with these suffixes that begin as a dataset's do, and not as any other YAML or JSON."""
    return [path for path in folder.files(*suffixes) if _is_marked(path)]


def _formats(source: Source, folder: Folder) -> list[str]:
    known = source.formats
    if folder.path not in known:
        suffixes = {"yaml": (".yaml", ".yml"), "darknet": (".data",), "coco": (".json",), "voc": (".xml",)}
        known[folder.path] = [
            format
            for format, own in suffixes.items()
            if any(_is_marked(folder.path / name) for name in folder.names(*own)[:_FILES_TRIED])
            or (format == "voc" and folder.path.name.lower() == "annotations" and folder.names(".xml"))
        ] + _text_format(folder)
    return known[folder.path]


def _is_marked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return False
    if not head.strip():
        return path.name in ("data.yaml", "obj.data")
    # Without its zeros, UTF-16 is recognised too, so that its reader can say what is wrong.
    return bool(_MARKS[path.suffix.lower()].search(head.replace(b"\0", b"").replace(b"\r", b"\n")))


def _text_format(folder: Folder) -> list[str]:
    """Tell the kinds of text labels apart by their first row."""
    names = label_names(folder, ".txt")
    if not names or "imagesets" in map(str.lower, folder.parts):
        return []
    if folder.path.name == "label_2":
        return ["kitti"]
    for name in names[:: max(1, len(names) // _FILES_TRIED)]:
        try:
            rows = read_rows(folder.path / name, max_bytes=MIB)
        except DataError:
            continue
        if rows and len(numbers := rows[0].numbers) >= 4:
            fractions = max(map(abs, numbers)) <= MAX_FRACTION
            return ["yolo" if is_number(rows[0].word) or fractions else "kitti" if len(numbers) >= 14 else "text"]
    # No row says: the files are empty or faulty, and where they lie decides.
    stems = {split_suffix(name)[0] for name in names}
    beside = any(split_suffix(name)[0] in stems for name in folder.images)
    return ["yolo"] if beside or "labels" in map(str.lower, folder.parts) else []
