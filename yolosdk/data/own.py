"""A user's own dataset object. It gets the same checks and repairs as one that is read from files."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from yolosdk.data.builder import DIFFICULT, NO_AREA, PLAIN, REGION, UNKNOWN_SIZE, Builder, Entry, Label
from yolosdk.data.dataset import ALL, ANY_CLASS, Dataset, Sample, standard_split
from yolosdk.data.images import read_image
from yolosdk.data.options import ReadOptions
from yolosdk.data.source import absolute
from yolosdk.errors import DataError, ImageError

_ITEM = "(image, boxes, classes), a dict with these keys, or a Sample"


class DatasetLike(Protocol):
    """A sequence of labelled images, with the names of its classes."""

    @property
    def names(self) -> Sequence[str]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any:
        """Give `(image, boxes, classes)`, a dict with the fields of a `Sample`, or a `Sample`.

        The image is a path, a PIL image or an RGB array. Boxes are xyxy pixels. Classes are numbers or names.
        """


def read_own(data: Any, options: ReadOptions, format: str, source: str) -> Dataset:
    """Read one object, a dict of them by split, or a `Dataset` again with other options."""
    if isinstance(data, Dataset):
        builder = Builder(data.format, data.source or source, options)
        _add_splits(builder, data.splits, data.names)
        category_ids = dict(zip(data.names, data.category_ids or (), strict=False))
        return replace(builder.finish(category_ids), split_seed=data.split_seed)

    splits = data if isinstance(data, Mapping) else {ALL: data}
    for items in splits.values():
        if isinstance(items, str) or not (hasattr(items, "__len__") and hasattr(items, "__getitem__")):
            raise DataError(f"a {type(items).__name__} is not a dataset: give a path, or a sequence of {_ITEM}")
    stated = {tuple(map(str, items.names)) for items in splits.values() if hasattr(items, "names")}
    if len(stated) > 1:
        raise DataError(f"{source}: the splits have different class names: give all the same list")
    builder = Builder(format, source, options)
    _add_splits(builder, splits, stated.pop() if stated else options.names)
    return builder.finish()


def _add_splits(builder: Builder, splits: Mapping[str, Any], names: Sequence[str] | None) -> None:
    builder.vocabulary.declared = names
    for split, items in splits.items():
        for index in range(len(items)):
            place = f"{builder.source}, item {index}" + (f" of {split}" if split != ALL else "")
            item = _fields(items[index], place)
            try:
                entry = _entry(item, str(index), place, builder.options.exif)
                labels = list(_labels(item, builder, place))
            except (ValueError, TypeError, ImageError) as problem:
                raise DataError(f"{place}: {problem}") from None
            builder.add(entry, labels, [standard_split(split)])


def _fields(item: Any, place: str) -> Mapping[str, Any]:
    if isinstance(item, Sample):
        return {field.name: getattr(item.as_stated, field.name) for field in fields(Sample)}
    if isinstance(item, tuple | list) and len(item) == 3:
        return dict(zip(("image", "boxes", "classes"), item, strict=True))
    if isinstance(item, Mapping) and {"image", "boxes", "classes"} <= item.keys():
        return item
    raise DataError(f"{place}: expected {_ITEM}, found a {type(item).__name__}")


def _entry(item: Mapping[str, Any], index: str, place: str, exif: bool) -> Entry:
    if not isinstance(item["image"], str | os.PathLike):
        return Entry(str(item.get("id", index)), place, read_image(item["image"], exif=exif), found=True)
    path = absolute(Path(item["image"]))
    height, width = item.get("size", UNKNOWN_SIZE)
    return Entry(str(item.get("id", path.stem)), place, path, path.is_file(), (int(height), int(width)))


def _labels(item: Mapping[str, Any], builder: Builder, place: str) -> Iterator[Label]:
    def column(key: str, count: int, default: float) -> list[Any]:
        values = [default] * count if item.get(key) is None else np.asarray(item[key]).reshape(-1).tolist()
        if len(values) != count:
            raise ValueError(f"there are {count} boxes but {len(values)} {key}: give one for each box")
        return values

    boxes = _boxes(item["boxes"])
    columns = (column(key, len(boxes), fill) for key, fill in (("classes", 0), ("difficult", 0), ("areas", NO_AREA)))
    for (x1, y1, x2, y2), name, difficult, area in zip(boxes, *columns, strict=True):
        yield x1, y1, x2, y2, _spelling(name, builder, place), DIFFICULT if difficult else PLAIN, float(area)
    regions = _boxes(item.get("ignore_boxes"))
    for (x1, y1, x2, y2), name in zip(regions, column("ignore_classes", len(regions), ANY_CLASS), strict=True):
        yield x1, y1, x2, y2, ANY_CLASS if name == ANY_CLASS else _spelling(name, builder, place), REGION, NO_AREA


def _boxes(values: Any) -> list[list[float]]:
    boxes = np.asarray(() if values is None else values, np.float64)
    if boxes.size and (boxes.ndim != 2 or boxes.shape[1] != 4):
        raise ValueError(f"the boxes have the shape {boxes.shape}: give [N, 4], as x1, y1, x2, y2 in pixels")
    if not np.isfinite(boxes).all():
        raise ValueError("a box is not finite: correct it")
    return boxes.reshape(-1, 4).tolist()


def _spelling(value: Any, builder: Builder, place: str) -> int:
    names = builder.vocabulary.declared
    if not isinstance(value, str):
        if not names:
            raise ValueError("classes are numbers, but there are no names: give the object `names`, or pass names=")
        if not 0 <= value < len(names) or value % 1:
            raise ValueError(f"the class {value} is not valid: use a whole number in 0..{len(names) - 1}")
        value = names[int(value)]
    return builder.vocabulary.number(value, place)
