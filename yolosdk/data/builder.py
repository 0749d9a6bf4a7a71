"""Collects what a reader finds, repairs all of it at once, and makes the `Dataset`."""

from array import array
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from yolosdk.data.dataset import ALL, ANY_CLASS, Dataset, Sample
from yolosdk.data.images import image_size, read_header, read_thumbnail
from yolosdk.data.options import ReadOptions
from yolosdk.data.repairs import MISSING_IMAGES, Repairs, repair_boxes, turned_upright
from yolosdk.data.vocabulary import DROPPED, Vocabulary
from yolosdk.errors import DataError, ImageError
from yolosdk.spec import Size

UNLISTED = "unlisted"
UNKNOWN_SIZE = (0, 0)
PLAIN, DIFFICULT, REGION = range(3)
NO_AREA = -1.0

Label = tuple[float, float, float, float, int, int, float]
"""x1, y1, x2, y2; the spelling's number or `ANY_CLASS`; `PLAIN`, `DIFFICULT` or `REGION`; the area or `NO_AREA`."""
_COLUMNS = 7


@dataclass(slots=True)
class Entry:
    """One image as a reader finds it."""

    id: str
    origin: object
    """The file of its labels, for messages."""
    image: Path | np.ndarray
    found: bool
    """Whether the image exists."""
    size: Size = UNKNOWN_SIZE
    """What the labels state."""


