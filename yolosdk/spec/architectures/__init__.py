"""The built-in architectures. Each is generated as a cfg, so it means what the same keys mean in a user's file."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from yolosdk.errors import SpecError, suggest
from yolosdk.spec.architectures import v2, v3, v4
from yolosdk.spec.architectures.builder import Anchors, Builder
from yolosdk.spec.cfg import parse_cfg
from yolosdk.spec.detection import MAX_CLASSES
from yolosdk.spec.head import MAX_ANCHORS
from yolosdk.spec.model import ModelSpec

_NET = {
    "channels": 3, "batch": 64, "momentum": 0.9, "decay": 0.0005, "saturation": 1.5, "exposure": 1.5, "hue": 0.1,
    "learning_rate": 0.001, "burn_in": 1000, "max_batches": 500200, "policy": "steps", "steps": (400000, 450000),
    "scales": (0.1, 0.1),
}  # fmt: skip
_V4_NET = {"momentum": 0.949, "learning_rate": 0.0013, "max_batches": 500500, "mosaic": 1}
_V4_TINY_NET = {"learning_rate": 0.00261, "max_batches": 2000200, "steps": (1600000, 1800000)}
_THIRDS = ((0, 1, 2), (3, 4, 5), (6, 7, 8))


@dataclass(frozen=True)
class Architecture:
    build: Callable[[Builder], None]
    dialect: str
    side: int
    subdivisions: int
    anchors: Anchors
    masks: tuple[tuple[int, ...], ...]
    """Of the published anchors, from the finest head to the coarsest."""
    net: Mapping[str, object] = field(default_factory=dict)


ARCHITECTURES = {
    "yolov2": Architecture(v2.yolov2, "pjreddie", 608, 8, v2.ANCHORS, ((0, 1, 2, 3, 4),)),
    "yolov2-tiny": Architecture(v2.yolov2_tiny, "pjreddie", 416, 2, v2.ANCHORS, ((0, 1, 2, 3, 4),)),
    "yolov3": Architecture(v3.yolov3, "pjreddie", 608, 16, v3.ANCHORS, _THIRDS),
    "yolov3-spp": Architecture(v3.yolov3_spp, "pjreddie", 608, 16, v3.ANCHORS, _THIRDS),
    "yolov3-tiny": Architecture(v3.yolov3_tiny, "pjreddie", 416, 2, v3.TINY_ANCHORS, _THIRDS[:2]),
    "yolov4": Architecture(v4.yolov4, "alexeyab", 608, 8, v4.ANCHORS, _THIRDS, _V4_NET),
    "yolov4-tiny": Architecture(
        v4.yolov4_tiny, "alexeyab", 416, 1, v3.TINY_ANCHORS, ((1, 2, 3), (3, 4, 5)), _V4_TINY_NET
    ),
    "yolo3_darknet53": Architecture(v3.yolov3, "gluoncv", 416, 8, v3.ANCHORS, _THIRDS),
    "yolo3_mobilenet1.0": Architecture(v3.yolov3_mobilenet, "gluoncv", 416, 8, v3.ANCHORS, _THIRDS),
}


def build_architecture(
    name: str,
    *,
    num_classes: int = 80,
    anchors: Sequence[Sequence[float]] | None = None,
    dialect: str | None = None,
    width: float = 1,
) -> ModelSpec:
    """Anchors of the caller's own are dealt to the heads in equal parts, the first to the finest head."""
    if name not in ARCHITECTURES:
        raise SpecError(f"unknown architecture {name!r}: {suggest(name, ARCHITECTURES)}")
    if not 1 <= num_classes <= MAX_CLASSES or num_classes % 1:
        raise SpecError(f"num_classes is {num_classes}: use a whole number from 1 to {MAX_CLASSES}")
    if not 0 < width <= 4:
        raise SpecError(f"width is {width}: use a factor above 0, and 4 at most")
    chosen = ARCHITECTURES[name]
    sizes, masks = (chosen.anchors, chosen.masks) if anchors is None else _dealt(name, anchors, len(chosen.masks))
    builder = Builder(int(num_classes), sizes, masks, width)
    keys = {**_NET, **chosen.net}
    builder.add("net", **keys, width=chosen.side, height=chosen.side, subdivisions=chosen.subdivisions)
    chosen.build(builder)
    return parse_cfg(builder.text(), name, dialect=dialect or chosen.dialect, quiet=True)


def _dealt(name: str, anchors: Sequence[Sequence[float]], heads: int) -> tuple[Anchors, tuple[tuple[int, ...], ...]]:
    try:
        sizes = tuple((float(width), float(height)) for width, height in anchors)
    except (TypeError, ValueError):
        raise SpecError("give anchors as pairs of (width, height) in pixels, such as [(10, 13), (16, 30)]") from None
    if not all(0 < side < math.inf for size in sizes for side in size):
        raise SpecError(f"the anchors are {sizes}: give widths and heights above 0")
    each = len(sizes) // heads
    if not 0 < len(sizes) <= MAX_ANCHORS or len(sizes) % heads:
        raise SpecError(f"found {len(sizes)} anchors for {name}: give a multiple of {heads}, up to {MAX_ANCHORS}")
    return sizes, tuple(tuple(range(start, start + each)) for start in range(0, len(sizes), each))
