"""The boxes of a whole split as flat columns, and their pairing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from yolosdk.data import Sample
from yolosdk.data.dataset import ANY_CLASS

PAIRS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Table:
    image: np.ndarray
    """int64 [N]: the index of each box's image within the split."""
    class_id: np.ndarray
    """int64 [N]: the dataset's class."""
    xyxy: np.ndarray
    """float64 [N, 4]"""

    def __len__(self) -> int:
        return len(self.image)

    @property
    def xywh(self) -> np.ndarray:
        return np.concatenate([self.xyxy[:, :2], self.xyxy[:, 2:] - self.xyxy[:, :2]], axis=1)


@dataclass(frozen=True)
class Results(Table):
    """Detections."""

    confidence: np.ndarray
    """float64 [N]"""

    def __getitem__(self, rows: np.ndarray) -> "Results":
        return Results(self.image[rows], self.class_id[rows], self.xyxy[rows], self.confidence[rows])

    @staticmethod
    def of(found: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> "Results":
        """Join each image's boxes, confidences and classes."""
        boxes, confidences, classes = ([one[column] for one in found] for column in range(3))
        return Results(*_columns(classes, boxes), _joined(confidences, np.float64))


@dataclass(frozen=True)
class Truths(Table):
    difficult: np.ndarray
    area: np.ndarray
    regions: Table
    """Crowds and DontCare regions."""
    num_images: int
    num_classes: int

    @staticmethod
    def of(samples: Sequence[Sample], num_classes: int) -> "Truths":
        image, class_id, xyxy = _columns([one.classes for one in samples], [one.boxes for one in samples])
        difficult = _joined([_or(one.difficult, len(one.classes), False) for one in samples], np.bool_)
        area = _joined([_or(one.areas, len(one.classes), np.nan) for one in samples], np.float64)
        area = np.where(np.isnan(area), areas(xyxy), area)
        boxes = [np.empty((0, 4)) if one.ignore_boxes is None else one.ignore_boxes for one in samples]
        classes = [_or(one.ignore_classes, len(own), ANY_CLASS) for one, own in zip(samples, boxes, strict=True)]
        regions = Table(*_columns(classes, boxes))
        return Truths(image, class_id, xyxy, difficult, area, regions, len(samples), num_classes)

    def counts(self) -> np.ndarray:
        """Give the number of objects of each class that must be found."""
        return np.bincount(self.class_id[~self.difficult], minlength=self.num_classes)


def _or(values: np.ndarray | None, count: int, default: float) -> np.ndarray:
    return np.full(count, default) if values is None else values


def _joined(parts: Sequence[np.ndarray], dtype: type) -> np.ndarray:
    return np.concatenate([np.empty(0, dtype), *parts], axis=None).astype(dtype, copy=False)


def _columns(classes: Sequence[np.ndarray], boxes: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    image = np.repeat(np.arange(len(classes), dtype=np.int64), [len(own) for own in classes])
    return image, _joined(classes, np.int64), _joined(boxes, np.float64).reshape(-1, 4)


class Pairs(NamedTuple):
    """Rows of two tables that have the same key, ordered by the first table's row and then by the second's."""

    first: np.ndarray
    second: np.ndarray


def pairs(keys: np.ndarray, other_keys: np.ndarray) -> Iterator[Pairs]:
    """Join two tables on a key, in chunks that stay in the cache. One row's pairs all come in one chunk."""
    order = np.argsort(other_keys, kind="stable")
    distinct, starts, sizes = np.unique(other_keys[order], return_index=True, return_counts=True)
    if not len(distinct):
        return
    group = np.searchsorted(distinct, keys).clip(max=len(distinct) - 1)
    rows = np.flatnonzero(distinct[group] == keys)
    starts, sizes = starts[group[rows]], sizes[group[rows]]
    before = np.cumsum(sizes) - sizes
    cuts = np.flatnonzero(np.diff(before // PAIRS_AT_ONCE, prepend=-1)).tolist()
    for low, high in zip(cuts, [*cuts[1:], len(rows)], strict=False):
        counts = sizes[low:high]
        offsets = np.repeat(starts[low:high] - before[low:high] + before[low], counts)
        yield Pairs(np.repeat(rows[low:high], counts), order[offsets + np.arange(len(offsets))])


def areas(xyxy: np.ndarray, extra: float = 0) -> np.ndarray:
    """`extra` is added to each side: 1 where both edges are pixels of the box, as in VOC."""
    return (xyxy[:, 2] - xyxy[:, 0] + extra) * (xyxy[:, 3] - xyxy[:, 1] + extra)


def overlap(boxes: np.ndarray, others: np.ndarray, extra: float, *, of_first: bool = False) -> np.ndarray:
    """Give each box's IoU with its partner, or else the share of it that lies inside its partner."""
    width = np.minimum(boxes[:, 2], others[:, 2]) - np.maximum(boxes[:, 0], others[:, 0]) + extra
    height = np.minimum(boxes[:, 3], others[:, 3]) - np.maximum(boxes[:, 1], others[:, 1]) + extra
    shared = np.maximum(width, 0) * np.maximum(height, 0)
    whole = areas(boxes, extra) if of_first else areas(boxes, extra) + areas(others, extra) - shared
    return shared / np.maximum(whole, 1e-300)
