"""The reference is held to Darknet's recordings and to literal answers, with no backend involved."""

import math

import numpy as np
import pytest

from tests.support import shared
from yolosdk_conformance.checks import golden, pitfalls, targets
from yolosdk_conformance.checks.against import expect_gradients
from yolosdk_conformance.compare import DARKNET
from yolosdk_conformance.reference.boxes import Box, overlap
from yolosdk_conformance.reference.judge import Judge
from yolosdk_conformance.reference.reorg import reorg
from yolosdk_conformance.reference.targets import Label
from yolosdk_conformance.scenes import blank_scene
from yolosdk_conformance.specs import one_head

WORKED = targets.worked_examples() | pitfalls.worked_examples()


@pytest.mark.parametrize("name", golden.recordings())
def test_it_gives_darknets_recorded_gradient(name):
    scene, recorded = golden.recording(name)
    expect_gradients(scene.spec, scene.answer.gradients, recorded, DARKNET)


def test_all_recordings_ship_unchanged():
    originals = [path for path in shared("golden").iterdir() if path.suffix in (".cfg", ".npz")]
    assert len(originals) == 2 * len(golden.recordings()) == 24
    assert all(path.read_bytes() == (golden.FOLDER / path.name).read_bytes() for path in originals)


@pytest.mark.parametrize("name", WORKED)
def test_it_gives_the_worked_targets(name):
    np.testing.assert_allclose(WORKED[name].scene.answer.dense, WORKED[name].dense, atol=1e-12)


def test_it_gives_a_worked_loss():
    # Twice the first anchor, 10x14, in the middle of a cell: every probability is 1/2, and no other slot overlaps.
    spec = one_head({"anchors.sizes_px": ((10, 14), (200, 200), (300, 300))})
    answer = blank_scene(spec, Label(6, 2, 26, 30, 1)).answer
    boost, ln2 = 2 - 560 / 15360, math.log(2)
    np.testing.assert_allclose(answer.parts[0], [boost * (2 * ln2 + ln2**2), 45 * ln2, 3 * ln2])
    expected = [0, 0, -boost * ln2, -boost * ln2, -0.5, 0.5, -0.5, 0.5]
    np.testing.assert_allclose(answer.gradients[0][0, :8, 0, 0], expected, atol=1e-8)


def test_overlaps_of_two_worked_boxes():
    box, truth = Box.from_corners(0, 0, 2, 2), Box.from_corners(1, 1, 5, 3)
    aspect = 4 * (math.atan(2) - math.pi / 4) ** 2 / math.pi**2
    diou = 1 / 11 - 5 / 34
    expected = {"iou": 1 / 11, "giou": 1 / 11 - 4 / 15, "diou": diou, "ciou": diou - aspect**2 / (10 / 11 + aspect)}
    assert {form: overlap(form, box, truth) for form in expected} == pytest.approx(expected, abs=1e-7)


def test_x3_reorg_gives_darknets_test_vector():
    moved = reorg(np.arange(1, 65).reshape(1, 4, 4, 4), 2, "darknet").reshape(16, 4)
    expected = [[1, 3, 5, 7], [17, 19, 21, 23], [2, 4, 6, 8], [9, 11, 13, 15], [10, 12, 14, 16]]
    assert moved[[0, 1, 4, 8, 12]].tolist() == expected


def test_the_two_orders_of_space_to_depth():
    x = np.arange(8).reshape(1, 2, 2, 2)
    assert reorg(x, 2, "offset_major").ravel().tolist() == [0, 4, 1, 5, 2, 6, 3, 7]
    assert reorg(x, 2, "channel_major").ravel().tolist() == [0, 1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize(
    "decide",
    [
        lambda judge, gap: judge.above(0.5 + gap, 0.5),
        lambda judge, gap: judge.floor(3 - gap),
        lambda judge, gap: judge.first_best([0.1, 0.7, 0.7 - gap]),
    ],
)
def test_the_judge_notices_a_decision_that_rounding_could_flip(decide):
    for gap, is_clear in ((1e-6, False), (0, False), (1e-2, True)):
        judge = Judge()
        decide(judge, gap)
        assert judge.is_clear is is_clear
