"""What formats with one label file for each image share: finding the images, and the splits."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from yolosdk.data.builder import UNKNOWN_SIZE, Builder, Entry, Label
from yolosdk.data.dataset import ALL, standard_split
from yolosdk.data.finding import ImageFinder
from yolosdk.data.images import IMAGE_SUFFIXES
from yolosdk.data.names import NOT_LABELS, read_lines
from yolosdk.data.repairs import MISSING_LABELS
from yolosdk.data.source import Folder, Source, list_folder, split_in, split_suffix, written_parts
from yolosdk.errors import DataError
from yolosdk.progress import track
from yolosdk.spec import Size

_LIST_FOR_ONE_CLASS = re.compile(r".+_(train|val|trainval|test)")
_STANDARD = ("train", "val", "trainval", "test")


class Parsed(NamedTuple):
    labels: list[Label]
    size: Size = UNKNOWN_SIZE
    image_name: str = ""


def label_names(folder: Folder, suffix: str) -> list[str]:
    return [name for name in folder.names(suffix) if suffix != ".txt" or not NOT_LABELS.fullmatch(name)]


def add_label_files(
    builder: Builder,
    source: Source,
    folders: Sequence[Folder],
    suffix: str,
    parse: Callable[[Path], Parsed],
    *,
    relative: bool = False,
) -> None:
    """Add every label file of these folders. An image that has none is counted, and left out."""
    finder = ImageFinder(source, builder.options)
    lists = _SplitLists(source.root)
    unlabelled: dict[Path, set[str]] = {}
    for folder in folders:
        names = label_names(folder, suffix)
        shelf = finder.shelf(folder.path, [split_suffix(name)[0] for name in names])
        for name in track(names, f"Reading {folder.path.name}"):
            path, stem = folder.path / name, split_suffix(name)[0]
            parsed = parse(path)
            found = shelf.find(stem, parsed.image_name)
            if not found and parsed.image_name:
                if not shelf.folders:
                    shelf = finder.shelf(folder.path, [split_suffix(parsed.image_name)[0]])
                found = shelf.find(split_suffix(parsed.image_name)[0], parsed.image_name)
            image, parts = folder.path / f"{stem}.jpg", folder.parts
            if found:
                image, parts = found[0].path / found[1], parts + found[0].parts
                if found[0].path not in unlabelled:
                    unlabelled[found[0].path] = set(found[0].images)
                unlabelled[found[0].path].discard(found[1])
            splits = lists.splits_of(folder, stem, parts)
            builder.add(Entry(stem, path, image, bool(found), parsed.size), parsed.labels, splits, relative=relative)
    for images, left in unlabelled.items():
        builder.repairs.add(f"{MISSING_LABELS}, images left out", images / min(left, default=""), len(left))
    lists.report_unmatched(builder, {split_suffix(name)[0] for left in unlabelled.values() for name in left})


class _SplitLists:
    """The files of `ImageSets`, each of which lists the stems of one split."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._homes: dict[Path, dict[str, list[Path]]] = {}
        self._of_folder: dict[Path, dict[str, list[Path]]] = {}
        self._unmatched: dict[Path, set[str]] = {}
        self._matched: set[Path] = set()

    def splits_of(self, folder: Folder, stem: str, parts: Sequence[str]) -> list[str]:
        """Give an image's splits: by the lists if there are any, and else by the names of its folders."""
        if folder.path not in self._of_folder:
            homes = [home for home in (folder.path, *folder.path.parents) if home.is_relative_to(self._root)]
            self._of_folder[folder.path] = next(filter(None, map(self._read, homes)), {})
        listed = self._of_folder[folder.path]
        if not listed:
            return [split_in(parts) or ALL]
        files = listed.get(stem, [])
        # KITTI numbers its unlabelled `testing` images from 0 again.
        own = [file for file in files if file.stem != "test" or "training" not in folder.parts]
        for file in own:
            self._unmatched[file].discard(stem)
            self._matched.add(file)
        return [standard_split(file.stem.lower()) for file in own] or [ALL]

    def report_unmatched(self, builder: Builder, counted: set[str]) -> None:
        for file, stems in self._unmatched.items():
            if file in self._matched:
                left = stems - counted
                builder.repairs.add("listed images that are missing", f"{file}: {min(left, default='')}", len(left))
            # Benchmarks withhold the labels of `test`.
            elif stems and standard_split(file.stem.lower()) in ("train", "val", "trainval"):
                raise DataError(
                    f"{file}: no line names a label file, as {min(stems)!r} does not: list the files' stems"
                )

    def _read(self, home: Path) -> dict[str, list[Path]]:
        if home not in self._homes:
            listed = self._homes[home] = {}
            for file in _list_files(home):
                stems = self._unmatched[file] = {_stem(line) for line in read_lines(file)}
                for stem in stems:
                    listed.setdefault(stem, []).append(file)
        return self._homes[home]


def _list_files(home: Path) -> list[Path]:
    folder = list_folder(home)
    for name in folder.subfolders:
        if name.lower() == "imagesets":
            sets = list_folder(home / name)
            main = [list_folder(sets.path / name) for name in sets.subfolders if name.lower() == "main"]
            files = (main[0] if main else sets).files(".txt")
            return [file for file in files if not _LIST_FOR_ONE_CLASS.fullmatch(file.stem)]
    return split_lists(folder)


def split_lists(folder: Folder) -> list[Path]:
    """Give files such as `train.txt`, unless they are the labels of an image with that name."""
    files = [folder.path / name for name in folder.names(".txt") if standard_split(name[:-4].lower()) in _STANDARD]
    return [file for file in files if not any(name.startswith(f"{file.stem}.") for name in folder.images)]


def _stem(line: str) -> str:
    """A line is a stem, but people list file names and paths too."""
    name = (written_parts(line) or [""])[-1]
    stem, suffix = split_suffix(name)
    return stem if suffix.lower() in IMAGE_SUFFIXES or suffix.lower() in (".xml", ".txt") else name
