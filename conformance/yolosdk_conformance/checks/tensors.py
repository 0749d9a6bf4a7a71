"""How tensors come and go: layouts, dtypes, devices, padding, and what must not change."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from yolosdk.backend import Truths
from yolosdk.ops import Tensor
from yolosdk_conformance.case import Case, Skip
from yolosdk_conformance.checks.against import (
    UPSTREAM,
    build_targets,
    check_loss,
    check_targets,
    expect_dense,
    head_tensors,
    loss_and_gradients,
)
from yolosdk_conformance.checks.decode import check_decoding
from yolosdk_conformance.compare import EXACT, compare, require
from yolosdk_conformance.reference.targets import Label
from yolosdk_conformance.scenes import Labels, Scene, random_scene
from yolosdk_conformance.specs import two_heads
from yolosdk_conformance.trial import Trial

PADDED_LENGTH = 12
TEMPTING = Label(20, 20, 60, 70, 1)
INVALID = (
    Label(20, 20, 60, 70, 3),
    Label(20, 20, 60, 70, -1),
    Label(20, 20, 60, 70, 0.5),
    Label(20, 20, 60, 70, math.nan),
    Label(20, math.nan, 60, 70),
    Label(20, 20, math.inf, 70),
    Label(20, 20, 20, 70),
    Label(200, 20, 260, 70),
    Label(20, 20, 60, 70, 0, -1),
    Label(20, 20, 60, 70, 0, math.nan),
)


def cases() -> Iterator[Case]:
    rule = "with channels_last, heads and their gradients are [B, H, W, C], and all else is the same"
    yield Case("tensors/channels-last", rule, _channels_last, compilable=True)
    for dtype in ("float16", "float64"):
        rule = f"{dtype} heads are decoded and scored in float32, and their gradient has their dtype"
        yield Case(f"tensors/{dtype}", rule, partial(_dtype, dtype), dtype=dtype, compilable=True)
    rule = "padding is never taken for a box, whatever it holds"
    yield Case("tensors/padding-on-host", rule, _padding_on_host)
    yield Case("tensors/padding-on-device", rule, _padding_on_device, compilable=True)
    yield Case("tensors/list-of-tensors", "one tensor for each image gives the same as host arrays", _list_of_tensors)
    rule = "an invalid row of device truths is masked out and counted: it trains nothing"
    yield Case("tensors/invalid-rows", rule, _invalid_rows, compilable=True)
    yield Case("tensors/inputs-unchanged", "no function writes to its inputs", _inputs_unchanged, compilable=True)
    rule = "the same inputs give the same bits, and a later call leaves earlier results alone"
    yield Case("tensors/runs-repeat", rule, _runs_repeat, compilable=True)
    yield Case("tensors/second-device", "results lie on the device of the inputs, not the backend's", _second_device)


def padded(labels: Labels, filler: Sequence[Label] = (TEMPTING,)) -> list[np.ndarray]:
    """Give boxes, classes, valid and weights, with padding before an image's truths as well as after them."""
    rows = np.resize(np.array(filler, np.float32), (len(labels), PADDED_LENGTH, 6))
    valid = np.zeros(rows.shape[:2], bool)
    for image, given in enumerate(labels):
        rows[image, 1 : 1 + len(given)], valid[image, 1 : 1 + len(given)] = np.reshape(given, (-1, 6)), True
    return [rows[..., :4].copy(), rows[..., 4].copy(), valid, rows[..., 5].copy()]


def _on_device(trial: Trial, arrays: list[np.ndarray]) -> Truths:
    boxes, classes, valid, weights = trial.tensors(arrays)
    if trial.backend.device_of(boxes) is None:
        # Where every array is a host array, only truths that skip `Backend.truths` reach the device's check.
        return Truths(boxes, classes, valid, weights)
    return trial.backend.truths(boxes, classes, valid=valid, weights=weights)


def _channels_last(trial: Trial) -> None:
    scene = random_scene(two_heads({"assignment": {"match_on": "predictions", "ignore_class_probability": 0.7}}))
    check_targets(trial, scene, channels_last=True)
    check_loss(trial, scene, channels_last=True)
    check_decoding(trial, scene, channels_last=True)


def _dtype(dtype: str, trial: Trial) -> None:
    scene = random_scene(two_heads(), dtype=dtype)
    check_loss(trial, scene)
    check_decoding(trial, scene)


def _padding_on_host(trial: Trial) -> None:
    scene = random_scene(two_heads(), mixup=True)
    boxes, classes, valid, weights = padded(scene.labels)
    check_loss(trial, scene, trial.backend.truths(boxes, classes.astype(np.int64), valid=valid, weights=weights))


