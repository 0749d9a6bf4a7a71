"""Target generation: literal answers, then each assignment rule and layout against the reference."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from math import log
from typing import NamedTuple

import numpy as np

from yolosdk.spec import DetectionSpec, Size
from yolosdk_conformance.case import Case
from yolosdk_conformance.checks.against import build_targets, check_targets, expect_dense
from yolosdk_conformance.reference.targets import Label, dense_order
from yolosdk_conformance.scenes import Scene, blank_scene, random_scene
from yolosdk_conformance.specs import GLUONCV, INPUT_SIZE, NEIGHBOURS, NEW_COORDS, one_head, two_heads
from yolosdk_conformance.trial import Trial

AREA = 96 * 160
Scenes = dict[str, tuple[str, Callable[..., Scene]]]
"""By the name of a case: its rule, and a function that draws its scene from an optional seed."""


class Worked(NamedTuple):
    """A case whose answer was worked out without the reference."""

    rule: str
    spec: DetectionSpec
    labels: Sequence[Label]
    rows: Mapping[tuple[int, int, int], Sequence[float]]
    """By claimed (anchor, row, column) of the first head: objectness, tx, ty, tw, th, the boost and the classes."""
    size: Size = INPUT_SIZE

    @property
    def scene(self) -> Scene:
        return blank_scene(self.spec, *self.labels, size=self.size)

    @property
    def dense(self) -> np.ndarray:
        blank = [0] * (6 + self.spec.num_classes)
        slots = dense_order(self.spec, self.size)
        rows = np.array([blank if slot.head else self.rows.get(slot[1:], blank) for slot in slots], np.float64)
        return np.array([np.insert(rows, 5, rows[:, 5], axis=1)] * len(self.scene.labels))

    def check(self, trial: Trial) -> None:
        expect_dense(trial, self.scene, build_targets(trial, self.scene), self.dense)


def worked_examples() -> dict[str, Worked]:
    """The anchors are 10x14, 23x27 and 37x58, and the stride is 32, or 16 in the first of two heads."""
    return {
        "one-box": Worked(
            "a truth takes its best anchor, in the cell of its centre: the row from y, the column from x",
            one_head(),
            [Label(60, 1, 84, 31, 2)],
            {(1, 0, 2): [1, 0.25, 0.5, log(24 / 23), log(30 / 27), 2 - 720 / AREA, 0, 0, 1]},
        ),
        "shared-slot": Worked(
            "of two truths in one slot, the later one sets the box",
            one_head(),
            [Label(35, 33, 45, 47, 0), Label(51, 49, 61, 63, 0)],
            {(0, 1, 1): [1, 0.75, 0.75, 0, 0, 2 - 140 / AREA, 1, 0, 0]},
        ),
        "anchor-tie": Worked(
            "of anchors that fit equally well, a truth takes the one of the lowest index",
            one_head({"anchors.sizes_px": ((4, 4), (32, 16), (16, 32))}),
            [Label(8, 8, 24, 24, 1)],
            {(1, 0, 0): [1, 0.5, 0.5, log(0.5), 0, 2 - 256 / AREA, 0, 1, 0]},
        ),
        "cell-border": Worked(
            "a centre on the border of two cells belongs to the right or lower one",
            one_head(),
            [Label(59, 25, 69, 39, 0)],
            {(0, 1, 2): [1, 0, 0, 0, 0, 2 - 140 / AREA, 1, 0, 0]},
        ),
        "middle-of-cell": Worked(
            "from the exact middle of a cell, the neighbours are the right and the lower one",
            two_heads(NEIGHBOURS),
            [Label(19, 1, 29, 15, 0, 0.25)],
            {
                (0, 0, 1): [0.25, 0.5, 0.5, 0, 0, 2 - 140 / AREA, 1, 0, 0],
                (0, 0, 2): [0.25, -0.5, 0.5, 0, 0, 2 - 140 / AREA, 1, 0, 0],
                (0, 1, 1): [0.25, 0.5, -0.5, 0, 0, 2 - 140 / AREA, 1, 0, 0],
            },
        ),
    }


def assignment_scenes() -> Scenes:
    """The loss is checked on these too."""
    return {
        "best-anchor": (
            "a truth takes the best of all anchors, in the one head that predicts it",
            partial(random_scene, two_heads()),
        ),
        "anchor-in-two-masks": (
            "an anchor that two heads predict is claimed in both, and one that none predicts is not claimed",
            partial(random_scene, two_heads(coarse={"anchors.mask": (4, 1, 2)})),
        ),
        "extra-anchors": (
            "a truth also takes each anchor whose shape-IoU is above extra_anchor_iou",
            partial(random_scene, two_heads({"assignment.extra_anchor_iou": 0.25})),
        ),
        "neighbour-cells": (
            "a truth also takes the nearer cell to the side, and above or below; a cell's own truth outranks these",
            partial(random_scene, two_heads(NEIGHBOURS)),
        ),
        "truth-iou": (
            "a slot whose box overlaps a truth by more than truth_iou takes its best truth, unless another claims it",
            partial(random_scene, two_heads({"assignment.truth_iou": 0.45})),
        ),
        "match-on-predictions": (
            "with match_on=predictions, a truth takes the anchor whose predicted size fits best",
            partial(random_scene, two_heads({"assignment.match_on": "predictions"})),
        ),
        "last-class": (
            "with class_collision=last, a shared slot has only its owner's class",
            partial(random_scene, two_heads({"assignment.class_collision": "last"})),
        ),
        "mixup": (
            "a truth's mixup weight is the objectness of the slots that it owns, and scales their terms",
            partial(random_scene, two_heads(), mixup=True),
        ),
        "clipped": (
            "a truth that reaches past the input is clipped first, and one outside it is dropped",
            partial(random_scene, two_heads(), overhang_px=25),
        ),
        "unclipped": (
            "with clip_truths off, a truth keeps its size, and its cell is clamped to the grid",
            partial(random_scene, two_heads(clip_truths=False), overhang_px=25),
        ),
        "new-coords": (
            "under new_coords the raw values are probabilities, and a size is anchor * 4 z^2",
            partial(random_scene, two_heads(NEW_COORDS)),
        ),
        "empty": (
            "in a batch without truths every slot is background",
            partial(random_scene, two_heads(), counts=(0, 0, 0)),
        ),
    }


def layout_scenes() -> Scenes:
    gluoncv = {"head_order": "coarse_first", "slot_order": "row_column_anchor", "class_fill": -1}
    reversed_heads = two_heads(layout={"head_order": "fine_first", "box_fill": -2})
    reversed_heads = reversed_heads.replace(heads=reversed_heads.heads[::-1])
    return {
        "gluoncv-layout": (
            "rows follow the layout: coarse heads first, the anchor fastest, and -1 for the classes of free slots",
            partial(random_scene, two_heads(GLUONCV, layout=gluoncv), mixup=True),
        ),
        "fine-first-layout": (
            "rows follow the layout: fine heads first, and box_fill for the boxes of free slots",
            partial(random_scene, reversed_heads),
        ),
        "min-size": (
            "a side below min_size_px is encoded as that length, and the boost keeps the true area",
            partial(random_scene, two_heads({"loss.box.min_size_px": 20})),
        ),
    }


def cases() -> Iterator[Case]:
    for name, worked in worked_examples().items():
        yield Case(f"targets/{name}", worked.rule, worked.check, compilable=True)
    for name, (rule, scene) in (assignment_scenes() | layout_scenes()).items():
        yield Case(f"targets/{name}", rule, partial(_check, scene), compilable=True)


def _check(scene: Callable[..., Scene], trial: Trial) -> None:
    check_targets(trial, scene())
