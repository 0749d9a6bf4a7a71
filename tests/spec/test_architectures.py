import math

import pytest

from tests.support import debian_darknet, shared
from yolosdk.errors import SpecError
from yolosdk.formats.zoo import PUBLISHED
from yolosdk.spec import DetectionSpec, ModelSpec
from yolosdk.spec.architectures import ARCHITECTURES
from yolosdk.spec.summary import summarise

DARKNET = [name for name in ARCHITECTURES if name.startswith("yolov")]


@pytest.mark.parametrize("name", DARKNET)
def test_a_preset_is_the_published_cfg(name):
    is_v4 = name.startswith("yolov4")
    cfg = shared(f"data/cfg/{name}.cfg") if is_v4 else debian_darknet(f"cfg/{name}.cfg")
    published, ours = ModelSpec.from_cfg(cfg, dialect="alexeyab" if is_v4 else "pjreddie"), ModelSpec.preset(name)
    if published.training.batch == 1:  # Such a cfg is set up for testing, with the training values in comments.
        ours = ours.replace(training=ours.training.replace(batch=1, subdivisions=1))
    assert ours == published


@pytest.mark.parametrize("name", DARKNET)
def test_the_published_weights_have_a_presets_length(name):
    tensor_bytes = 4 * sum(map(math.prod, ModelSpec.preset(name).graph.tensor_shapes().values()))
    assert PUBLISHED[name].length - tensor_bytes in (16, 20)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_any_classes_anchors_and_width(name):
    count = len(ARCHITECTURES[name].masks)
    anchors = [(10.5 * step, 7 * step) for step in range(1, 2 * count + 1)]
    spec = ModelSpec.preset(name, num_classes=3, anchors=anchors, width=0.3)
    heads = sorted(spec.detection.heads, key=lambda head: head.stride)
    assert [size for head in heads for size in head.anchors.own_px] == anchors
    assert {spec.graph.shapes()[index].channels for index in spec.graph.outputs} == {2 * (5 + 3)}
    assert max(layer.filters for layer in spec.graph.layers if layer.kind == "convolution") in (152, 304)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("yolov3tiny", {}, "did you mean 'yolov3-tiny'"),
        ("yolov3", {"num_classes": 0}, "num_classes is 0"),
        ("yolov3", {"anchors": [(1, 2)] * 4}, "multiple of 3"),
        ("yolov3", {"anchors": [1, 2, 3]}, "pairs"),
        ("yolov2", {"anchors": [(1, math.nan)]}, "above 0"),
    ],
)
def test_bad_arguments(name, options, message):
    with pytest.raises(SpecError, match=message):
        DetectionSpec.preset(name, **options)


@pytest.mark.parametrize(("name", "billions"), [("yolov3", 65.86), ("yolov3-tiny", 5.56), ("yolov2", 29.46)])
def test_flops_are_those_that_darknet_prints(name, billions):
    flops = sum(layer.flops for layer in summarise(ModelSpec.preset(name).resized(416).graph))
    assert flops / 1e9 == pytest.approx(billions, abs=0.01)
