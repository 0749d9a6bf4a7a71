"""From `[yolo]` and `[region]` sections to heads."""

import math
from collections.abc import Sequence

from yolosdk.spec.assignment import Assignment
from yolosdk.spec.cfg.sections import Section
from yolosdk.spec.dialects import Dialect
from yolosdk.spec.head import MAX_ANCHORS, AnchorSet, BoxCoding, Head
from yolosdk.spec.loss import BoxLoss, ClassBalance, ClassLoss, EarlyPrior, Form, Loss, ObjectnessLoss

DEFAULT_CLASSES = 20
_MISSING_ANCHOR = (0.5, 0.5)


def read_head(section: Section, stride: int, dialect: Dialect) -> Head:
    with section.blamed():
        return _yolo(section, stride, dialect) if section.name == "yolo" else _region(section, stride, dialect)


def coarse_anchors_first(heads: Sequence[Head]) -> list[Head]:
    """List the anchors as GluonCV does, so that a tie between two goes to the coarser head."""
    if len({head.anchors.sizes_px for head in heads}) > 1:
        return list(heads)
    by_stride = sorted(heads, key=lambda head: -head.stride)
    order = list(dict.fromkeys(index for head in by_stride for index in head.anchors.mask))
    sizes = tuple(heads[0].anchors.sizes_px[index] for index in order)
    return [
        head.replace(anchors=AnchorSet(sizes_px=sizes, mask=tuple(map(order.index, head.anchors.mask))))
        for head in heads
    ]


def _yolo(section: Section, stride: int, dialect: Dialect) -> Head:
    coding = BoxCoding(scale_x_y=section.number("scale_x_y", 1), new_coords=section.flag("new_coords"))
    # Darknet's delta is target minus output. Where the logistic comes before the head, that is a squared error.
    form: Form = "squared" if coding.new_coords else "bce"
    extra = _threshold(section, "iou_thresh", 1)
    assignment = dialect.assignment.replace(
        ignore_iou=_threshold(section, "ignore_thresh", dialect.assignment.ignore_iou or 1),
        truth_iou=_threshold(section, "truth_thresh", 1),
        extra_anchor_iou=extra,
        box_collision=dialect.assignment.box_collision if extra is None else "sum_over_classes",
    )
    box = dialect.box.replace(centre=form, weight=section.number("iou_normalizer", dialect.box.weight, 0))
    overlap = section.choice("iou_loss", "mse", ("mse", "iou", "giou", "diou", "ciou"))
    max_delta = section.number("max_delta", math.inf, 0)
    if overlap != "mse":
        box = box.replace(form=overlap, overlap_gradient="darknet", max_delta=max_delta if max_delta < 1e38 else None)
    weight = section.number("obj_normalizer", 1, 0)
    loss = Loss(
        box=box,
        objectness=ObjectnessLoss(
            form=form,
            positive_weight=weight,
            negative_weight=weight,
            target="overlap" if section.flag("objectness_smooth") else "one",
        ),
        classes=ClassLoss(form=form, smoothing=section.number("label_smooth_eps", 0, 0) / 2),
        balance=_balance(section, max_delta),
    )
    return Head(stride=stride, anchors=_anchors(section, 1), coding=coding, assignment=assignment, loss=loss)


def _region(section: Section, stride: int, dialect: Dialect) -> Head:
    if dialect.name == "gluoncv":
        raise section.error(None, "GluonCV has no such head: read the cfg as pjreddie or alexeyab")
    softmax = section.flag("softmax")
    logistic = not softmax and not dialect.extended
    assignment = Assignment(
        match_on="anchors" if section.flag("bias_match") else "predictions",
        ignore_iou=_threshold(section, "thresh", 0.5),
        class_collision="union" if logistic else "last",
    )
    loss = Loss(
        box=BoxLoss(centre="squared", weight=section.number("coord_scale", 1, 0), small_box_boost=not dialect.extended),
        objectness=ObjectnessLoss(
            form="squared",
            positive_weight=section.number("object_scale", 1, 0),
            negative_weight=section.number("noobject_scale", 1, 0),
            target="iou" if section.flag("rescore") else "one",
        ),
        classes=ClassLoss(
            form="cross_entropy" if softmax else "bce" if logistic else "squared",
            weight=section.number("class_scale", 1, 0),
        ),
        early_prior=EarlyPrior(),
    )
    return Head(
        stride=stride,
        anchors=_anchors(section, stride),
        class_activation="softmax" if softmax else "logistic" if logistic else "linear",
        assignment=assignment,
        loss=loss,
    )


def _threshold(section: Section, key: str, default: float) -> float | None:
    """No IoU exceeds 1, so such a threshold turns its rule off."""
    value = section.number(key, default, 0)
    return value if value < 1 else None


def _anchors(section: Section, unit_px: int) -> AnchorSet:
    count, sides = section.integer("num", 1, 1), section.numbers("anchors")
    if count > MAX_ANCHORS:
        raise section.error("num", f"over the limit of {MAX_ANCHORS} anchors: use fewer")
    if len(sides) % 2 or min(sides, default=1) <= 0:
        raise section.error("anchors", f"found {len(sides)} numbers: write a width and a height, above 0, for each")
    sizes = list(zip(sides[::2], sides[1::2], strict=True)) or [_MISSING_ANCHOR] * count
    mask = (section.integers("mask") if section.name == "yolo" else []) or list(range(count))
    usable = min(count, len(sizes))
    if not 0 <= min(mask) <= max(mask) < usable:
        raise section.error(
            "mask" if section.name == "yolo" and section.has("mask") else "num",
            f"this needs anchor {max(mask) if min(mask) >= 0 else min(mask)}, but there are {len(sizes)} anchors and "
            f"num={count}: use 0 to {usable - 1}, or correct anchors and num",
        )
    if len(sizes) != count:
        section.remark("anchors", f"{len(sizes)} anchors for num={count}; as in Darknet, num counts")
    sizes = (sizes + [_MISSING_ANCHOR] * count)[:count]
    return AnchorSet(sizes_px=tuple((width * unit_px, height * unit_px) for width, height in sizes), mask=tuple(mask))


def _balance(section: Section, max_delta: float) -> ClassBalance | None:
    counts, first = section.integers("counters_per_class"), section.number("cls_normalizer", 1, 0)
    if not counts:
        return None
    classes = section.integer("classes", DEFAULT_CLASSES)
    if len(counts) != classes or min(counts) < 1:
        raise section.error("counters_per_class", f"found {len(counts)} counts: give {classes}, each 1 or more")
    largest = max(counts)
    return ClassBalance(factors=tuple(min(largest / count, max_delta) for count in counts), first_claim_factor=first)
