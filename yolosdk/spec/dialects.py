"""The dialects: each original's values for the fields of a spec that a cfg does not state."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from yolosdk.errors import SpecError, suggest
from yolosdk.spec.assignment import Assignment, TargetLayout
from yolosdk.spec.graph import BatchNorm
from yolosdk.spec.loss import BoxLoss
from yolosdk.spec.model import DialectName, ModelSpec, Preprocessing, Suppression


@dataclass(frozen=True)
class Dialect:
    name: DialectName
    preprocessing: Preprocessing
    suppression: Suppression
    batch_norm: BatchNorm
    layout: TargetLayout
    assignment: Assignment
    """Of a `[yolo]` head that states no keys."""
    box: BoxLoss
    """Of a `[yolo]` head that states no keys."""
    training: dict[str, Any]
    """Fields of `CfgTraining`."""

    @property
    def extended(self) -> bool:
        """Whether the keys that AlexeyAB's fork added for training, preprocessing and NMS count."""
        return self.name in ("alexeyab", "opencv")


def find_dialect(name: str | None) -> Dialect:
    dialects = _dialects()
    key = "alexeyab" if name is None else name.lower()
    if key not in dialects:
        raise SpecError(f"unknown dialect {name!r}: {suggest(key, dialects)}")
    return dialects[key]


def as_in_opencv(spec: ModelSpec) -> ModelSpec:
    """Copy with the resize, the batch norm and the NMS of OpenCV's `dnn` module."""
    opencv = find_dialect("opencv")
    return spec.replace(
        graph=spec.graph.replace(batch_norm=spec.graph.batch_norm.replace(epsilon=opencv.batch_norm.epsilon)),
        preprocessing=opencv.preprocessing.replace(mean=spec.preprocessing.mean, std=spec.preprocessing.std),
        suppression=opencv.suppression,
        dialect="opencv",
    )


@cache
def _dialects() -> dict[str, Dialect]:
    pjreddie = Dialect(
        name="pjreddie",
        preprocessing=Preprocessing(fit="letterbox"),
        suppression=Suppression(),
        batch_norm=BatchNorm(momentum=0.01),
        layout=TargetLayout(),
        assignment=Assignment(),
        box=BoxLoss(),
        training={"placement": "aspect_jitter", "multi_scale": "fixed_range"},
    )
    alexeyab = replace(
        pjreddie,
        name="alexeyab",
        preprocessing=Preprocessing(),
        assignment=Assignment(ignore_class_probability=0.25, box_collision="sum"),
        box=BoxLoss(weight=0.75),
        training={"placement": "side_jitter", "multi_scale": "relative"},
    )
    gluoncv = Dialect(
        name="gluoncv",
        preprocessing=Preprocessing(interpolation="gluoncv", mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
        suppression=Suppression(max_candidates=400, max_detections=100),
        batch_norm=BatchNorm(momentum=0.1),
        layout=TargetLayout(head_order="coarse_first", slot_order="row_column_anchor", class_fill=-1),
        assignment=Assignment(ignore_iou=0.7, class_collision="last"),
        box=BoxLoss(size="absolute", min_size_px=1),
        training={"placement": "expand_crop", "multi_scale": "fixed_range"},
    )
    opencv = replace(
        alexeyab,
        name="opencv",
        preprocessing=Preprocessing(interpolation="opencv"),
        batch_norm=BatchNorm(epsilon=1e-6, momentum=0.01),
    )
    return {dialect.name: dialect for dialect in (pjreddie, alexeyab, gluoncv, opencv)}
