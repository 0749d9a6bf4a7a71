"""`open_dataset`: from what a user gives to a `Dataset`."""

import os
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from yolosdk.backend.hooks import registered
from yolosdk.data.dataset import ALL, Dataset, seeded_split
from yolosdk.data.options import ReadOptions
from yolosdk.data.own import DatasetLike, read_own
from yolosdk.data.source import Source
from yolosdk.errors import DataError, YoloSdkWarning, suggest
from yolosdk.files import StrPath

Data = StrPath | Dataset | DatasetLike | Mapping[str, DatasetLike]
_NEXT_OPTION = re.compile(r",\s*(?=[A-Za-z][\w-]*\s*=)")


class RepairWarning(YoloSdkWarning):
    """Lists the repairs that a dataset got as it was read."""


@dataclass(frozen=True)
class DatasetReader:
    """What a plugin registers through the hook `yolosdk_datasets`."""

    name: str
    """DATA reaches the reader as `name`, or as `name:location`."""
    read: Callable[[Source, Any], Dataset | DatasetLike | Mapping[str, DatasetLike]]
    """Called with the source and an instance of `options`."""
    recognises: Callable[[Source], bool] | None = None
    """Says whether an existing path, given with no reader's name, is in this format."""
    options: type[ReadOptions] = ReadOptions
    priority: int = 0
    """Of the readers that recognise a path, the highest is chosen. The built-in ones have -1."""


def open_dataset(source: Data, **options: Any) -> Dataset:
    """Open a folder, a description file, a registered name, or a user's own object.

    Text has the form `[reader:]location[,option=value...]`, as in `kitti:data/kitti,merge=Van:Car`. Options are those
    of `ReadOptions` and of the reader; a keyword overrides the text. Repairs are counted, and warned about once.
    """
    if isinstance(source, Dataset) and options.keys() <= {"need_images"} and source.splits.keys() != {ALL}:
        return source
    if isinstance(source, str | os.PathLike):
        reader, place, written = _parse(os.fspath(source))
        label = place.location or reader.name
        checked = reader.options.checked(written | options, label)
        found = reader.read(place, checked)
        dataset = found if isinstance(found, Dataset) else read_own(found, checked, reader.name, label)
        dataset = replace(dataset, source=dataset.source or label)
    else:
        checked = ReadOptions.checked(options, "the dataset")
        dataset = read_own(source, checked, "custom", type(source).__name__)
    _report(dataset, checked.strict)
    return _with_splits(dataset, checked)


def describe_repairs(dataset: Dataset) -> list[str]:
    return [
        f"{reason}: {count:,}" + (f" (first: {dataset.examples[reason]})" if reason in dataset.examples else "")
        for reason, count in dataset.repairs.items()
    ]


def _parse(text: str) -> tuple[DatasetReader, Source, dict[str, Any]]:
    plugins = registered("yolosdk_datasets")
    readers = {reader.name: reader for reader in sorted(plugins.entries, key=lambda reader: reader.priority)}
    location, *settings = [text] if _exists(text) else _NEXT_OPTION.split(text)
    pairs = (setting.partition("=") for setting in settings)
    options: dict[str, Any] = {key.strip().replace("-", "_"): value.strip() for key, _, value in pairs}
    broken = "".join(f" (the plugin {name} failed to load: {why})" for name, why in plugins.failures.items())

    if _exists(location):
        source = Source(location)
        for reader in reversed(readers.values()):
            if reader.recognises and reader.recognises(source):
                return reader, source, options
        raise DataError(
            f"{location}: no labels were found in a known format ({', '.join(readers)}): give the dataset's folder, "
            f"its data.yaml, its .data file or its COCO JSON file{broken}"
        )
    name, colon, rest = location.partition(":")
    if name in readers:
        return readers[name], Source(rest), options
    if colon and len(name) > 1 and name.isidentifier():
        raise DataError(f"{location}: there is no dataset reader {name!r}: {suggest(name, readers)}{broken}")
    raise DataError(f"{location}: there is no such folder, file or registered dataset: check the path{broken}")


def _exists(location: str) -> bool:
    return bool(location) and os.path.exists(os.path.expanduser(location))  # noqa: PTH110, PTH111


def _report(dataset: Dataset, strict: bool) -> None:
    if not dataset.repairs:
        return
    listed = "; ".join(describe_repairs(dataset))
    if strict:
        raise DataError(f"{dataset.source} needs repairs: {listed}: correct the files, or open it without strict")
    warnings.warn(f"{dataset.source} was repaired as it was read: {listed}", RepairWarning, stacklevel=3)


def _with_splits(dataset: Dataset, options: ReadOptions) -> Dataset:
    """Apply the options `train` and `val`, and give a set with no splits a seeded one."""
    splits = dict(dataset.splits)
    for name, parts in (("train", options.train), ("val", options.val)):
        if parts:
            splits[name] = list({sample.id: sample for part in parts for sample in dataset.split(part)}.values())
    for name, other in (("train", "val"), ("val", "train")):
        # After `train=trainval`, the source's own `val` would be trained on.
        if getattr(options, name) and not getattr(options, other) and other in splits:
            taken = {sample.id for sample in splits[name]}
            splits[other] = [sample for sample in splits[other] if sample.id not in taken]
    if options.train or options.val:
        kept = {sample.id for samples in splits.values() for sample in samples}
        splits["unused"] = [sample for sample in dataset.split(ALL) if sample.id not in kept]
    splits = {name: samples for name, samples in splits.items() if samples}
    order = [name for name in ("train", "val", "test") if name in splits]
    if order:
        return replace(dataset, splits={name: splits[name] for name in (*order, *splits)})
    splits.pop(ALL, None)
    return replace(dataset, splits=seeded_split(dataset.split(ALL), options.seed) | splits, split_seed=options.seed)
