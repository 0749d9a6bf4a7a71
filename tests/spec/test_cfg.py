"""The cfg reader: grammar, errors and limits."""

import random
import tracemalloc
import warnings

import pytest

from tests.formats.models import SMALL, write
from tests.support import debian_darknet, shared
from yolosdk.errors import CfgError, SpecError, YoloSdkWarning
from yolosdk.spec import Connected, DetectionSpec, ModelSpec, Softmax, read_graph
from yolosdk.spec.cfg import parse_cfg

pytestmark = pytest.mark.filterwarnings("error")
REGION = SMALL.partition("[yolo]")[0] + "[region]\nanchors=1.08,1.19,3,4,6,11\nnum=3\nclasses=2\nsoftmax=1\n"


def parse(text, dialect=None):
    return parse_cfg(text, "my.cfg", dialect=dialect)


def changed(old, new, text=SMALL):
    assert old in text
    return text.replace(old, new, 1)


@pytest.mark.parametrize(
    "text",
    [
        SMALL.replace("\n", "\r\n"),
        SMALL.replace("\n", "\r"),
        "\ufeff" + SMALL,
        SMALL.replace("\n", " \t\n\n"),
        SMALL.rstrip(),
        SMALL.replace("=", "\u00a0= "),
        changed("3,4,5", "3,4,5,"),
        changed("filters=8", "filters=8.0"),
        SMALL.replace("[convolutional]", "[conv]").replace("[maxpool]", "[max]").replace("[net]", "[network]"),
    ],
)
def test_c1_files_as_people_save_them(text, tmp_path):
    assert ModelSpec.from_cfg(write(tmp_path / "my.cfg", text)) == parse(SMALL)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("filters=21", "filters=21 # head"),
        ("width=64", "width=64#608"),
        ("activation=leaky", "activation=leaky # x"),
        ("[maxpool]", "; size=3\n[maxpool] # [route]"),
        ("[net]", "# données 猫\n[net]"),
    ],
)
def test_c2_comments(old, new):
    assert parse(changed(old, new)) == parse(SMALL)


def test_c3_the_first_of_two_keys_wins_with_a_warning():
    with pytest.warns(YoloSdkWarning, match="line 2: width=64: line 3 sets it again, to 96"):
        assert parse(changed("width=64", "width=64\nwidth=96")) == parse(SMALL)
    assert parse(changed("width=64", "width=64\nwidth=64")) == parse(SMALL)


def test_c4_filters_that_do_not_fit_the_classes():
    with pytest.raises(CfgError, match=r"my.cfg, line 25: filters=255: expected 21 filters, found 255"):
        parse(changed("filters=21", "filters=255"))
    with pytest.raises(CfgError, match="expected 35 filters, found 21"):
        parse(changed("num=3", "num=5", changed("6,11", "6,11,9,5,16,10", REGION)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (changed("=leaky", "=leeky"), "line 12: activation=leeky: .*did you mean 'leaky'"),
        (changed("[maxpool]", "[maxpol]"), r"line 14: \[maxpol\]: unknown section: did you mean 'maxpool'"),
        (changed("[yolo]", "[Gaussian_yolo]"), "line 29: .*Gaussian YOLO"),
        (REGION + "tree=data/9k.tree", "line 34: tree=data/9k.tree: YOLO9000"),
        (REGION + "coords=5", "coords=5"),
        (changed("pad=1", "pad=1\nantialiasing=1"), "line 12: antialiasing=1: this key changes the outputs"),
        (changed("pad=1", "pad=1\nxnor=1"), "xnor=1"),
        (changed("pad=1", "pad=1\ndontload=1"), "dontload=1"),
        (SMALL + "focal_loss=1", "focal_loss=1: this key changes the loss"),
        (SMALL + "iou_loss=siou", "iou_loss=siou"),
        (SMALL + "nms_kind=soft", "nms_kind=soft"),
        (changed("channels=3", "channels=3\npolicy=stepps"), "did you mean 'steps'"),
    ],
)
def test_c5_what_is_unknown_or_unsupported_is_named(text, message):
    with pytest.raises(CfgError, match=message):
        parse(text)


