"""One cfg under each dialect. The recorded gradients, in the conformance suite, show that the values are right."""

import pytest

from tests.formats.models import SMALL
from tests.spec.test_cfg import REGION, changed, parse
from yolosdk.errors import SpecError, YoloSdkWarning
from yolosdk.spec import ClassBalance, ModelSpec


@pytest.mark.parametrize(
    ("dialect", "expected"),
    [
        (None, ("stretch", "aligned", 0.75, "sum", "union", 0.5, 0.25, "side_jitter")),
        ("pjreddie", ("letterbox", "aligned", 1, "last", "union", 0.5, None, "aspect_jitter")),
        ("gluoncv", ("stretch", "gluoncv", 1, "last", "last", 0.7, None, "expand_crop")),
        ("opencv", ("stretch", "opencv", 0.75, "sum", "union", 0.5, 0.25, "side_jitter")),
    ],
)
def test_defaults(dialect, expected):
    spec = parse(SMALL, dialect)
    head, rules = spec.detection.heads[0], spec.detection.heads[0].assignment
    assert expected == (
        spec.preprocessing.fit, spec.preprocessing.interpolation, head.loss.box.weight, rules.box_collision,
        rules.class_collision, rules.ignore_iou, rules.ignore_class_probability, spec.training.placement,
    )  # fmt: skip
    assert rules.truth_iou is None


def test_a_misspelt_dialect():
    with pytest.raises(SpecError, match="did you mean 'pjreddie'"):
        parse(SMALL, "pjredie")


def test_the_forks_disagree_about_a_region_without_softmax():
    text = changed("softmax=1", "softmax=0", REGION)
    heads = [parse(text, dialect).detection.heads[0] for dialect in ("pjreddie", "alexeyab")]
    found = [(head.class_activation, head.loss.classes.form, head.assignment.class_collision) for head in heads]
    assert found == [("logistic", "bce", "union"), ("linear", "squared", "last")]


def test_nms_and_letterbox_keys():
    assert parse(SMALL + "nms_kind=greedynms\nbeta_nms=.9").suppression.distance_exponent == 0.6
    assert parse(SMALL + "nms_kind=diounms\nbeta_nms=.9").suppression.distance_exponent == 0.9
    assert parse(SMALL + "nms_kind=greedynms", "opencv").suppression.distance_exponent is None
    assert parse(changed("[net]", "[net]\nletter_box=1")).preprocessing.fit == "letterbox"


def test_class_counters_become_capped_factors():
    [head] = parse(SMALL + "counters_per_class=100,10\nmax_delta=4\ncls_normalizer=.5").detection.heads
    assert head.loss.balance == ClassBalance(factors=(1, 4), first_claim_factor=0.5)


def test_pjreddie_keeps_the_newer_box_coding_and_reports_the_loss_keys_that_it_lacks():
    with pytest.warns(YoloSdkWarning, match="iou_loss=ciou: the pjreddie dialect disregards"):
        [head] = parse(SMALL + "scale_x_y=1.1\niou_loss=ciou", "pjreddie").detection.heads
    assert (head.coding.scale_x_y, head.loss.box.form) == (1.1, "coordinates")


def test_gluoncv_lists_the_coarse_anchors_first():
    ours, darknet = ModelSpec.preset("yolo3_darknet53"), ModelSpec.preset("yolov3")
    assert ours.graph.layers == darknet.graph.layers
    assert ours.detection.heads[0].anchors.sizes_px[:4] == ((116, 90), (156, 198), (373, 326), (30, 61))
    for head, other in zip(ours.detection.heads, darknet.detection.heads, strict=True):
        assert head.anchors.own_px == other.anchors.own_px
    assert (ours.detection.layout.class_fill, ours.suppression.max_detections) == (-1, 100)
