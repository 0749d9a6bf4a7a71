"""Small inputs on which YOLO software is known to break, with literal answers. B is for boxes, N for numerics."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from math import log

import numpy as np

from yolosdk.errors import TruthError, YoloSdkWarning
from yolosdk.ops import Boxes, paired_iou
from yolosdk_conformance.case import Case, Mismatch
from yolosdk_conformance.checks.against import (
    UPSTREAM,
    build_targets,
    check_loss,
    check_targets,
    expect_dense,
    head_tensors,
    loss_and_gradients,
)
from yolosdk_conformance.checks.targets import AREA, Worked
from yolosdk_conformance.compare import CODED, EXACT, PIXELS, compare, require
from yolosdk_conformance.reference.targets import Label
from yolosdk_conformance.scenes import Scene, blank_scene, random_scene
from yolosdk_conformance.specs import DARKNET_OVERLAP, Rules, one_head, two_heads
from yolosdk_conformance.trial import Trial

SQUARE, SQUARE_AREA = (416, 416), 416 * 416


def worked_examples() -> dict[str, Worked]:
    """The anchors are 10x14, 23x27 and 37x58, and the stride is 32."""
    colliding = [Label(4, 4, 20, 20, 0), Label(5, 5, 22, 22, 1)]
    # Both of the colliding boxes fit the first of these anchors best.
    anchors = {"anchors.sizes_px": ((16, 16), (40, 40), (60, 60))}
    later = [1, 13.5 / 32, 13.5 / 32, log(17 / 16), log(17 / 16), 2 - 289 / AREA]
    return {
        "b1-centre-on-the-edge": Worked(
            "a centre on the right or bottom edge is in the last cell: never past it, never in the next row",
            one_head(clip_truths=False),
            [Label(411, 105, 421, 119), Label(43, 409, 53, 423)],
            {
                (0, 3, 12): [1, 1, 0.5, 0, 0, 2 - 140 / SQUARE_AREA, 1, 0, 0],
                (0, 12, 1): [1, 0.5, 1, 0, 0, 2 - 140 / SQUARE_AREA, 1, 0, 0],
            },
            SQUARE,
        ),
        "b2-past-the-edge": Worked(
            "a box that reaches past the input is clipped and trains: a negative coordinate is not padding",
            one_head(),
            [Label(-1, 4, 20, 20), Label(400, 100, 432, 140), Label(420, 0, 440, 20)],
            {
                (1, 0, 0): [1, 10 / 32, 12 / 32, log(20 / 23), log(16 / 27), 2 - 320 / SQUARE_AREA, 1, 0, 0],
                (1, 3, 12): [1, 0.75, 0.75, log(16 / 23), log(40 / 27), 2 - 640 / SQUARE_AREA, 1, 0, 0],
            },
            SQUARE,
        ),
        "b8-classes-united": Worked(
            "with class_collision=union, a shared slot has the later box and both classes",
            one_head(anchors),
            colliding,
            {(0, 0, 0): [*later, 1, 1, 0]},
        ),
        "b8-last-class": Worked(
            "with class_collision=last, a shared slot has the later box and its class alone",
            one_head({**anchors, "assignment.class_collision": "last"}),
            colliding,
            {(0, 0, 0): [*later, 0, 1, 0]},
        ),
        "b9-not-square": Worked(
            "an input of 352 by 608 has 11 rows of 19 columns, and x counts the columns",
            one_head(),
            [Label(480, 70, 520, 130, 1)],
            {(2, 3, 15): [1, 0.625, 0.125, log(40 / 37), log(60 / 58), 2 - 2400 / (352 * 608), 0, 1, 0]},
            (352, 608),
        ),
    }


def cases() -> Iterator[Case]:
    checks = {name: (worked.rule, worked.check) for name, worked in worked_examples().items()} | {
        "b2-counted": ("boxes that are clipped or dropped are counted and reported", _counted),
        "b3-swapped-corners": ("swapped corners are sorted, and a box without area is dropped; both are reported", _b3),
        "b4-outside-is-refused": ("with strict=True, a box far outside the input is refused and not clamped", _b4),
        "b5-class-out-of-range": ("a class outside 0..K-1 is refused on the host, with the valid range", _b5),
        "b6-no-objects": ("an image without objects has no box or class loss, and a finite objectness loss", _b6),
        "b7-crowd": ("all 300 boxes of a crowded image count, beside an image that has one", _b7),
        "b9-decodes-back": ("decoding a target gives the box back", _b9),
        "n1-box-with-itself": ("a box has an overlap of 1 with itself, and a finite gradient there", _n1),
        "n1-no-area": ("two boxes without area have an IoU of 0", _no_area),
        "n3-huge-size": ("a width logit that overflows exp leaves the loss and the gradient finite", _n3),
    }
    for name, (rule, check) in sorted(checks.items()):
        yield Case(f"pitfalls/{name}", rule, check)
    rule = "areas are computed in float32: a box of 300 by 300 overflows float16"
    yield Case("pitfalls/n2-half-precision", rule, _n2, dtype="float16")


def _reported(trial: Trial, scene: Scene, reasons: list[str]) -> None:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", YoloSdkWarning)
        build_targets(trial, scene)
    said = [str(warning.message) for warning in caught if warning.category is YoloSdkWarning]
    for reason in reasons:
        count, words = reason.split(maxsplit=1)
        require(any(text.startswith(f"{count} ") and words in text for text in said), "the warnings", said, reason)


def _counted(trial: Trial) -> None:
    _reported(trial, worked_examples()["b2-past-the-edge"].scene, ["6 clipped", "3 dropped"])


def _b3(trial: Trial) -> None:
    spoilt = blank_scene(one_head(), Label(50, 20, 10, 60), Label(10, 20, 10, 60))
    clean = blank_scene(one_head(), Label(10, 20, 50, 60))
    _reported(trial, spoilt, ["3 sorted", "3 dropped"])
    expect_dense(trial, clean, build_targets(trial, spoilt))
    check_loss(trial, clean, trial.truths(spoilt.labels))


def _refused(trial: Trial, label: Label, words: str, strict: bool = False) -> None:
    scene, backend = blank_scene(one_head()), trial.backend
    calls: dict[str, Callable[..., object]] = {
        "build_targets": partial(backend.build_targets, scene.spec, input_size=scene.size),
        "region_loss": partial(backend.region_loss, scene.spec, head_tensors(trial, scene)),
    }
    for name, call in calls.items():
        try:
            call(backend.truths([[label[:4]], [], []], [[label.class_id], [], []], strict=strict))
        except TruthError as error:
            require(words in str(error), f"the error of {name}", error, f"one that says {words!r}")
        else:
            raise Mismatch(f"{name} of {label}", "a result   expected: a TruthError")


def _b4(trial: Trial) -> None:
    # The YOLO row `0 93 100 60 70`, in pixels by mistake, and multiplied by the input's size.
    _refused(trial, Label(63 * 160, 65 * 96, 123 * 160, 135 * 96), "outside the input", strict=True)


def _b5(trial: Trial) -> None:
    for class_id in (3, -1, 0.5):
        _refused(trial, Label(4, 4, 20, 20, class_id), "0..2")


def _b6(trial: Trial) -> None:
    loss = check_loss(trial, blank_scene(one_head()))
    trial.expect("loss.box", loss.box, 0, EXACT)
    trial.expect("loss.classes", loss.classes, 0, EXACT)
    trial.expect("loss.objectness", loss.objectness, 45 * log(2))


def _b7(trial: Trial) -> None:
    scene = random_scene(two_heads({"assignment.box_collision": "sum"}), counts=(300, 0, 1))
    check_targets(trial, scene)
    check_loss(trial, scene)


def _b9(trial: Trial) -> None:
    scene = worked_examples()["b9-not-square"].scene
    scene.heads[0][0, 16:20, 3, 15] = log(0.625 / 0.375), log(0.125 / 0.875), log(40 / 37), log(60 / 58)
    boxes = trial.host("boxes", trial.backend.decode(scene.spec, head_tensors(trial, scene)).boxes)
    compare("the box of anchor 2, row 3, column 15", boxes[0, (2 * 11 + 3) * 19 + 15], [480, 70, 520, 130], PIXELS)


def _finite_loss(trial: Trial, scene: Scene, what: str) -> dict[str, float]:
    """Give the box and objectness terms, once all values and gradients are seen to be finite."""
    heads, truths = head_tensors(trial, scene), trial.truths(scene.labels)
    loss, gradients = loss_and_gradients(trial, scene, heads, truths, UPSTREAM)
    for name, tensor in (("loss", loss.per_image), ("gradient", gradients[0])):
        values = trial.host(name, tensor)
        require(np.isfinite(values).all(), f"the {name} {what}", values[~np.isfinite(values)][:1], "finite values")
    return {name: trial.host(name, getattr(loss, name)).item() for name in ("box", "objectness")}


def _n1(trial: Trial) -> None:
    rules: Rules
    for rules in ({}, DARKNET_OVERLAP):
        # With raw values of 0, the first anchor of the first cell decodes to this very box.
        scene = blank_scene(one_head({**rules, "loss.box.form": "ciou"}), Label(11, 9, 21, 23))
        compare("1 - CIoU", _finite_loss(trial, scene, "of a perfect box")["box"], 0)


def _no_area(trial: Trial) -> None:
    points = Boxes(trial.tensor([[[5], [5]]]), trial.tensor([[[0], [0]]]))
    with trial.backend.without_autodiff():
        found = paired_iou(trial.backend.ops, points, points)
    trial.expect("paired_iou", found, [[[0]]], EXACT)


def _n2(trial: Trial) -> None:
    spec = one_head({"anchors.sizes_px": ((10, 14), (23, 27), (300, 300)), "loss.box.form": "iou"}, stride=300)
    scene = blank_scene(spec, Label(0, 0, 300, 300), size=(900, 1500), dtype="float16")
    compare("1 - IoU of the box with itself", _finite_loss(trial, scene, "of a large box")["box"], 0)


def _n3(trial: Trial) -> None:
    for dtype, logit in (("float16", 12), ("float32", 89)):
        scene = blank_scene(one_head(), Label(11, 9, 21, 23), dtype=dtype)
        scene.heads[0][:, 2, 1, 2] = logit
        # That slot is background like the 43 others, and the truth's slot adds ln 2 as well.
        terms = _finite_loss(trial, scene, f"with a {dtype} logit of {logit}")
        compare("loss.objectness", terms["objectness"], 45 * log(2), CODED)