@pytest.mark.parametrize(("name", "words"), [("yolo9000", "YOLO9000"), ("yolov1", "YOLOv1"), ("yolov1-tiny", "YOLOv1")])
def test_c5_models_out_of_scope_are_refused_by_name(name, words):
    with pytest.raises(CfgError, match=rf"line \d+: .*{words}"):
        ModelSpec.from_cfg(debian_darknet(f"cfg/{name}.cfg"))


def test_keys_that_change_nothing_pass_quietly_and_unknown_ones_warn():
    assert parse(changed("pad=1", "pad=1\nxnor=0\nstream=1") + "max=200\nfocal_loss=0") == parse(SMALL)
    with pytest.warns(YoloSdkWarning, match="line 34: ignore_tresh=.7: .*did you mean 'ignore_thresh'"):
        assert parse(SMALL + "ignore_tresh=.7") == parse(SMALL)


def test_training_keys_that_we_lack_are_kept_for_the_cfg_recipe_to_refuse():
    text = changed("pad=1", "pad=1\nstopbackward=800", changed("channels=3", "channels=3\nadam=1\nblur=0"))
    assert parse(text).training.unsupported == ("adam=1", "stopbackward=800")
    assert not parse(text).graph.layers[0].stop_backward
    assert parse(text, "pjreddie").graph.layers[0].stop_backward


def test_c6_a_mask_beyond_the_anchors():
    with pytest.raises(CfgError, match="line 30: mask=4,5,6: this needs anchor 6, but there are 6 anchors"):
        parse(changed("3,4,5", "4,5,6"))
    with pytest.raises(CfgError, match="there are 6 anchors and num=9"):
        parse(changed("num=6", "num=9", changed("3,4,5", "6,7,8")))


@pytest.mark.parametrize(
    ("width", "height", "message"),
    [(600, 600, "width=600: .*use 576 or 608"), (1280, 720, "height=720: .*use 704 or 736")],
)
def test_c7_sizes_that_the_stride_does_not_divide(width, height, message):
    text = debian_darknet("cfg/yolov3.cfg").read_text()
    with pytest.raises(CfgError, match=message):
        parse(changed("width=608\nheight=608", f"width={width}\nheight={height}", text))
    with pytest.raises(SpecError, match=message.partition(".*")[2]):
        parse(text).resized((height, width))


@pytest.mark.parametrize("text", ["<!DOCTYPE html>\n<html><pre>\n[net]\n", "", "classes=2\nnames=obj.names", "[yolo]"])
def test_c8_other_files_are_not_cfgs(text):
    with pytest.raises(CfgError, match=r"my\.cfg.*not a Darknet cfg"):
        parse(text)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("filters=21", "filters=(2+5)*3", "line 25: .*whole numbers"),
        ("channels=3", "channels=3\nmomentum=0,9", "line 5: momentum=0,9: write one number"),
        ("channels=3", "channels=3\nlearning_rate=-1", "line 5: learning_rate=-1"),
        ("channels=3", "channels=3\npolicy=steps\nsteps=1,2\nscales=.1", "2 steps and 1 scales"),
        ("channels=3\n", "", "line 1: .*channels is missing"),
        ("size=3", "size 3", "line 9: 'size3': write key=value"),
        ("stride=2", "stride=0", "line 10: stride=0: use 1 or more"),
        ("pad=1", "pad=1\ngroups=2", r"line 6: \[convolutional\]: layer 0: groups=2 must divide 3 inputs"),
        ("[yolo]", "[route]\nlayers=-9\n[yolo]", "line 30: layers=-9: layer 4 cannot read layer -5"),
        ("[yolo]", "[route]\nlayers=0,3\n[yolo]", "line 29: .*cannot join"),
        ("num=6", "num=6\n[upsample]", "line 34: .*reading the head at layer 4"),
        ("344,319", "344", "line 31: .*found 11 numbers"),
        ("3,4,5", "3,3,5", "line 29: .*twice"),
    ],
)
def test_errors_give_the_line(old, new, message):
    with pytest.raises(CfgError, match=message):
        parse(changed(old, new))


