"""The one dataset type that every reader gives."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from yolosdk.spec import Size

ANY_CLASS = -1


@dataclass(frozen=True, slots=True)
class Sample:
    """One image with its labels. Boxes are xyxy in the pixels of the upright image, from 0."""

    id: str
    """Unique within a dataset, and what results files call the image: VOC's and KITTI's stem, COCO's image id."""
    image: Path | np.ndarray
    """A file, or RGB uint8 [H, W, 3]. For scoring alone, the file need not exist."""
    size: Size
    boxes: np.ndarray
    """float32 [N, 4]"""
    classes: np.ndarray
    """int [N]"""
    difficult: np.ndarray | None = None
    """bool [N]. Such an object trains, but in a score it is neither a hit, a miss nor a false positive."""
    ignore_boxes: np.ndarray | None = None
    """float32 [R, 4]: crowds and DontCare regions. Never a positive; a detection inside one is no false positive."""
    ignore_classes: np.ndarray | None = None
    """int [R]: the class that each region applies to, or `ANY_CLASS`."""
    areas: np.ndarray | None = None
    """[N]: the areas that COCO's size ranges use, where they are not those of the boxes."""


@dataclass(frozen=True)
class Dataset:
    names: tuple[str, ...]
    splits: Mapping[str, Sequence[Sample]]
    """Under the names `train`, `val` and `test`, and any others that the source has."""
    format: str = "custom"
    source: str = ""
    """What was opened, for messages."""
    category_ids: tuple[int, ...] | None = None
    """COCO's id of each class."""
    repairs: Counter[str] = field(default_factory=Counter)
    split_seed: int | None = None
    """Set where the source had no `train` or no `val`, and a seeded split was made."""
