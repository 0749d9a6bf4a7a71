"""On the CPU, a crowd skips the pairs that cannot reach a threshold. The loss must not notice."""

import numpy as np
import pytest

from benchmarks.loss_work import Work
from yolosdk import get_backend
from yolosdk.ops import iou

RULES = {
    "yolov3": ("yolov3", {}, {}),
    "yolov2": ("yolov2", {}, {}),
    "yolov4": ("yolov4", {}, {}),
    "a low threshold": ("yolov3", {"ignore_iou": 0.05}, {}),
    "smooth objectness": ("yolov4", {"ignore_iou": 0.7, "truth_iou": 0.4}, {"target": "overlap"}),
}


@pytest.mark.parametrize("name", ["numpy", "torch"])
@pytest.mark.parametrize("rules", RULES)
def test_the_loss_of_a_crowd_is_that_of_comparing_every_pair(name, rules, monkeypatch):
    preset, assignment, objectness = RULES[rules]
    work, backend = (
        Work(preset, classes=3, batch=3, size=(96, 160), boxes=200),
        get_backend(name, device="cpu", compile=False),
    )
    head = work.spec.heads[0]
    spec = work.spec.with_heads(
        assignment=head.assignment.replace(**assignment),
        loss=head.loss.replace(objectness=head.loss.objectness.replace(**objectness)),
    )
    truths = backend.truths(*([field[0], field[1, :0], field[2, :33]] for field in work.truths))
    heads, ones = [backend.ops.asarray(head) for head in work.heads], backend.ops.asarray(np.ones(3, np.float32))

    def loss_and_gradients():
        value, gradients = backend.vjp(lambda each: backend.region_loss(spec, each, truths).per_image, heads, ones)
        return [backend.to_numpy(each) for each in (value, *gradients)]

    assert work.boxes >= iou.CROWD
    skipping = loss_and_gradients()
    monkeypatch.setattr(iou, "CROWD", 10**9)
    for found, expected in zip(skipping, loss_and_gradients(), strict=True):
        np.testing.assert_array_equal(found, expected)