@pytest.mark.parametrize(
    "text",
    [
        changed("filters=8", "filters=999999999"),
        changed("filters=4\nsize=1", "filters=99999\nsize=99\npad=1"),
        changed("size=16", "size=99999999"),
        changed("num=6", "num=999999999999"),
        changed("[maxpool]", "[upsample]\nstride=99999\n[maxpool]\nstride=99999\n[maxpool]"),
        changed("[maxpool]", "[route]\nlayers=-1,-1\n" * 100 + "[maxpool]"),
        SMALL + "[maxpool]\n" * 5000,
        SMALL + "#" * 3_000_000,
    ],
    ids=range(8),
)
def test_hostile_sizes_are_refused_before_anything_is_allocated(text, tmp_path):
    path = write(tmp_path / "my.cfg", text)
    parse(SMALL)
    tracemalloc.start()
    try:
        with pytest.raises(CfgError, match="over the limit"):
            ModelSpec.from_cfg(path)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_x5_masks_are_used_as_written_and_region_anchors_are_in_cells():
    heads = DetectionSpec.from_cfg(shared("data/cfg/yolov4-tiny.cfg")).heads
    assert [(head.stride, head.anchors.mask) for head in heads] == [(32, (3, 4, 5)), (16, (1, 2, 3))]
    assert heads[1].anchors.own_px == ((23, 27), (37, 58), (81, 82))
    assert parse(REGION).detection.heads[0].anchors.sizes_px[0][0] == pytest.approx(34.56)


def test_a_head_may_be_the_only_layer():
    spec = parse("[net]\nwidth=5\nheight=3\nchannels=21\n[yolo]" + SMALL.partition("[yolo]")[2])
    assert spec.detection.head_shapes((3, 5)) == ((21, 3, 5),)


def test_classifiers_are_graphs_but_no_detectors():
    assert isinstance(read_graph(debian_darknet("cfg/darknet19.cfg")).layers[-1], Softmax)
    assert any(isinstance(layer, Connected) for layer in read_graph(debian_darknet("cfg/alexnet.cfg")).layers)
    with pytest.raises(CfgError, match="no detector"):
        ModelSpec.from_cfg(debian_darknet("cfg/darknet19.cfg"))


def test_every_shared_cfg_builds_and_survives_json():
    paths = [*shared("data").rglob("*.cfg"), *shared("golden").glob("*.cfg")]
    assert len(paths) >= 26
    with pytest.warns(YoloSdkWarning, match="beta1"):
        specs = list(map(ModelSpec.from_cfg, paths))
    for spec in specs:
        assert ModelSpec.model_validate_json(spec.model_dump_json()) == spec


def test_fuzzed_cfgs_give_a_spec_or_a_named_error(capped):
    values = ["0", "-1", "1", "2", "-2", "3,4", "0.5", "1e400", "1e308", "1e-320", "9" * 14, "9" * 5000, "", "x", "nan",
              ",", "-1,-1", "softmax", "per_channel", "steps", "ciou", "diounms", "\0", "\u0663"]  # fmt: skip
    keys = """layers from stride stride_x size pad padding groups group_id dilation share_index reverse probability mask
        num anchors classes scale_x_y new_coords max_delta iou_loss counters_per_class label_smooth_eps beta_nms
        nms_kind weights_type policy steps scales batch hue saturation mixup jitter resize random stopbackward
        learning_rate thresh softmax width output scale
        #yolosdk:iou #yolosdk:epsilon #yolosdk:max_candidates""".split()  # noqa: SIM905
    sections = "net route shortcut upsample reorg reorg3d sam avgpool softmax connected dropout yolo region cost"
    chance, accepted = random.Random(0), 0
    for _ in range(2500):
        lines = chance.choice([SMALL, REGION, SMALL + "iou_loss=ciou\ncounters_per_class=1,5"]).split("\n")
        for _ in range(chance.randint(1, 3)):
            place, value = chance.randrange(len(lines)), chance.choice(values)
            lines[place : place + 1] = chance.choice(
                [
                    [],
                    [f"{lines[place].partition('=')[0]}={value}"],
                    [lines[place], f"{chance.choice(keys)}={value}"],
                    [lines[place], f"{chance.choice(keys)}={value}"],
                    [lines[place], f"[{chance.choice(sections.split())}]", f"{chance.choice(keys[:4])}={value}"],
                ]
            )
        try:
            with warnings.catch_warnings(action="ignore", category=YoloSdkWarning):
                spec = parse("\n".join(lines), chance.choice([None, None, "pjreddie", "gluoncv", "opencv"]))
        except CfgError as error:
            assert str(error).startswith("my.cfg")
            assert len(str(error)) < 600
        else:
            accepted += ModelSpec.model_validate_json(spec.model_dump_json()) == spec
    assert accepted > 200
