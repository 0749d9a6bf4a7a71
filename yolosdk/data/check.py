"""What `yolosdk data check` finds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from yolosdk.data.dataset import ALL, Dataset, Sample
from yolosdk.data.overlaps import Overlap, find_overlaps


@dataclass(frozen=True)
class Counts:
    images: int
    per_class: list[int]
    """Boxes, after repairs."""
    difficult: int
    ignore_regions: int
    empty_images: int
    """With no box: those with an empty label file, and those with none, which are among the repairs too."""

    @property
    def boxes(self) -> int:
        return sum(self.per_class)


@dataclass(frozen=True)
class Report:
    dataset: Dataset
    counts: dict[str, Counts]
    """For each split, and for `all`."""
    overlaps: list[Overlap]

    @property
    def clean(self) -> bool:
        return not (self.dataset.repairs or self.overlaps)

    def to_json(self) -> dict[str, Any]:
        counts = self.counts[ALL]
        return {
            "images": counts.images,
            "boxes": counts.boxes,
            "classes": dict(zip(self.dataset.names, counts.per_class, strict=True)),
            "repairs": dict(self.dataset.repairs),
        }


def check_dataset(dataset: Dataset) -> Report:
    """Count a dataset, decode all its images, and find those that occur in two splits."""
    counts = {name: _count(dataset.split(name), len(dataset.names)) for name in (*dataset.splits, ALL)}
    return Report(dataset, counts, find_overlaps(dataset))


def _count(samples: Sequence[Sample], classes: int) -> Counts:
    every = np.concatenate([np.zeros(0, np.int64), *(sample.classes for sample in samples)])
    return Counts(
        images=len(samples),
        per_class=np.bincount(every, minlength=classes).tolist(),
        difficult=sum(int(np.count_nonzero(sample.difficult)) for sample in samples if sample.difficult is not None),
        ignore_regions=sum(len(sample.ignore_boxes) for sample in samples if sample.ignore_boxes is not None),
        empty_images=sum(not len(sample.boxes) for sample in samples),
    )
