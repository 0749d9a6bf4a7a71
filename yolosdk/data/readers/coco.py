"""COCO JSON: one file for each split. Polygons, which make up most of such a file, are passed over unparsed."""

import codecs
import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from yolosdk.data.builder import DIFFICULT, NO_AREA, PLAIN, REGION, UNKNOWN_SIZE, Builder, Entry, Label
from yolosdk.data.dataset import ALL, ANY_CLASS, Dataset, standard_split
from yolosdk.data.finding import ImageFinder
from yolosdk.data.options import ReadOptions
from yolosdk.data.readers.layout import folders_in, marked_files
from yolosdk.data.rows import read_bytes
from yolosdk.data.source import Source, nearest_branches, split_in, split_suffix, written_parts
from yolosdk.errors import DataError
from yolosdk.files import MIB
from yolosdk.progress import track

MAX_BYTES = 4096 * MIB
_MAX_SIDE = 1 << 31
_Id = int | float | str


class _Image(msgspec.Struct, gc=False):
    id: _Id
    file_name: str | None = None
    width: float | None = None
    height: float | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: _Id
    category_id: int
    bbox: tuple[float, float, float, float]
    area: float | None = None
    iscrowd: bool | float | None = False
    difficult: bool | float | None = False
    attributes: Any = None
    """Where CVAT puts `difficult`, and where our writer marks the crowds that stand for one DontCare region."""


class _Category(msgspec.Struct):
    id: int
    name: str | int
    supercategory: Any = None


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] = []


def read_coco(source: Source, options: ReadOptions) -> Dataset:
    builder = Builder("coco", source.location, options)
    finder = ImageFinder(source, options)
    categories = _Categories()
    for path, split in _annotation_files(source):
        content = _decode(path)
        categories.add(content, path)
        _add_images(builder, finder, path, split, content.images, _by_image(content, path, builder), categories)
    ids = categories.real()
    builder.vocabulary.declared = [categories.names[number] for number in ids]
    return builder.finish({categories.names[number]: number for number in ids})


class _Categories:
    """The categories of all splits together."""

    def __init__(self) -> None:
        self.names: dict[int, str] = {}
        self._files: dict[int, Path] = {}
        self._used: set[int] = set()
        self._dummies: set[int] = set()

    def add(self, content: _File, path: Path) -> None:
        parents = Counter(str(category.supercategory) for category in content.categories)
        for category in content.categories:
            name = " ".join(str(category.name).split())
            if self.names.setdefault(category.id, name) != name:
                raise DataError(
                    f"{path}: the category {category.id} is {name!r}, but in {self._files[category.id]} it is "
                    f"{self.names[category.id]!r}: export all splits with the same categories"
                )
            self._files.setdefault(category.id, path)
            # Roboflow puts a parent of all classes first, and other tools a background.
            is_parent = category.supercategory in (None, "", "none") and parents[name] > 0
            if is_parent or name.strip("_").lower() == "background":
                self._dummies.add(category.id)
        self._used.update(annotation.category_id for annotation in content.annotations)

    def real(self) -> list[int]:
        return sorted(self.names.keys() - (self._dummies - self._used))


def _annotation_files(source: Source) -> list[tuple[Path, str]]:
    if source.path.is_file():
        parent = standard_split(source.root.name)
        return [(source.path, split_in([source.path.stem]) or (parent if parent in ("train", "val", "test") else ALL))]
    folders = nearest_branches(folders_in(source, "coco"))
    files = [(path, folder) for folder in folders for path in marked_files(folder, ".json")]
    # COCO's own folder holds captions and keypoints too.
    instances = [(path, folder) for path, folder in files if path.name.startswith("instances_")]
    named = []
    for path, folder in instances or files:
        own = path.stem.removeprefix("instances_") if len(instances) > 1 else ALL
        named.append((path, split_in([path.stem, *folder.parts]) or own))
    return named


