"""YOLO's label files, `class cx cy w h` in fractions, and how an image leads to its own."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import PositiveInt, field_validator

from yolosdk.data.builder import NO_AREA, PLAIN, UNKNOWN_SIZE, Builder, Entry, Label
from yolosdk.data.dataset import Dataset
from yolosdk.data.finding import ImageFinder, Shelf, stem_key
from yolosdk.data.names import read_lines
from yolosdk.data.options import ReadOptions
from yolosdk.data.readers.label_files import label_names
from yolosdk.data.repairs import MISSING_LABELS
from yolosdk.data.rows import MAX_FRACTION, Row, is_number, parse_number, read_rows
from yolosdk.data.source import Folder, Source, list_folder, rebased, split_suffix, walk, written_parts
from yolosdk.errors import DataError
from yolosdk.progress import track
from yolosdk.spec.detection import MAX_CLASSES


class YoloOptions(ReadOptions):
    image_size: tuple[PositiveInt, PositiveInt] | None = None
    """For labels whose images are absent: (height, width), or as text WIDTHxHEIGHT."""

    @field_validator("image_size", mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return value.lower().split("x")[::-1] if isinstance(value, str) else value


class YoloLabels:
    """Reads the labels of folders of images, and of lists of images."""

    def __init__(self, format: str, source: Source, options: YoloOptions, names: Sequence[str] | None) -> None:
        self.builder = Builder(format, source.location, options)
        self.has_keypoints = False
        self._source, self.options, self._finder = source, options, ImageFinder(source, options)
        self._names = self.builder.vocabulary.declared = options.names or names
        self._spellings: dict[str, int] = {}
        self._highest = -1
        self._listing = cache(list_folder)
        self._shelf_of = cache(lambda path: Shelf([self._listing(path)]))
        self._labels_in = cache(self._list_labels)
        self._met: set[Path] = set()

    def add_path(self, path: Path, split: str) -> None:
        """Add a folder of images with all below it, or a file that lists images."""
        folders = [] if path.is_file() else [folder for folder in walk(path) if folder.images]
        images = self._listed(path) if path.is_file() else [one for part in folders for one in self.images_in(part)]
        if any(label for *_, label in images):
            self.add_images(images, split)
            for folder in folders:
                self.count_orphans(folder)
        elif not any(found for _, found, _ in images) or split not in ("train", "val"):
            self.builder.repairs.add("splits with no labelled image, left out", path)
        else:
            expected = _label_folders(images[0][0].parent)[0] / f"{images[0][0].stem}.txt"
            raise DataError(f"{path}: none of the {len(images):,} images has a label file: expected {expected}")

    def images_in(self, folder: Folder) -> list[tuple[Path, bool, Path | None]]:
        """Give each image, whether it exists, and its label file."""
        places = _label_folders(folder.path)
        return [(folder.path / name, True, self._label(places, name)) for name in folder.images]

    def add_images(self, images: Sequence[tuple[Path, bool, Path | None]], split: str) -> None:
        for image, found, label in track(images, f"Reading {split}"):
            if found and not label and image not in self._met:
                self._met.add(image)
                self.builder.repairs.add(MISSING_LABELS, image)
            size = UNKNOWN_SIZE if found else self.options.image_size or UNKNOWN_SIZE
            entry = Entry(split_suffix(image.name)[0], label or image, image, found, size)
            self.builder.add(entry, self.parse(label) if label else [], [split], relative=True)

    def count_orphans(self, folder: Folder) -> None:
        """Count the label files of a folder of images that lead to no image."""
        if folder.path in self._met:
            return
        self._met.add(folder.path)
        stems = {stem_key(split_suffix(name)[0]) for name in folder.images}
        place = _label_folders(folder.path)[0]
        names = label_names(self._listing(place), ".txt")
        left = [name for name in names if stem_key(split_suffix(name)[0]) not in stems]
        self.builder.repairs.add("label files without an image", place / min(left, default=""), len(left))

    def parse(self, path: Path) -> list[Label]:
        labels = []
        for row in read_rows(path):
            try:
                labels.append((*self._box(row), self._spelling(row, path), PLAIN, NO_AREA))
            except ValueError as problem:
                raise DataError(f"{path}, line {row.line}: {problem}") from None
        return labels

    def finish(self) -> Dataset:
        if not self._names and self._highest >= 0:
            self.builder.vocabulary.declared = [str(number) for number in range(self._highest + 1)]
        return self.builder.finish()

    def _box(self, row: Row) -> tuple[float, float, float, float]:
        numbers = row.numbers[:4] if self.has_keypoints else row.numbers
        if len(numbers) < 4 or len(numbers) % 2:
            cause = " (a score would make these detections, and not labels)" if len(numbers) == 5 else ""
            raise ValueError(
                f"expected a class and 4 numbers, or a polygon's pairs, found {len(numbers)}{cause}: correct the row"
            )
        if max(numbers) > MAX_FRACTION or min(numbers) < 1 - MAX_FRACTION:
            raise ValueError(
                f"{max(numbers, key=abs):g} is not a fraction of the image, but coordinates must be normalised: "
                "divide x and w by the image's width, and y and h by its height"
            )
        if len(numbers) > 4:
            return min(numbers[::2]), min(numbers[1::2]), max(numbers[::2]), max(numbers[1::2])
        x, y, width, height = numbers
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2

    def _spelling(self, row: Row, path: Path) -> int:
        if row.word not in self._spellings:
            name = row.word
            if is_number(name):
                number, count = parse_number(name), len(self._names or ()) or MAX_CLASSES
                if 0 <= number < count and not number % 1:
                    self._highest = max(self._highest, int(number))
                    name = self._names[int(number)] if self._names else str(int(number))
                elif self.options.skip_unknown and self._names:
                    name = f"class {name}"
                else:
                    raise ValueError(f"the class {name} is not valid: use a whole number in 0..{count - 1}")
            self._spellings[row.word] = self.builder.vocabulary.number(name, f"{path}, line {row.line}")
        return self._spellings[row.word]

    def _listed(self, file: Path) -> list[tuple[Path, bool, Path | None]]:
        lines = [line.strip('"').replace("\\", "/").rpartition("/") for line in read_lines(file)]
        groups: dict[str, list[str]] = {}
        for folder, _, name in lines:
            groups.setdefault(folder, []).append(split_suffix(name)[0])
        located = {folder: self._locate(folder, stems, file) for folder, stems in groups.items()}

        images = []
        for folder, _, name in lines:
            stated, places, shelf = located[folder]
            found = shelf.find(split_suffix(name)[0], name)
            image = found[0].path / found[1] if found else stated / name
            label = self._label(places, name) or (self._label(_label_folders(image.parent), name) if found else None)
            images.append((image, bool(found), label))
        return images

    def _locate(self, written: str, stems: list[str], file: Path) -> tuple[Path, list[Path], Shelf]:
        """Give the folder that a list names, those of its labels, and where its images really are."""
        root = self._source.root
        folder = rebased(written, [file.parent, root], [*root.parents[:2], Path.cwd()]) or file.parent
        shelf = self._shelf_of(folder)
        if self.options.images or not shelf.holders(stems):
            shelf = self._finder.shelf(folder, stems, written_parts(written))
        return folder, _label_folders(folder), shelf

    def _label(self, places: Sequence[Path], image_name: str) -> Path | None:
        stem = split_suffix(image_name)[0]
        for place in places:
            labels = self._labels_in(place)
            if name := labels.get(f"{stem}/") or labels.get(stem_key(stem)):
                return place / name
        return None

    def _list_labels(self, place: Path) -> dict[str, str]:
        """Give label files by the keys of their stems. Those that differ only in case are under `stem/` too."""
        labels: dict[str, str] = {}
        for name in self._listing(place).names(".txt"):
            stem = split_suffix(name)[0]
            labels[f"{stem}/" if stem_key(stem) in labels else stem_key(stem)] = name
        return labels


def _label_folders(images: Path) -> list[Path]:
    """Give where labels may lie: under `labels` in place of the last `images`, or beside the images."""
    parts = images.parts
    for place in reversed(range(len(parts))):
        if parts[place].lower() in ("images", "jpegimages"):
            names = ("labels", "Labels") if parts[place][0].isupper() else ("labels",)
            return [*(Path(*parts[:place], name, *parts[place + 1 :]) for name in names), images]
    return [images]
