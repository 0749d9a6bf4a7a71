"""Decoding every slot."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from yolosdk.spec import DetectionSpec
from yolosdk_conformance.case import Case
from yolosdk_conformance.checks.against import expect_gradients, head_tensors
from yolosdk_conformance.compare import CLOSE, GRADIENT, PIXELS, fields
from yolosdk_conformance.reference.heads import all_slots, decode, decode_box, place_of, raw_values
from yolosdk_conformance.reference.slopes import slope
from yolosdk_conformance.scenes import Scene, random_scene
from yolosdk_conformance.specs import NEW_COORDS, REGION, two_heads
from yolosdk_conformance.trial import Trial


def cases() -> Iterator[Case]:
    linear = {"class_activation": "linear", "loss.classes.form": "squared"}
    specs = {
        "yolo": ("centre = (cell + logistic(z)) * stride, and size = anchor * exp(z)", two_heads()),
        "scale-x-y": ("centre = (cell + s p - (s - 1) / 2) * stride", two_heads({"coding.scale_x_y": 1.2})),
        "new-coords": ("under new_coords nothing is activated, and size = anchor * 4 z^2", two_heads(NEW_COORDS)),
        "per-head": ("each head activates its classes in its own way", two_heads(linear, coarse=REGION)),
    }
    for name, (rule, spec) in specs.items():
        yield Case(f"decode/{name}", rule, partial(_check, spec))
    yield Case("decode/gradient", "decoding is differentiable", _gradient)


def check_decoding(trial: Trial, scene: Scene, channels_last: bool = False) -> None:
    decoded = trial.backend.decode(scene.spec, head_tensors(trial, scene, channels_last), channels_last=channels_last)
    expected = decode(scene.spec, scene.size, scene.heads)
    slots = [str(slot) for slot in all_slots(scene.spec, scene.size)]
    trial.expect("boxes", decoded.boxes, expected[..., :4], PIXELS, ("image", slots, fields("x1", "y1", "x2", "y2")))
    trial.expect("objectness", decoded.objectness, expected[..., 4], CLOSE, ("image", slots))
    trial.expect("classes", decoded.classes, expected[..., 5:], CLOSE, ("image", slots, "class"))


def _check(spec: DetectionSpec, trial: Trial) -> None:
    check_decoding(trial, random_scene(spec))


def _gradient(trial: Trial) -> None:
    trial.need_autodiff()
    scene = random_scene(two_heads())
    spec, slots = scene.spec, all_slots(scene.spec, scene.size)
    # The gradient of the right and the bottom edge, added up over the first image.
    upstream = np.zeros((len(scene.labels), len(slots), 4))
    upstream[0, :, 2:] = 1
    expected = [np.zeros(head.shape) for head in scene.heads]
    for slot, raw in raw_values(spec, scene.size, scene.heads, 0).items():
        box = partial(decode_box, spec.heads[slot.head], slot)
        slopes = [slope(lambda moved: sum(box(moved).corners[2:]), raw, field) for field in range(4)]  # noqa: B023
        expected[slot.head][place_of(spec, 0, slot)][:4] = slopes
    _, gradients = trial.backend.vjp(
        lambda heads: trial.backend.decode(spec, heads).boxes, head_tensors(trial, scene), trial.tensor(upstream)
    )
    expect_gradients(spec, [trial.host("a gradient", each) for each in gradients], expected, GRADIENT)
