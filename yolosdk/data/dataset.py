"""The one dataset type that every reader gives."""

import hashlib
import os
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from yolosdk.data.images import read_image
from yolosdk.errors import DataError, suggest
from yolosdk.spec import Size

ANY_CLASS = -1
ALL = "all"
VAL_SHARE = 0.2
ABSENT_SPLITS = "paths of splits that do not exist"


@dataclass(frozen=True, slots=True)
class Sample:
    """One image with its labels. Boxes are xyxy in the pixels of the upright image, from 0."""

    id: str
    """Unique within a dataset: VOC's and KITTI's stem, COCO's image id. A repeat has a prefix, as in `val/7`."""
    image: Path | np.ndarray
    """A file, or RGB uint8 [H, W, 3]. For scoring alone, the file need not exist."""
    size: Size
    """(0, 0) where neither an image nor the labels give it."""
    boxes: np.ndarray
    """float64 [N, 4]"""
    classes: np.ndarray
    """int [N]"""
    difficult: np.ndarray | None = None
    """bool [N]. Such an object trains, but in a score it is neither a hit, a miss nor a false positive."""
    ignore_boxes: np.ndarray | None = None
    """float64 [R, 4]: crowds and DontCare regions. Never a positive; a detection inside one is no false positive."""
    ignore_classes: np.ndarray | None = None
    """int [R]: the class that each region applies to, or `ANY_CLASS`."""
    areas: np.ndarray | None = None
    """[N]: the areas that COCO's size ranges use, where they are not those of the boxes."""
    exif: bool = True
    """Whether the file is turned as its EXIF orientation says."""
    unclipped: "Sample | None" = None
    """Where a repair changed this sample: the labels that an official kit would score against."""

    @property
    def as_stated(self) -> "Sample":
        """The labels to score against: not clipped, and in a COCO file with its boxes of no area too."""
        return self.unclipped or self

    @property
    def result_id(self) -> str:
        """What a results file for this sample's split calls the image."""
        return self.id.rpartition("/")[2]

    @property
    def image_key(self) -> Hashable:
        """Equal for samples of the same file."""
        return self.image if isinstance(self.image, Path) else self.id

    @property
    def original(self) -> str:
        """The picture that this one was made from, if its name says so, as Roboflow's `<original>.rf.<hash>` does."""
        return self.image.name.rpartition(".rf.")[0] if isinstance(self.image, Path) else ""

    def read(self, channels: int = 3) -> np.ndarray:
        """Give the pixels that the boxes refer to, as uint8 [H, W, channels]."""
        return read_image(self.image, channels=channels, exif=self.exif)


@dataclass(frozen=True)
class Dataset:
    names: tuple[str, ...]
    splits: Mapping[str, Sequence[Sample]] = field(repr=False)
    """Under the names `train`, `val` and `test`, and any others that the source has."""
    format: str = "custom"
    source: str = ""
    """What was opened, for messages."""
    category_ids: tuple[int, ...] | None = None
    """COCO's id of each class."""
    repairs: Counter[str] = field(default_factory=Counter)
    split_seed: int | None = None
    """Set where `train` and `val` are not the source's own, but a seeded split."""
    examples: Mapping[str, str] = field(default_factory=dict, repr=False)
    """For each reason of a repair, the first file that needed it."""

    def split(self, name: str) -> Sequence[Sample]:
        """Give a split by name. `all` is every distinct image."""
        if name == ALL:
            distinct: dict[Hashable, Sample] = {}
            for samples in self.splits.values():
                for sample in samples:
                    distinct.setdefault(sample.image_key, sample)
            return list(distinct.values())
        for spelling in (name, standard_split(name)):
            if spelling in self.splits:
                return self.splits[spelling]
        raise DataError(f"{self.source or 'the dataset'} has no split {name!r}: {suggest(name, [*self.splits, ALL])}")

    @property
    def default_split(self) -> str:
        """What to score when no split is named: the source's own `val`, else its `test`, else every image."""
        own = [name for name in ("val", "test") if self.splits.get(name) and self.split_seed is None]
        return own[0] if own else ALL

    def for_training(self, seed: int = 0) -> Self:
        """Give a dataset with both `train` and `val`. If one is missing, a seeded fifth is held out as `val`.

        `test` is left alone, unless there is nothing else.
        """
        splits = {name: samples for name, samples in self.splits.items() if samples}
        if "train" in splits and "val" in splits:
            return self
        if "train" not in splits and ABSENT_SPLITS in self.examples:
            raise DataError(
                f"{self.examples[ABSENT_SPLITS]}: it does not exist, so nothing can train: correct the path"
            )
        held = {sample.image_key for name in ("val", "test") for sample in splits.get(name, ())}
        rest = [sample for sample in splits.get("trainval") or self.split(ALL) if sample.image_key not in held]
        if rest and "val" in splits:
            return replace(self, splits={"train": rest} | splits)
        pool = splits.get("train") or rest or splits.get("val") or splits.pop("test", ())
        splits.pop(ALL, None)
        return replace(self, splits=splits | seeded_split(pool, seed), split_seed=seed)

    def fingerprint(self) -> str:
        """Digest the class names, and the ids and labels of `train`."""
        digest = hashlib.sha256(ascii(self.names).encode())
        for sample in self.split("train"):
            labels = np.column_stack([sample.boxes, sample.classes]).astype("<f4")
            digest.update(ascii(sample.id).encode() + labels.tobytes())
        return digest.hexdigest()[:16]


def seeded_split(samples: Sequence[Sample], seed: int) -> dict[str, Sequence[Sample]]:
    """Hold out a fifth. The choice rests on the ids, so it survives a move, another order and most additions.

    Copies of one picture stay on one side, unless there are more of them than `val` has room for.
    """
    if len(samples) < 2:
        return {"train": samples, "val": samples}
    room = max(1, round(len(samples) * VAL_SHARE))
    copies: dict[Hashable, list[str]] = {}
    for sample in samples:
        copies.setdefault(_picture_key(sample), []).append(sample.id)
    groups = [group for ids in copies.values() for group in ([ids] if len(ids) <= room else [[one] for one in ids])]

    held: set[str] = set()
    for group in sorted(groups, key=lambda ids: hashlib.sha256(ascii((seed, min(ids))).encode()).digest()):
        if len(held) + len(group) <= room:
            held.update(group)
    return {
        "train": [sample for sample in samples if sample.id not in held],
        "val": [sample for sample in samples if sample.id in held],
    }


def _picture_key(sample: Sample) -> Hashable:
    """Equal for copies. A file's size and a piece from its middle tell pictures apart without reading them whole."""
    if sample.original or not isinstance(sample.image, Path):
        return sample.original or (sample.id,)
    try:
        with sample.image.open("rb", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(size // 2)
            return size, hashlib.sha256(file.read(4096)).digest()
    except OSError:
        return (sample.id,)


def standard_split(name: str) -> str:
    """Give `train`, `val` or `test` for their other spellings, and any other name as it is."""
    spellings = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
    return spellings.get(name, name)
