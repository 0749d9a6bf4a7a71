"""The loss and its gradient, for each value of the spec and for random specs."""

from collections.abc import Callable, Iterator
from functools import partial

from yolosdk_conformance.case import Case
from yolosdk_conformance.checks.against import (
    build_targets,
    check_loss,
    check_targets,
    expect_gradients,
    head_tensors,
)
from yolosdk_conformance.checks.targets import Scenes, assignment_scenes
from yolosdk_conformance.compare import GRADIENT
from yolosdk_conformance.scenes import Scene, random_scene
from yolosdk_conformance.specs import DARKNET_OVERLAP, GLUONCV, NEW_COORDS, REGION, Rules, random_spec, two_heads
from yolosdk_conformance.trial import Trial

RANDOM_SPECS = 12
OVERLAP_FORMS = ("iou", "giou", "diou", "ciou")
PRIOR: Rules = {"loss.early_prior": {"until_seen": 12800, "weight": 0.05}}


def loss_scenes() -> Scenes:
    def scene(*rules: Rules, seen: int | None = None, mixup: bool = False) -> Callable[..., Scene]:
        return partial(random_scene, two_heads(*rules), seen=seen, mixup=mixup)

    balance = {"loss.balance": {"factors": (1, 2.5, 1.5), "first_claim_factor": 0.5}}
    v4 = {"coding.scale_x_y": 1.1, "assignment.extra_anchor_iou": 0.25, "loss.box.form": "ciou"}
    return {
        "ignore-mask": (
            "a slot whose box overlaps a truth by more than ignore_iou is not trained as background",
            scene({"assignment.ignore_iou": 0.3}),
        ),
        "no-ignore-mask": ("without ignore_iou every free slot is background", scene({"assignment.ignore_iou": None})),
        "ignore-needs-class": (
            "with ignore_class_probability, a slot is ignored only if one of its classes is above it",
            scene({"assignment.ignore_iou": 0.3, "assignment.ignore_class_probability": 0.7}),
        ),
        "region": ("a region head has squared terms, softmax classes, and the IoU as objectness target", scene(REGION)),
        "linear-classes": (
            "linear classes are not activated",
            scene({"class_activation": "linear", "loss.classes.form": "squared"}),
        ),
        "early-prior": ("while seen < until_seen, free slots are drawn to their anchors", scene(PRIOR, seen=12799)),
        "early-prior-ends": ("from seen = until_seen on, there is no early prior", scene(PRIOR, seen=12800)),
        "early-prior-off": ("without seen, there is no early prior", scene(PRIOR)),
        "gluoncv": (
            "GluonCV's loss has absolute size errors and smoothed classes, and mixup weighs its terms",
            scene(GLUONCV, mixup=True),
        ),
        "weights": (
            "each term is multiplied by its weight once",
            scene(
                {
                    "loss.box": {"weight": 0.75, "small_box_boost": False},
                    "loss.objectness": {"positive_weight": 5, "negative_weight": 0.4},
                    "loss.classes.weight": 0.3,
                }
            ),
        ),
        "scale-x-y": ("scale_x_y stretches the centre about the middle of the cell", scene({"coding.scale_x_y": 1.2})),
        "summed-boxes": (
            "with box_collision=sum, every claim to a slot adds its box term",
            scene({"assignment.box_collision": "sum"}),
        ),
        "boxes-over-classes": (
            "with sum_over_classes, a slot's box terms are divided by the number of classes below their target",
            scene({"assignment.box_collision": "sum_over_classes", "loss.classes.smoothing": 0.2}),
        ),
        "focal": (
            "a focal term is multiplied by |p - t|^gamma, and the gradient flows through that factor",
            scene({"loss.objectness.focal_gamma": 2, "loss.classes": {"focal_gamma": 1.5, "smoothing": 0.05}}),
        ),
        "balance": ("a class's balance factor scales its box, objectness and own class terms", scene(balance)),
        "overlap-objectness": (
            "under the overlap target, a slot that would be ignored aims at its best IoU, squared above truth_iou",
            scene({"loss.objectness.target": "overlap", "assignment": {"ignore_iou": 0.3, "truth_iou": 0.45}}),
        ),
        **{
            f"exact-{form}": (f"the box term is 1 - {form}, with boxes in pixels", scene({"loss.box.form": form}))
            for form in OVERLAP_FORMS
        },
        **{
            f"darknet-{form}": (
                f"under Darknet's rule the box term is 1 - {form}, with boxes in fractions of the input",
                scene(DARKNET_OVERLAP, {"loss.box.form": form}),
            )
            for form in OVERLAP_FORMS
        },
        "yolov4": (
            "YOLOv4's rules hold together: extra anchors, CIoU, max_delta and the division by classes",
            scene(DARKNET_OVERLAP, v4, {"assignment.box_collision": "sum_over_classes", "loss.box.max_delta": 0.2}),
        ),
        "new-coords-bce": (
            "under new_coords, bce is taken of the raw values as probabilities",
            scene({"coding": NEW_COORDS["coding"]}),
        ),
        "per-head": (
            "each head is trained by its own rules",
            partial(random_scene, two_heads(coarse={**REGION, **PRIOR, "assignment.ignore_iou": 0.3}), seen=64),
        ),
    }


