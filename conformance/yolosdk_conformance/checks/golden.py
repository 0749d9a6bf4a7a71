"""Gradients recorded from CPU builds of pjreddie's Darknet (61c9d02e) and AlexeyAB's (59596d78)."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np

from yolosdk.spec import DetectionSpec
from yolosdk_conformance.case import Case
from yolosdk_conformance.checks.against import expect_gradients, expect_values, head_tensors, loss_and_gradients
from yolosdk_conformance.compare import DARKNET
from yolosdk_conformance.reference.targets import Label
from yolosdk_conformance.scenes import Scene
from yolosdk_conformance.specs import INPUT_SIZE
from yolosdk_conformance.trial import Trial

FOLDER = Path(__file__).parents[1] / "golden"


def recordings() -> list[str]:
    """Give the names, which are `<dialect>-<case>`."""
    return sorted(path.stem for path in FOLDER.glob("*.npz"))


@cache
def recording(name: str) -> tuple[Scene, list[np.ndarray]]:
    """Give a scene, and Darknet's gradient of the sum of its images' losses."""
    spec = DetectionSpec.from_cfg(FOLDER / f"{name}.cfg", dialect=name.split("-")[0])
    with np.load(FOLDER / f"{name}.npz") as arrays:
        heads, gradients = ([arrays[f"{kind}{i}"] for i in range(len(spec.heads))] for kind in ("head", "gradient"))
        rows, images, seen = np.column_stack([arrays["boxes"], arrays["classes"]]), arrays["image"], int(arrays["seen"])
    labels = [[Label(*row) for row in rows[images == image].tolist()] for image in range(len(heads[0]))]
    return Scene(spec, INPUT_SIZE, labels, heads, seen), gradients


def cases() -> Iterator[Case]:
    for name in recordings():
        rule = f"the gradient is the one that Darknet computes for {name}.cfg"
        yield Case(f"golden/{name}", rule, partial(_check, name), compilable=True)


def _check(name: str, trial: Trial) -> None:
    scene, recorded = recording(name)
    heads, truths = head_tensors(trial, scene), trial.truths(scene.labels)
    loss, gradients = loss_and_gradients(trial, scene, heads, truths, np.ones(len(scene.labels)))
    expect_gradients(scene.spec, [trial.host("a gradient", each) for each in gradients], recorded, DARKNET)
    expect_values(trial, loss, scene.answer.parts)