class Builder:
    """All labels lie in one array, of which samples hold views, so a large set needs little memory."""

    def __init__(self, format: str, source: str, options: ReadOptions) -> None:
        self.format, self.source, self.options = format, source, options
        self.repairs = Repairs()
        self.vocabulary = Vocabulary(options, source)
        self._entries: list[Entry] = []
        self._values = array("d")
        self._starts = [0]
        self._by_image: dict[Hashable, int | None] = {}
        self._ids: dict[str, int] = {}
        self._splits: dict[str, dict[int, None]] = {}

    def add(self, entry: Entry, labels: Sequence[Label], splits: Sequence[str], *, relative: bool = False) -> None:
        """Add an image to splits. With `relative`, boxes are in fractions of it."""
        key = str(entry.image) if isinstance(entry.image, Path) else len(self._entries)
        earlier = self._by_image.get(key, -1)
        if earlier is None:
            return
        repairs = self.repairs if earlier < 0 else Repairs()
        values = self._measured(entry, labels, relative, repairs)
        if values is None:
            self._by_image[key] = None
            return
        if earlier >= 0 and values == self._values[self._starts[earlier] : self._starts[earlier + 1]]:
            index = earlier
        else:
            if earlier >= 0 and any(earlier in self._splits.get(split, ()) for split in splits):
                raise DataError(
                    f"{self._entries[earlier].origin} and {entry.origin} give different labels for {entry.image}: "
                    "remove one"
                )
            index = self._by_image[key] = self._append(entry, values, splits[0])
        for split in splits:
            members = self._splits.setdefault(split, {})
            self.repairs.add("images listed twice in a split", entry.image, index in members)
            members[index] = None

    def finish(self, category_ids: Mapping[str, int] | None = None) -> Dataset:
        self._check_not_empty()
        table = np.frombuffer(self._values).reshape(-1, _COLUMNS)
        owners = np.repeat(np.arange(len(self._entries)), np.diff(self._starts) // _COLUMNS)
        classes = table[:, 4].astype(np.int64)
        named = classes != ANY_CLASS
        names, meanings = self.vocabulary.settle(classes[named], self.repairs)
        classes[named] = meanings[classes[named]]
        if (classes == DROPPED).any():
            table, owners, classes = (column[classes != DROPPED] for column in (table, owners, classes))

        samples = self._samples(table, owners, classes)
        splits = {name: [samples[index] for index in members] for name, members in self._splits.items()}
        if ALL in splits and len(splits) > 1:
            splits[UNLISTED] = splits.get(UNLISTED, []) + splits.pop(ALL)
        ids = tuple(category_ids[name] for name in names) if category_ids and set(names) <= set(category_ids) else None
        return Dataset(names, splits, self.format, self.source, ids, self.repairs.counts, None, self.repairs.examples)

    def _append(self, entry: Entry, values: "array[float]", split: str) -> int:
        repeats = self._ids[entry.id] = self._ids.get(entry.id, -1) + 1
        if repeats:
            first = f"{split}/{entry.id}"
            entry.id = f"{split}/{repeats}/{entry.id}" if first in self._ids else first
            self._ids[entry.id] = 0
        self._entries.append(entry)
        self._values.extend(values)
        self._starts.append(len(self._values))
        return len(self._entries) - 1

    def _measured(
        self, entry: Entry, labels: Sequence[Label], relative: bool, repairs: Repairs
    ) -> "array[float] | None":
        """Give the entry its image's real size, and the labels in upright pixels. None if the image is skipped."""
        values = array("d", chain.from_iterable(labels))
        boxes = np.frombuffer(values).reshape(-1, _COLUMNS)[:, :4]
        stated = entry.size
        if isinstance(entry.image, np.ndarray):
            entry.size = image_size(entry.image)
        elif not entry.found:
            if self.options.need_images or (relative and not all(stated)):
                repairs.add(MISSING_IMAGES, entry.image)
                return None
        elif self.options.need_images or not all(stated):
            try:
                header = read_header(entry.image, exif=self.options.exif)
                if self.options.skip_bad_images:
                    read_thumbnail(entry.image, 8)
            except ImageError as error:
                if not self.options.skip_bad_images:
                    raise ImageError(f"{error}, or give the dataset option skip_bad_images=true") from None
                repairs.add("damaged images, skipped", entry.image)
                return None
            entry.size = header.size
            if stated == header.stored_size != header.size and not relative:
                repairs.add("sizes stated before the EXIF rotation", entry.origin)
                # A tool that states the stored size showed the stored pixels, unless its boxes do not fit them.
                if (boxes <= np.tile(stated[::-1], 2) + 1).all():
                    boxes[:] = turned_upright(boxes, header)
            elif stated != header.size and (all(stated) or self.format in ("voc", "coco")):
                repairs.add("image sizes absent or wrong", entry.origin)
        if relative:
            boxes *= entry.size[::-1] * 2
        return values

    def _samples(self, table: np.ndarray, owners: np.ndarray, classes: np.ndarray) -> list[Sample]:
        entries = self._entries
        sizes = np.array([entry.size[::-1] for entry in entries], np.float64)
        limits = np.where(sizes > 0, sizes, np.inf)[owners]
        ordered, clipped, kept = repair_boxes(
            table[:, :4], limits, self.repairs, lambda row: entries[owners[row]].origin
        )
        # COCO's kit scores every box in the file, even one that could not be trained on.
        scored = np.ones_like(kept) if self.format == "coco" else kept
        changed = np.unique(owners[scored & (~kept | (np.abs(ordered - clipped) > 1e-9).any(axis=1))])

        repaired = _Columns(clipped, classes, table, owners, kept, len(entries))
        samples = [
            Sample(entry.id, entry.image, entry.size, exif=self.options.exif, **repaired.of(index))
            for index, entry in enumerate(entries)
        ]
        stated = _Columns(ordered, classes, table, owners, scored & np.isin(owners, changed), len(entries))
        for index in changed.tolist():
            samples[index] = replace(samples[index], unclipped=replace(samples[index], **stated.of(index)))
        return samples

    def _check_not_empty(self) -> None:
        if self._entries:
            return
        if missing := self.repairs.counts[MISSING_IMAGES]:
            raise DataError(
                f"{self.source}: none of the {missing:,} images was found, such as "
                f"{self.repairs.examples[MISSING_IMAGES]}: add ,images=FOLDER to say where they are"
            )
        raise DataError(f"{self.source}: no usable image with {self.format} labels was found: check the path")


class _Columns:
    """Some rows of the table, parted into objects and ignore regions, and sliced by image."""

    def __init__(
        self,
        boxes: np.ndarray,
        classes: np.ndarray,
        table: np.ndarray,
        owners: np.ndarray,
        rows: np.ndarray,
        count: int,
    ) -> None:
        kinds = table[:, 5]
        objects, regions = rows & (kinds != REGION), rows & (kinds == REGION)
        self._objects = {"boxes": boxes[objects], "classes": classes[objects]}
        if (kinds == DIFFICULT).any():
            self._objects["difficult"] = kinds[objects] == DIFFICULT
        if (table[:, 6] != NO_AREA).any():
            stated, own = table[objects, 6], np.prod(boxes[objects, 2:] - boxes[objects, :2], axis=1)
            self._objects["areas"] = np.where(stated == NO_AREA, own, stated)
        self._regions = {"ignore_boxes": boxes[regions], "ignore_classes": classes[regions]}
        self._object_starts = np.searchsorted(owners[objects], np.arange(count + 1)).tolist()
        self._region_starts = np.searchsorted(owners[regions], np.arange(count + 1)).tolist()

    def of(self, index: int) -> dict[str, Any]:
        start, end = self._object_starts[index : index + 2]
        fields = {name: column[start:end] for name, column in self._objects.items()}
        start, end = self._region_starts[index : index + 2]
        return fields | {name: column[start:end] for name, column in self._regions.items() if end > start}