def _decode(path: Path) -> _File:
    content = read_bytes(path, MAX_BYTES).removeprefix(codecs.BOM_UTF8)
    try:
        return msgspec.json.decode(content, type=_File, strict=False)
    except msgspec.ValidationError as cause:
        raise DataError(
            f"{path}: {cause}: a COCO file is an object with images, categories, and annotations that each have an "
            "image_id, a category_id and a bbox of x, y, width and height"
        ) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as cause:
        offset = re.search(r"\(byte (\d+)\)", str(cause))
        line = content.count(b"\n", 0, int(offset[1])) + 1 if offset else None
        place = f"{path}, line {line}" if line else path
        raise DataError(
            f"{place}: {cause}: it must be plain JSON, with no NaN, comments or last commas, in UTF-8"
        ) from None
    except RecursionError:
        raise DataError(f"{path}: nested too deeply for a COCO file: is it the right one?") from None


def _text(image_id: _Id) -> str:
    """A table that has been through pandas has `7.0` for 7."""
    return str(int(image_id) if isinstance(image_id, float) and image_id.is_integer() else image_id)


def _by_image(content: _File, path: Path, builder: Builder) -> dict[str, list[_Annotation]]:
    """Group by `image_id` alone: tools repeat the annotations' own ids."""
    groups: dict[str, list[_Annotation]] = {}
    for image in content.images:
        if _text(image.id) in groups:
            raise DataError(f"{path}: two images have the id {image.id}: give each its own")
        groups[_text(image.id)] = []
    for annotation in content.annotations:
        if (group := groups.get(_text(annotation.image_id))) is None:
            builder.repairs.add("boxes of unlisted images, dropped", f"{path}, image {annotation.image_id}")
        else:
            group.append(annotation)
    content.annotations = []
    return groups


def _add_images(
    builder: Builder,
    finder: ImageFinder,
    path: Path,
    split: str,
    images: Sequence[_Image],
    annotations: dict[str, list[_Annotation]],
    categories: _Categories,
) -> None:
    written = [tuple(written_parts(image.file_name or "")) or (f"{image.id}.jpg",) for image in images]
    stems: dict[tuple[str, ...], list[str]] = {}
    for parts in written:
        stems.setdefault(parts[:-1], []).append(split_suffix(parts[-1])[0])
    own = [path.stem, path.stem.rpartition("_")[2]]
    shelves = {folder: finder.shelf(path.parent, stems[folder], [*folder, *own]) for folder in stems}

    for image, parts in track(zip(images, written, strict=True), f"Reading {path.name}", len(images)):
        place = f"{path}, image {image.id}"
        found = shelves[parts[:-1]].find(split_suffix(parts[-1])[0], parts[-1])
        # For scoring alone, images are told apart by id: their names may be made up, and repeat.
        absent = parts if builder.options.need_images else (_text(image.id), parts[-1])
        file = found[0].path / found[1] if found else path.parent.joinpath(*absent)
        height, width = image.height or 0, image.width or 0
        size = (round(height), round(width)) if 0 < height < _MAX_SIDE and 0 < width < _MAX_SIDE else UNKNOWN_SIZE
        labels = [
            label for one in annotations.pop(_text(image.id)) if (label := _label(one, builder, categories, place))
        ]
        builder.add(Entry(_text(image.id), place, file, bool(found), size), labels, [split])


def _label(annotation: _Annotation, builder: Builder, categories: _Categories, place: str) -> Label | None:
    x, y, width, height = annotation.bbox
    area = NO_AREA if annotation.area is None else annotation.area
    if not math.isfinite(x + y + width + height + area):
        raise DataError(f"{place}: the box {list(annotation.bbox)} or its area is not finite: correct it")
    name = categories.names.get(annotation.category_id)
    spelling = builder.vocabulary.number(f"category {annotation.category_id}" if name is None else name, place)
    attributes = annotation.attributes if isinstance(annotation.attributes, dict) else {}
    if mark := attributes.get("any_class"):
        return (x, y, x + width, y + height, ANY_CLASS, REGION, NO_AREA) if mark == "first" else None
    difficult = annotation.difficult or attributes.get("difficult") in (1, "1", "true")
    return (
        x,
        y,
        x + width,
        y + height,
        spelling,
        REGION if annotation.iscrowd else DIFFICULT if difficult else PLAIN,
        area,
    )