def _padding_on_device(trial: Trial) -> None:
    scene = random_scene(two_heads(), mixup=True)
    truths = _on_device(trial, padded(scene.labels, (TEMPTING, Label(*[math.nan] * 6), Label(*[-1] * 6))))
    expect_dense(trial, scene, build_targets(trial, scene, truths))
    trial.expect("loss.invalid", check_loss(trial, scene, truths).invalid, 0, EXACT)


def _list_of_tensors(trial: Trial) -> None:
    scene = random_scene(two_heads(), counts=(10, 1, 4))
    rows = [np.array(image) for image in scene.labels]
    boxes, classes = [trial.tensor(each[:, :4]) for each in rows], [trial.tensor(each[:, 4], "int32") for each in rows]
    check_loss(trial, scene, trial.backend.truths(boxes, classes))


def _invalid_rows(trial: Trial) -> None:
    clean = random_scene(two_heads())
    scene = replace(clean, labels=[clean.labels[0], [Label(-4, 10, 29, 45, 1)], clean.labels[2]])
    spoilt = [scene.labels[0], [*INVALID[:5], *scene.labels[1]], [*INVALID[5:], *scene.labels[2]]]
    loss = check_loss(trial, scene, _on_device(trial, padded(spoilt)))
    trial.expect("loss.invalid", loss.invalid, len(INVALID), EXACT)
    trial.expect("loss.clipped", loss.clipped, 1, EXACT, rule="a truth that is clipped to the input is counted")


def _everything(trial: Trial, scene: Scene, heads: list[Tensor], truths: Truths) -> dict[str, Tensor]:
    backend = trial.backend
    loss, gradients = loss_and_gradients(trial, scene, heads, truths, UPSTREAM)
    return {
        "reorg": backend.reorg(heads[0], 2),
        **backend.build_targets(scene.spec, truths, input_size=scene.size).dense()._asdict(),
        **{f"loss.{name}": value for name, value in loss._asdict().items()},
        **{f"gradient of head {index}": gradient for index, gradient in enumerate(gradients)},
        **{f"decoded {name}": value for name, value in backend.decode(scene.spec, heads)._asdict().items()},
    }


def _inputs_unchanged(trial: Trial) -> None:
    scene = random_scene(two_heads(), overhang_px=25)
    heads, arrays = head_tensors(trial, scene), padded(scene.labels)
    on_device, on_host = _on_device(trial, arrays), padded(scene.labels)
    before = [trial.host("truths", field) for field in on_device]
    _everything(trial, scene, heads, on_device)
    _everything(trial, scene, heads, trial.backend.truths(*on_host[:2], valid=on_host[2], weights=on_host[3]))
    for index, head in enumerate(heads):
        trial.expect(f"head {index}", head, scene.heads[index], EXACT, ("image", "channel", "row", "column"))
    for index, name in enumerate(Truths._fields):
        compare(f"device {name}", trial.host(name, on_device[index]), before[index], EXACT)
        compare(f"host {name}", on_host[index], arrays[index], EXACT)


def _runs_repeat(trial: Trial) -> None:
    def run(seed: int) -> dict[str, Tensor]:
        scene = random_scene(two_heads({"assignment.box_collision": "sum"}), seed)
        return _everything(trial, scene, head_tensors(trial, scene), trial.truths(scene.labels))

    first = run(0)
    kept = {name: trial.host(name, tensor) for name, tensor in first.items()}
    run(1)
    for name, tensor in first.items():
        trial.expect(f"{name}, after another call", tensor, kept[name], EXACT)
    # Two orders of a sum often round alike, so one repeat would miss them.
    for _ in range(8):
        for name, tensor in run(0).items():
            trial.expect(f"{name}, run again", tensor, kept[name], EXACT)


def _second_device(trial: Trial) -> None:
    backend = trial.backend
    others = [device for device in backend.available_devices() if device != backend.device]
    if not others:
        raise Skip("there is no second device")
    there, scene = replace(trial, backend=trial.on_device(others[0])), random_scene(two_heads())
    heads = head_tensors(there, scene)
    # The other backend only makes the tensors.
    truths = _on_device(there, padded(scene.labels))
    loss = backend.region_loss(scene.spec, heads, truths)
    results = {
        "reorg": backend.reorg(heads[0], 2),
        "dense targets": backend.build_targets(scene.spec, truths, input_size=scene.size).dense().classes,
        "loss.total": loss.total,
        "loss.total of truths from the host": backend.region_loss(scene.spec, heads, trial.truths(scene.labels)).total,
        "decoded boxes": backend.decode(scene.spec, heads).boxes,
    }
    for name, tensor in results.items():
        found, expected = backend.device_of(tensor), backend.device_of(heads[0])
        require(found == expected, f"the device of {name}", found, expected)
    there.expect("loss.per_image", loss.per_image, scene.answer.parts.sum(axis=1), axes=["image"])
