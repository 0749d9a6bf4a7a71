"""The specs under test. Most share one geometry, since some frameworks compile each operation for each shape."""

import random
from collections.abc import Mapping
from typing import Any

from yolosdk.spec import DetectionSpec

INPUT_SIZE = (96, 160)
ANCHORS_PX = ((10, 14), (23, 27), (37, 58), (50, 40), (70, 90), (110, 80))
CLASSES = 3

Rules = Mapping[str, Any]
"""Fields of a head by their dotted paths, as in `{"loss.box.form": "giou"}`."""

REGION: Rules = {
    "class_activation": "softmax",
    "loss.box.centre": "squared",
    "loss.objectness": {"form": "squared", "positive_weight": 5, "target": "iou"},
    "loss.classes.form": "cross_entropy",
    "assignment.class_collision": "last",
}
GLUONCV: Rules = {
    "assignment.class_collision": "last",
    "loss.box": {"size": "absolute", "min_size_px": 1},
    "loss.classes.smoothing": 0.025,
}
DARKNET_OVERLAP: Rules = {
    "assignment.ignore_class_probability": 0.25,
    "assignment.box_collision": "sum",
    "loss.box.overlap_gradient": "darknet",
    "loss.box.weight": 0.07,
}
NEW_COORDS: Rules = {
    "coding": {"new_coords": True, "scale_x_y": 2},
    "loss.box.centre": "squared",
    "loss.objectness.form": "squared",
    "loss.classes.form": "squared",
}
NEIGHBOURS: Rules = {"coding.scale_x_y": 2, "assignment.neighbour_cells": True}
MORE_CLAIMS = ("match_on", "extra_anchor_iou", "neighbour_cells", "truth_iou")


def head(stride: int, mask: tuple[int, ...], rules: Rules) -> dict[str, Any]:
    fields: dict[str, Any] = {"stride": stride, "anchors": {"sizes_px": ANCHORS_PX, "mask": mask}}
    for path, value in rules.items():
        *parents, last = path.split(".")
        place = fields
        for parent in parents:
            place = place.setdefault(parent, {})
        place[last] = dict(value) if isinstance(value, dict) else value
    return fields


def two_heads(*rules: Rules, coarse: Rules | None = None, **fields: Any) -> DetectionSpec:
    """Give heads of strides 16 and 32 with the same rules, but for those of `coarse`."""
    shared = {path: value for each in rules for path, value in each.items()}
    heads = [head(16, (0, 1, 2), shared), head(32, (3, 4, 5), {**shared, **(coarse or {})})]
    return DetectionSpec.model_validate({"num_classes": CLASSES, "heads": heads, **fields})


def one_head(rules: Rules | None = None, *, stride: int = 32, **fields: Any) -> DetectionSpec:
    """Give one head that owns all three of its anchors, the first of `ANCHORS_PX`."""
    only = head(stride, (0, 1, 2), {"anchors.sizes_px": ANCHORS_PX[:3], **(rules or {})})
    return DetectionSpec.model_validate({"num_classes": CLASSES, "heads": [only], **fields})


def random_spec(seed: int, *, any_shapes: bool = False) -> DetectionSpec:
    """Draw every field. Unless `any_shapes` is set, the tensors keep to the shapes of the fixed cases.

    That means the usual strides and masks, one set of rules, and at most one rule that adds claims.
    """
    draw = random.Random(seed)
    layout = {
        "head_order": draw.choice(["spec", "coarse_first", "fine_first"]),
        "slot_order": draw.choice(["anchor_row_column", "row_column_anchor"]),
        "box_fill": draw.choice([0, -2]),
        "class_fill": draw.choice([0, -1]),
    }
    fields: dict[str, Any] = {"layout": layout, "clip_truths": draw.random() < 0.5}
    if not any_shapes:
        return two_heads(_random_rules(draw, draw.sample(MORE_CLAIMS, draw.randint(0, 1))), **fields)
    rules = [_random_rules(draw, draw.sample(MORE_CLAIMS, draw.randint(0, 4))) for _ in range(2)]
    heads = [
        head(draw.choice([16, 32]), tuple(draw.sample(range(6), draw.randint(1, 4))), draw.choice(rules))
        for _ in range(draw.randint(1, 3))
    ]
    return DetectionSpec.model_validate({"num_classes": CLASSES, "heads": heads, **fields})


def _random_rules(draw: random.Random, more_claims: list[str]) -> Rules:
    def pick(*choices: Any) -> Any:
        return draw.choice(choices)

    activation = pick("logistic", "logistic", "logistic", "softmax", "linear")
    class_form = {"logistic": pick("bce", "squared"), "softmax": "cross_entropy", "linear": "squared"}[activation]
    new_coords, neighbours = activation == "logistic" and pick(False, False, True), "neighbour_cells" in more_claims
    balance = {"factors": (1, 2.5, 1.5), "first_claim_factor": pick(1, 0.5)}
    return {
        "coding": {"new_coords": new_coords, "scale_x_y": 2 if neighbours else pick(1, 1.2, 2)},
        "class_activation": activation,
        "assignment": {
            "match_on": "predictions" if "match_on" in more_claims else "anchors",
            "extra_anchor_iou": 0.3 if "extra_anchor_iou" in more_claims else None,
            "neighbour_cells": neighbours,
            "truth_iou": 0.45 if "truth_iou" in more_claims else None,
            "ignore_iou": pick(None, 0.3, 0.5),
            "ignore_class_probability": pick(None, 0.6),
            "box_collision": pick("last", "sum", "sum_over_classes"),
            "class_collision": pick("last", "union"),
        },
        "loss.box": {
            "form": pick("coordinates", "coordinates", "iou", "giou", "diou", "ciou"),
            "weight": pick(1, 0.3),
            "centre": pick("bce", "squared"),
            "size": pick("squared", "absolute"),
            "small_box_boost": pick(True, False),
            "min_size_px": pick(0, 12),
            "overlap_gradient": pick("exact", "darknet"),
            "max_delta": pick(None, 0.5),
        },
        "loss.objectness": {
            "form": pick("bce", "squared"),
            "focal_gamma": pick(0, 0, 1.5, 2),
            "positive_weight": pick(1, 5),
            "negative_weight": pick(1, 0.4),
            "target": pick("one", "iou", "overlap"),
        },
        "loss.classes": {
            "form": class_form,
            "focal_gamma": 0 if activation == "softmax" else pick(0, 0, 1.5, 2),
            "weight": pick(1, 0.7),
            "smoothing": pick(0, 0.1),
        },
        "loss.balance": None if activation == "softmax" else pick(None, balance),
        "loss.early_prior": None if new_coords else pick(None, {"until_seen": pick(50, 12800), "weight": 0.05}),
    }
