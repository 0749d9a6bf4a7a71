"""Finding the images that labels refer to, however the folders are named."""

import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

from yolosdk.data.options import ReadOptions
from yolosdk.data.source import Folder, Source, absolute, list_folder, split_in, split_suffix, walk
from yolosdk.errors import DataError, YoloSdkWarning

IMAGE_FOLDERS = frozenset({"jpegimages", "images", "image_2"})
_LEVELS_ABOVE = 3
_MANY_FOLDERS = 32


class Shelf:
    """Folders of images, by the images' stems."""

    def __init__(self, folders: Sequence[Folder]) -> None:
        self.folders = folders
        self._images: dict[str, list[tuple[Folder, str]]] = {}
        for folder in folders:
            for name in folder.images:
                self._images.setdefault(stem_key(split_suffix(name)[0]), []).append((folder, name))

    def holders(self, stems: Iterable[str]) -> list[Folder]:
        found = (folder for stem in stems for folder, _ in self._images.get(stem_key(stem), ()))
        return list({id(folder): folder for folder in found}.values())

    def find(self, stem: str, name: str = "") -> tuple[Folder, str] | None:
        """Find an image by its stem. `name`, with the suffix, settles which if there are several."""
        found = self._images.get(stem_key(stem), [])
        if len(found) > 1:
            named = [entry for entry in found if entry[1] == name]
            found = named or [entry for entry in found if split_suffix(entry[1])[0] == stem] or found
        if len(found) > 1:
            first, second = (folder.path / file for folder, file in found[:2])
            raise DataError(f"both {first} and {second} fit the labels of {stem}: remove one, or give images=FOLDER")
        return found[0] if found else None


class _Tree:
    """All the folders of images under one root."""

    def __init__(self, folders: Iterable[Folder]) -> None:
        self.folders = [folder for folder in folders if folder.images]
        self._shelves: dict[tuple[int, ...], Shelf] = {}
        self._by_word: dict[str, list[Folder]] = {}
        for folder in self.folders:
            for word in {part.lower() for part in folder.parts}:
                self._by_word.setdefault(word, []).append(folder)

    def shelf(self, folders: Sequence[Folder]) -> Shelf:
        if (key := tuple(map(id, folders))) not in self._shelves:
            self._shelves[key] = Shelf(folders)
        return self._shelves[key]

    def holders(self, stems: Sequence[str], words: Sequence[str]) -> list[Folder]:
        # A folder for each video repeats its stems in all, so weighing every one for every video would be quadratic.
        sharing = [self._by_word[word] for word in map(str.lower, words) if word in self._by_word]
        if len(self.folders) > _MANY_FOLDERS and sharing and (few := self.shelf(min(sharing, key=len)).holders(stems)):
            return few
        return self._whole.holders(stems)

    @cached_property
    def _whole(self) -> Shelf:
        return self.shelf(self.folders)


class ImageFinder:
    def __init__(self, source: Source, options: ReadOptions) -> None:
        self._source, self._options = source, options
        self._above: dict[Path, _Tree] = {}
        self._subfolders = cache(_subfolders)
        self._reported = False

    def shelf(self, labels: Path, stems: Sequence[str], hints: Sequence[str] = ()) -> Shelf:
        """Choose, of the folders that hold any of these stems, those nearest to the labels.

        The choice is made for the whole group. Made for each image, it would replace a missing one with another
        file of the same stem, such as its segmentation mask.

        Args:
            labels: The folder of the labels.
            hints: Names that the images' path may share.
        """
        root = self._source.root
        words = [*(labels.relative_to(root).parts if labels.is_relative_to(root) else ()), *hints]
        for level, tree in self._trees(hints):
            if chosen := _nearest(tree.holders(stems, words), labels, words):
                if level > 1 and not self._reported:
                    self._reported = True
                    message = f"{self._source.location} holds no images: those in {chosen[0].path} are used"
                    warnings.warn(message, YoloSdkWarning, stacklevel=2)
                return tree.shelf(chosen)
        return Shelf([])

    def _trees(self, hints: Sequence[str]) -> Iterator[tuple[int, _Tree]]:
        """Look inside the dataset. If it holds labels alone, look in the usual places in the folders above it."""
        yield 0, self._inside
        if self._options.images or (self._inside.folders and self._source.path.is_dir()):
            return
        for level, parent in enumerate(self._source.root.parents[:_LEVELS_ABOVE], 1):
            for name in self._subfolders(parent):
                if name.lower() in IMAGE_FOLDERS or (level == 1 and name in hints):
                    if (path := parent / name) not in self._above:
                        self._above[path] = _Tree(replace(one, parts=(name, *one.parts)) for one in walk(path))
                    yield level, self._above[path]

    @cached_property
    def _inside(self) -> _Tree:
        if self._options.images:
            if not (folder := absolute(self._options.images)).is_dir():
                raise DataError(f"images={self._options.images}: there is no such folder: check the path")
            return _Tree(walk(folder))
        # A lone file that is only scored may lie in a folder of any size.
        lone = self._source.path.suffix.lower() == ".json" and not self._options.need_images
        return _Tree([list_folder(self._source.root)] if lone else self._source.folders)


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


def stem_key(stem: str) -> str:
    """Windows ignores case in file names, and macOS stores their accents apart."""
    return unicodedata.normalize("NFC", stem).lower()