def cases() -> Iterator[Case]:
    for name, (rule, scene) in (assignment_scenes() | loss_scenes()).items():
        yield Case(f"loss/{name}", rule, partial(_check, scene), compilable=True)
    rule = "targets in place of truths give the same loss"
    yield Case("loss/from-targets", rule, _from_targets, compilable=True)
    rule = "seen may be a tensor, and the input size follows from the heads"
    yield Case("loss/seen-as-tensor", rule, _seen_as_tensor, compilable=True)
    yield Case("loss/gradient-of-total", "total is differentiable, also inside a larger expression", _total)
    for seed in range(RANDOM_SPECS):
        rule = f"targets and loss follow the spec, here yolosdk_conformance.specs.random_spec({seed})"
        yield Case(f"random/{seed}", rule, partial(check_random, seed), compilable=True)


def check_random(seed: int, trial: Trial, any_shapes: bool = False) -> None:
    scene = random_scene(random_spec(seed, any_shapes=any_shapes), seed, mixup=seed % 2 == 1, overhang_px=15, seen=100)
    check_targets(trial, scene)
    check_loss(trial, scene)


def _check(scene: Callable[..., Scene], trial: Trial) -> None:
    # Compiled code meets a second batch, in case it has kept values of the first.
    for seed in (0, 1) if trial.backend.config.compile is True else (0,):
        check_loss(trial, scene(seed))


def _from_targets(trial: Trial) -> None:
    for rules in ({}, {"assignment.truth_iou": 0.45}):
        scene = random_scene(two_heads(rules))
        check_loss(trial, scene, build_targets(trial, scene))


def _seen_as_tensor(trial: Trial) -> None:
    for seen in (12799, 12800):
        tensor = trial.tensor([seen], "int32")
        is_native = trial.backend.device_of(tensor) is not None
        check_loss(
            trial, random_scene(two_heads(PRIOR), seen=seen), input_size=None, seen=tensor if is_native else seen
        )


def _total(trial: Trial) -> None:
    trial.need_autodiff()
    scene, backend = random_scene(two_heads()), trial.backend
    truths = trial.truths(scene.labels)
    _, gradients = backend.vjp(
        lambda heads: backend.ops.reshape(backend.region_loss(scene.spec, heads, truths).total, (1,)) * 3,
        head_tensors(trial, scene),
        trial.tensor([2]),
    )
    expected = [gradient * 6 / len(scene.labels) for gradient in scene.answer.gradients]
    expect_gradients(scene.spec, [trial.host("a gradient", each) for each in gradients], expected, GRADIENT)
