"""YOLO text labels: with a `data.yaml`, with a list of images, or in plain folders."""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from yolosdk.data.dataset import ABSENT_SPLITS, ALL, Dataset, standard_split
from yolosdk.data.names import find_class_list, read_class_list
from yolosdk.data.readers.label_files import Parsed, add_label_files, split_lists
from yolosdk.data.readers.layout import description_file, folders_in
from yolosdk.data.readers.yolo_labels import YoloLabels, YoloOptions
from yolosdk.data.source import Source, nearest_branches, rebased, split_in
from yolosdk.errors import DataError
from yolosdk.files import MIB, read_text
from yolosdk.spec.detection import MAX_CLASSES

OTHER_SPLIT = "split_"
"""Starts the key of a split for which the format has none, as in `split_trainval`."""
_NOTHING = ("", "null", "~", "None")


class _TextLoader(yaml.BaseLoader):
    """Every scalar stays text, so classes named `no`, `null` or `007` survive."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yolo(source: Source, options: YoloOptions) -> Dataset:
    if source.path.is_file() and source.path.suffix.lower() == ".txt":
        labels = YoloLabels("yolo", source, options, options.names or find_class_list(source, source.folders[:1]))
        labels.add_path(source.path, split_in([source.path.stem]) or ALL)
        return labels.finish()

    file = description_file(source, ".yaml", ".yml")
    table = _read_yaml(file) if file else {}
    names = options.names or (file and _names(table, file)) or _listed_names(source)
    count = table.get("nc")
    names = counted_names(names, count if count not in _NOTHING else None, f"{file}: nc", bool(options.names))
    labels = YoloLabels("yolo", source, options, names)
    labels.has_keypoints = "kpt_shape" in table
    if not (file and _add_splits(labels, table, file)):
        _add_folders(labels, source if source.path.is_dir() else Source(str(source.root)))
    return labels.finish()


def counted_names(names: Sequence[str] | None, count: object, place: str, chosen: bool) -> Sequence[str] | None:
    """Check the names against the stated number of classes, unless the user chose them. Numbers stand in for none."""
    if count is None or chosen:
        return names
    digits = count.removesuffix(".0") if isinstance(count, str) else ""
    if not (digits.isdecimal() and len(digits) < 9 and 0 < int(digits) <= MAX_CLASSES):
        raise DataError(f"{place} is not a number of classes: write a whole number from 1 to {MAX_CLASSES:,}")
    if names and len(names) != int(digits):
        raise DataError(f"{place} is {digits}, but there are {len(names)} names: make them agree")
    return names or [str(number) for number in range(int(digits))]


def split_keys(table: Mapping[str, Any]) -> dict[str, str]:
    """Give the keys of a description file that name a split, with the split's name."""
    splits = {key: standard_split(key) for key in table}
    return {
        key: name.removeprefix(OTHER_SPLIT)
        for key, name in splits.items()
        if (name in ("train", "val", "test") or name.startswith(OTHER_SPLIT)) and table[key] not in _NOTHING
    }


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        table = yaml.load(read_text(path, DataError, max_bytes=MIB), _TextLoader)
    except yaml.MarkedYAMLError as cause:
        line = f", line {cause.problem_mark.line + 1}" if cause.problem_mark else ""
        raise DataError(
            f"{path}{line}: not valid YAML ({cause.problem}): indent with spaces, and put paths in single quotes"
        ) from None
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
        raise DataError(f"{path}: not YAML text, or nested too deeply: is it the right file?") from None
    table = {key.strip().lower(): value for key, value in table.items()} if isinstance(table, dict) else {}
    if not table.keys() & {"names", "nc", "train", "val"}:
        raise DataError(f"{path}: it has none of the keys train, val and names: give a dataset's data.yaml")
    return table


def _names(table: Mapping[str, Any], file: Path) -> Sequence[str] | None:
    names = table.get("names", "")
    if isinstance(names, str):
        if names in _NOTHING:
            return None
        path = rebased(names, [file.parent])
        if not (path and path.is_file()):
            raise DataError(f"{file}: names is neither a list nor a file: write it as [cat, dog]")
        return read_class_list(path)
    if isinstance(names, dict):
        numbers = [str(number) for number in range(len(names))]
        if names.keys() != set(numbers):
            raise DataError(f"{file}: the names are not numbered 0 to {len(names) - 1}: number them so, with no gaps")
        names = [names[number] for number in numbers]
    if not all(isinstance(name, str) and name.strip() for name in names):
        raise DataError(f"{file}: a class name is empty or is not plain text: put each name in quotes")
    return [name.strip() for name in names]


def _listed_names(source: Source) -> Sequence[str] | None:
    return find_class_list(source, folders_in(source, "yolo") if source.path.is_dir() else source.folders[:1])


def _add_splits(labels: YoloLabels, table: Mapping[str, Any], file: Path) -> bool:
    """Add the splits that the file names. False if none of them exists."""
    stated = table.get("path", "")
    others = [file.parent.parent, Path.cwd()]
    base = rebased(stated, [file.parent], others) if isinstance(stated, str) else None
    homes = [base, file.parent] if base else [file.parent]
    added = False
    for key, split in split_keys(table).items():
        for written in table[key] if isinstance(table[key], list) else [table[key]]:
            if not isinstance(written, str):
                raise DataError(f"{file}: {key} is not a path or a list of paths: write it as {key}: images/{key}")
            if path := rebased(written, homes, others):
                labels.add_path(path, split)
                added = True
            else:
                labels.builder.repairs.add(ABSENT_SPLITS, f"{file}: {key}: {written}")
    return added


def _add_folders(labels: YoloLabels, source: Source) -> None:
    """With no description, follow lists such as `train.txt`; or else images to labels; or else labels to images."""
    if lists := split_lists(source.folders[0]):
        for file in lists:
            labels.add_path(file, standard_split(file.stem.lower()))
        return
    folders = [] if labels.builder.options.images else source.folders
    found = [(folder, labels.images_in(folder)) for folder in folders if folder.images]
    labelled = [(folder, images) for folder, images in found if any(label for *_, label in images)]
    if not labelled:
        folders = nearest_branches(folders_in(source, "yolo"))
        if not folders:
            raise DataError(
                f"{source.location}: no label files were found: put them beside the images, or in a folder `labels`"
            )
        size = labels.options.image_size or (0, 0)
        add_label_files(
            labels.builder, source, folders, ".txt", lambda path: Parsed(labels.parse(path), size), relative=True
        )
        return
    for folder, images in found:
        if any(label for *_, label in images):
            labels.add_images(images, split_in(folder.parts) or ALL)
            labels.count_orphans(folder)
        else:
            labels.builder.repairs.add("images in folders with no labels, left out", folder.path, len(images))
