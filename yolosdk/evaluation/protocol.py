"""The rules of a score, and what measuring by them gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolosdk.data import Dataset, Sample
from yolosdk.errors import ConfigError, suggest

PROTOCOLS = {"voc07": "VOC07 11-point", "voc": "VOC all-point", "coco": "COCO 101-point"}
COCO_MAX_DETECTIONS = 100


@dataclass(frozen=True)
class Protocol:
    name: str
    match_iou: float | None = None
    """One IoU threshold in place of the protocol's own."""
    max_detections: int | None = None
    """COCO's limit for each image and class, where it is not 100."""

    def __post_init__(self) -> None:
        if self.name not in PROTOCOLS:
            raise ConfigError(f"unknown protocol {self.name!r}: {suggest(self.name, PROTOCOLS)}")
        if self.match_iou is not None and not 0 < self.match_iou <= 1:
            raise ConfigError(f"the IoU for a match is {self.match_iou}: use a value above 0 and up to 1, such as 0.5")
        if self.max_detections is not None and self.max_detections < 1:
            raise ConfigError(f"the limit on detections is {self.max_detections}: use 1 or more")

    @property
    def iou(self) -> float:
        """The threshold of the curves, the confusion matrix and F1."""
        return self.match_iou or 0.5

    @property
    def iou_thresholds(self) -> tuple[float, ...]:
        """The thresholds that AP is averaged over."""
        if self.name == "coco" and self.match_iou is None:
            return tuple(np.linspace(0.5, 0.95, 10).tolist())
        return (self.iou,)

    @property
    def extra_px(self) -> int:
        """VOC counts both edges of a box among its pixels."""
        return 0 if self.name == "coco" else 1

    def __str__(self) -> str:
        first, *others = self.iou_thresholds
        return f"{PROTOCOLS[self.name]} AP at IoU {first:g}" + (f" to {others[-1]:g}" if others else "")


def default_protocol(dataset: Dataset, samples: Sequence[Sample]) -> str:
    """Give the protocol under which scores on such a dataset are published."""
    if dataset.format in ("coco", "yolo"):
        return "coco"
    from_2007 = all(isinstance(one.image, Path) and "VOC2007" in one.image.parts for one in samples)
    return "voc07" if dataset.format == "voc" and from_2007 else "voc"


class Curve(NamedTuple):
    """At each rising recall, the best precision at that recall or above."""

    recall: np.ndarray
    precision: np.ndarray


class Measured(NamedTuple):
    """Lists are by class, with None for a class without objects."""

    ap: list[float | None]
    ap50: list[float | None]
    curves: list[Curve | None]
    summary: dict[str, float | None]
    """The protocol's further figures."""
