"""Finding the images that labels refer to, however the folders are named."""

import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

from yolosdk.data.options import ReadOptions
from yolosdk.data.source import Folder, Source, absolute, list_folder, split_in, split_suffix, walk
from yolosdk.errors import DataError, YoloSdkWarning

IMAGE_FOLDERS = frozenset({"jpegimages", "images", "image_2"})
_LEVELS_ABOVE = 3

Index = dict[str, list[tuple[Folder, str]]]
"""Images by their stems in lower case."""


class Shelf:
    """The folders that hold the images of one group of labels."""

    def __init__(self, folders: Sequence[Folder], index: Index) -> None:
        self.folders, self._index = folders, index
        self._own = {id(folder) for folder in folders}

    @classmethod
    def of(cls, folder: Folder) -> Self:
        return cls([folder], _index([folder]))

    def holds(self, stem: str) -> bool:
        return stem_key(stem) in self._index

    def find(self, stem: str, name: str = "") -> tuple[Folder, str] | None:
        """Find an image by its stem. `name`, with the suffix, settles which if there are several."""
        found = [entry for entry in self._index.get(stem_key(stem), ()) if id(entry[0]) in self._own]
        if len(found) > 1:
            named = [entry for entry in found if entry[1] == name]
            found = named or [entry for entry in found if split_suffix(entry[1])[0] == stem] or found
        if len(found) > 1:
            first, second = (folder.path / file for folder, file in found[:2])
            raise DataError(f"both {first} and {second} fit the labels of {stem}: remove one, or give images=FOLDER")
        return found[0] if found else None


class ImageFinder:
    def __init__(self, source: Source, options: ReadOptions) -> None:
        self._source, self._options = source, options
        self._above: dict[Path, Index] = {}
        self._reported = False

    def shelf(self, labels: Path, stems: Iterable[str], hints: Sequence[str] = ()) -> Shelf:
        """Choose, of the folders that hold any of these stems, those nearest to the labels.

        The choice is made for the whole group. Made for each image, it would replace a missing one with another
        file of the same stem, such as its segmentation mask.

        Args:
            labels: The folder of the labels.
            hints: Names that the images' path may share.
        """
        root, keys = self._source.root, [stem_key(stem) for stem in stems]
        words = [*(labels.relative_to(root).parts if labels.is_relative_to(root) else ()), *hints]
        for level, index in self._indexes(hints):
            holders = {id(folder): folder for key in keys for folder, _ in index.get(key, ())}
            if chosen := _nearest(list(holders.values()), labels, words):
                if level > 1 and not self._reported:
                    self._reported = True
                    message = f"{self._source.location} holds no images: those in {chosen[0].path} are used"
                    warnings.warn(message, YoloSdkWarning, stacklevel=2)
                return Shelf(chosen, index)
        return Shelf([], {})

    def _indexes(self, hints: Sequence[str]) -> Iterator[tuple[int, Index]]:
        """Look inside the dataset. If it holds labels alone, look in the usual places in the folders above it."""
        yield 0, self._inside
        if self._options.images or (self._inside and self._source.path.is_dir()):
            return
        for level, parent in enumerate(self._source.root.parents[:_LEVELS_ABOVE], 1):
            for name in _subfolders(parent):
                if name.lower() in IMAGE_FOLDERS or (level == 1 and name in hints):
                    if (path := parent / name) not in self._above:
                        self._above[path] = _index(
                            replace(folder, parts=(name, *folder.parts)) for folder in walk(path)
                        )
                    yield level, self._above[path]

    @cached_property
    def _inside(self) -> Index:
        if self._options.images:
            if not (folder := absolute(self._options.images)).is_dir():
                raise DataError(f"images={self._options.images}: there is no such folder: check the path")
            return _index(walk(folder))
        # A lone file that is only scored may lie in a folder of any size.
        lone = self._source.path.suffix.lower() == ".json" and not self._options.need_images
        return _index([list_folder(self._source.root)] if lone else self._source.folders)


def _subfolders(path: Path) -> list[str]:
    try:
        return list_folder(path).subfolders
    except DataError:
        return []


def _nearest(folders: Sequence[Folder], labels: Path, words: Sequence[str]) -> list[Folder]:
    wanted, split = {word.lower() for word in words}, split_in(words)

    def closeness(folder: Folder) -> tuple[int, bool, bool, bool]:
        own = {part.lower() for part in folder.parts}
        same_split = split is not None and split_in(folder.parts) == split
        return len(own & wanted), same_split, folder.path == labels, bool(own & IMAGE_FOLDERS)

    # Splits often number their images alike, so another split's folder serves only where it is named.
    fitting = [
        folder
        for folder in folders
        if split in (None, "trainval") or split_in(folder.parts) in (None, split, "trainval") or closeness(folder)[0]
    ]
    best = max(map(closeness, fitting), default=None)
    return [folder for folder in fitting if closeness(folder) == best]


def _index(folders: Iterable[Folder]) -> Index:
    index: Index = {}
    for folder in folders:
        for name in folder.images:
            index.setdefault(stem_key(split_suffix(name)[0]), []).append((folder, name))
    return index


def stem_key(stem: str) -> str:
    """Windows ignores case in file names, and macOS stores their accents apart."""
    return unicodedata.normalize("NFC", stem).lower()
