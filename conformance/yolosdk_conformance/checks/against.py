"""Holding a backend's targets and loss against the reference's answer for a scene."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from yolosdk.backend import RegionLoss, Targets, Truths
from yolosdk.ops import Tensor
from yolosdk.spec import DetectionSpec
from yolosdk_conformance.compare import CODED, DARKNET, GRADIENT, HALF, Tolerance, compare, fields, require
from yolosdk_conformance.reference.targets import dense_order
from yolosdk_conformance.scenes import Scene
from yolosdk_conformance.trial import Trial

UPSTREAM = np.array([0.5, -2, 1.5])
"""A weight for each image's loss. They differ, so that a gradient that disregards them is seen."""


def head_tensors(trial: Trial, scene: Scene, channels_last: bool = False) -> list[Tensor]:
    return trial.tensors([head.transpose(0, 2, 3, 1) if channels_last else head for head in scene.heads])


def build_targets(trial: Trial, scene: Scene, truths: Truths | None = None, channels_last: bool = False) -> Targets:
    needed = any(head.assignment.needs_predictions for head in scene.spec.heads)
    return trial.backend.build_targets(
        scene.spec,
        truths or trial.truths(scene.labels),
        input_size=scene.size,
        heads=head_tensors(trial, scene, channels_last) if needed else None,
        channels_last=channels_last,
    )


def expect_dense(trial: Trial, scene: Scene, targets: Targets, expected: np.ndarray | None = None) -> None:
    """Compare the five arrays with [B, S, 7 + K], by default the reference's."""
    rows, dense = [str(slot) for slot in dense_order(scene.spec, scene.size)], targets.dense()
    names = {
        "objectness": fields("objectness"),
        "centre": fields("tx", "ty"),
        "scale": fields("tw", "th"),
        "weights": fields("x", "y"),
        "classes": "class",
    }
    parts = np.split(scene.answer.dense if expected is None else expected, [1, 3, 5, 7], axis=-1)
    for (name, last_axis), part in zip(names.items(), parts, strict=True):
        trial.expect(name, getattr(dense, name), part, CODED, ("image", rows, last_axis))


def check_targets(trial: Trial, scene: Scene, channels_last: bool = False) -> None:
    expect_dense(trial, scene, build_targets(trial, scene, channels_last=channels_last))


def loss_and_gradients(
    trial: Trial, scene: Scene, heads: Sequence[Tensor], truths: Truths | Targets, upstream: Any, **options: Any
) -> tuple[RegionLoss, list[Tensor]]:
    """Give the loss, and the gradients that the framework's autodiff takes of `per_image`."""
    options = {"input_size": scene.size, "seen": scene.seen} | options

    def run(inputs: Sequence[Tensor]) -> RegionLoss:
        return trial.backend.region_loss(scene.spec, list(inputs), truths, **options)

    _, gradients = trial.backend.vjp(lambda inputs: run(inputs).per_image, heads, trial.tensor(upstream))
    return run(heads), gradients


def expect_values(trial: Trial, loss: RegionLoss, parts: np.ndarray) -> None:
    for name, part in zip(("box", "objectness", "classes"), parts.T, strict=True):
        trial.expect(f"loss.{name}", getattr(loss, name), part.mean(), CODED)
    rule = "per_image is the sum of an image's terms, and total is the mean of per_image"
    trial.expect("loss.per_image", loss.per_image, parts.sum(axis=1), CODED, ["image"], rule)
    trial.expect("loss.total", loss.total, parts.sum(axis=1).mean(), CODED, rule=rule)


def expect_gradients(
    spec: DetectionSpec,
    got: Sequence[np.ndarray],
    expected: Sequence[np.ndarray],
    tolerance: Tolerance,
    rule: str | None = None,
) -> None:
    require(len(got) == len(expected), "the number of gradients", len(got), len(expected), rule)
    names = fields("x", "y", "w", "h", "objectness", *(f"class {index}" for index in range(spec.num_classes)))
    for index, (found, wanted) in enumerate(zip(got, expected, strict=True)):
        name = f"gradient of head {index}"
        require(found.shape == wanted.shape, f"the shape of the {name}", found.shape, wanted.shape, rule)
        shape = (len(wanted), -1, len(names), *wanted.shape[2:])
        axes = ("image", "anchor", names, "row", "column")
        compare(name, found.reshape(shape), wanted.reshape(shape), tolerance, axes, rule)


def check_loss(
    trial: Trial, scene: Scene, truths: Truths | Targets | None = None, channels_last: bool = False, **options: Any
) -> RegionLoss:
    """Check the values, and then the gradient."""
    heads, upstream = head_tensors(trial, scene, channels_last), np.resize(UPSTREAM, len(scene.labels))
    truths = truths or trial.truths(scene.labels)
    loss, gradients = loss_and_gradients(trial, scene, heads, truths, upstream, channels_last=channels_last, **options)
    expect_values(trial, loss, scene.answer.parts)

    dtype = trial.host("a head", heads[0]).dtype
    got = [trial.host("a gradient", gradient, dtype) for gradient in gradients]
    got = [gradient.transpose(0, 3, 1, 2) for gradient in got] if channels_last else got
    expected = [gradient * upstream[:, None, None, None] for gradient in scene.answer.gradients]
    boxes = [head.loss.box for head in scene.spec.heads]
    if any(box.form != "coordinates" and box.overlap_gradient == "darknet" for box in boxes):
        tolerance, rule = DARKNET, "the gradient is Darknet's update rule, times each image's upstream weight"
    else:
        tolerance, rule = GRADIENT, "the gradient is the derivative of the loss, with targets and masks held constant"
    expect_gradients(scene.spec, got, expected, HALF if dtype == np.float16 else tolerance, rule)
    return loss
