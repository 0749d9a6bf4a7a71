"""Exports for Darknet and NumPy, and the `info` and `export` commands."""

import struct
import warnings

import numpy as np
import pytest

from tests.formats.models import SMALL, error_of_scale, images, random_weights, run, same_bits, write
from tests.support import debian_darknet, shared
from yolosdk.errors import ConfigError, OutputError, YoloSdkWarning
from yolosdk.formats import StoredModel, initial_weights, read_model, write_model
from yolosdk.spec import Assignment, BoxCoding, BoxLoss, Loss, ModelSpec, ObjectnessLoss
from yolosdk.spec.cfg import cfg_text, parse_cfg

REAL = ["yolov3-tiny/yolov3-tiny", "yolo-fastest/yolo-fastest-1.1", "yolo-fastest/yolo-fastest-1.1-xl",
        "yolo-fastest/yolo-fastest-voc", "yolo-lite/coco-trial6", "yolo-lite/tiny-yolov2-trial3-noBatch",
        "yoloface/yoloface-500k-v2"]  # fmt: skip


def inference_of(spec):
    heads = [(head.stride, head.anchors.own_px, head.coding, head.class_activation) for head in spec.detection.heads]
    return heads, spec.preprocessing.fit, spec.preprocessing.interpolation, spec.suppression, spec.names


@pytest.mark.parametrize("name", REAL)
def test_real_weights_come_back_from_a_checkpoint_bit_for_bit(name, tmp_path):
    original = shared(f"data/models/{name}.weights")
    stored = read_model(original)
    [checkpoint] = write_model(stored, tmp_path / "model.safetensors")
    weights, *_ = write_model(read_model(checkpoint), tmp_path / "back.weights")
    assert weights.read_bytes()[20:] == original.read_bytes()[16 if "lite" in name else 20 :]
    assert (read_model(weights).spec, read_model(weights).seen) == (stored.spec, stored.seen)


def test_every_cfg_is_written_as_it_was_read():
    rare = SMALL.replace(
        "[maxpool]",
        "[convolutional]\nfilters=8\nsize=3\npad=1\ndilation=2\nlearning_rate=.1\nstopbackward=1\n"
        "[convolutional]\nfilters=8\nsize=3\npad=1\nshare_index=-1\n"
        "[shortcut]\nfrom=0,1\nweights_type=per_channel\nweights_normalization=softmax\n"
        "[convolutional]\nfilters=1\n[scale_channels]\nfrom=-2\nscale_wh=1\n[reorg]\nstride=2\nreverse=1\n"
        "[maxpool]\nsize=3\nstride_x=2\npadding=2\n[convolutional]\nsize=3\nstride_y=2\npad=1\n[maxpool]",
    )
    specs = [parse_cfg(rare + "counters_per_class=40,10\ncls_normalizer=.5\nnms_kind=diounms\nbeta_nms=.9", "rare")]
    with warnings.catch_warnings(action="ignore"):
        paths = [*shared("data/cfg").glob("*.cfg"), *shared("golden").glob("alexeyab-*.cfg")]
        specs += map(ModelSpec.from_cfg, [*paths, debian_darknet("cfg/yolov2-tiny-voc.cfg")])
    for spec in specs:
        text, gaps = cfg_text(spec)
        with warnings.catch_warnings(action="error"):
            assert parse_cfg(text, "written") == spec.replace(training=spec.training.replace(unsupported=()))
        assert not gaps


@pytest.mark.parametrize("name", ["yolov2-tiny", "yolov3-tiny", "yolov4-tiny"])
@pytest.mark.filterwarnings("error")
def test_w6_a_model_that_never_was_a_darknet_file(name, tmp_path):
    spec = ModelSpec.preset(name, num_classes=2, width=0.1)
    stored = StoredModel(spec, initial_weights(spec.graph), seen=1 << 33)
    weights, cfg, names = write_model(stored, tmp_path / "new" / "model.weights")
    assert struct.unpack_from("<3iQ", weights.read_bytes()) == (0, 2, 0, 1 << 33)
    assert names.read_text() == "0\n1\n"
    assert same_bits(read_model(cfg).weights, stored.weights)
    assert inference_of(read_model(cfg).spec) == inference_of(spec)


def test_training_rules_that_no_cfg_has_export_with_exact_inference(small, tmp_path):
    rules = {
        "coding": BoxCoding(scale_x_y=2),
        "assignment": Assignment(neighbour_cells=True),
        "loss": Loss(box=BoxLoss(form="ciou", weight=3), objectness=ObjectnessLoss(target="iou")),
    }
    spec = small.spec.replace(detection=small.spec.detection.with_heads(**rules), dialect="pjreddie")
    with pytest.warns(YoloSdkWarning, match="pjreddie's Darknet disregards scale_x_y"):
        _, cfg, _ = write_model(StoredModel(spec, small.weights), tmp_path / "tuned.weights")
    assert inference_of(read_model(cfg).spec) == inference_of(spec)
    assert "iou_loss=ciou" in cfg.read_text()


def test_gluoncvs_normalisation_is_exported_exactly_and_its_resize_is_reported(tmp_path):
    spec, x = ModelSpec.preset("yolo3_darknet53", num_classes=2, width=0.05), images(32, 64)
    weights = random_weights(spec.graph)
    with pytest.warns(YoloSdkWarning, match="max_candidates=400.*interpolation=gluoncv"):
        _, cfg, _ = write_model(StoredModel(spec, weights), tmp_path / "model.weights")
    back = read_model(cfg)
    mean, std = (np.reshape(values, (3, 1, 1)) for values in (spec.preprocessing.mean, spec.preprocessing.std))
    expected = run(spec.graph, weights, (x - mean) / std)
    assert max(map(error_of_scale, run(back.spec.graph, back.weights, x), expected)) < 1e-5
    assert inference_of(back.spec) == inference_of(spec)
    assert read_model(cfg, dialect="gluoncv").spec.preprocessing == back.spec.preprocessing
    assert read_model(cfg, dialect="alexeyab").spec.preprocessing.interpolation == "aligned"


def test_boxes_that_darknet_cannot_decode_are_not_exported(tmp_path):
    spec = ModelSpec.preset("yolov2-tiny", width=0.1)
    spec = spec.replace(detection=spec.detection.with_heads(coding=BoxCoding(scale_x_y=2)))
    with pytest.raises(OutputError, match="softmax classes and scale_x_y=2"):
        write_model(StoredModel(spec, initial_weights(spec.graph)), tmp_path / "model.weights")
    assert not list(tmp_path.iterdir())


def test_no_export_replaces_a_users_files(small, tmp_path):
    [checkpoint] = write_model(small, tmp_path / "model.safetensors")
    (tmp_path / "link.npz").symlink_to(tmp_path / "small.weights")
    write(tmp_path / "mine.names", "my\nown\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    other = read_model(checkpoint)
    for stored, name in [(small, "small.weights"), (small, "link.npz"), (other, "model.safetensors"),
                         (other, "small.weights"), (other, "mine.weights")]:  # fmt: skip
        with pytest.raises(OutputError, match="choose another name"):
            write_model(stored, tmp_path / name)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_export_replaces_an_earlier_one_unless_that_was_edited(small, tmp_path):
    write_model(small, tmp_path / "out.weights")
    _, cfg, names = write_model(
        read_model(small.spec, weights=small.weights, names=["a", "b"]), tmp_path / "out.weights"
    )
    assert names.read_text() == "a\nb\n"
    cfg.write_text(cfg.read_text().replace("batch=1", "batch=64"))
    with pytest.raises(OutputError, match="not an untouched export"):
        write_model(small, tmp_path / "out.weights")


def test_unknown_suffixes_and_options(small, tmp_path):
    with pytest.raises(ConfigError, match=r"did you mean '\.weights'"):
        write_model(small, tmp_path / "a.weight")
    with pytest.raises(ConfigError, match=r"only \.onnx takes the option half"):
        write_model(small, tmp_path / "a.npz", half=True)


def test_the_export_command(small, tmp_path, cli):
    config = write(tmp_path / "run.toml", "conf = 0.4\nbatch = 8\n")
    outcome = cli("export", tmp_path / "small.cfg", tmp_path / "out.npz", "--json", "--config", config)
    assert outcome.json == {"files": [str(tmp_path / "out.npz")]}
    with np.load(tmp_path / "out.npz") as arrays:
        assert same_bits(dict(arrays), small.weights)
    assert cli("export", tmp_path / "small.cfg", tmp_path / "big.weights", "--imgsz", "128x96").code == 0
    assert read_model(tmp_path / "big.cfg").spec.input_size == (96, 128)
    assert cli("export", tmp_path / "small.cfg", tmp_path / "out.npz", "--half").code == 2


def test_the_export_command_passes_on_the_onnx_options(small, tmp_path, cli):
    import onnx

    options = "--outputs", "raw", "--fixed", "--batch", 3, "--opset", 18
    assert cli("export", tmp_path / "small.cfg", tmp_path / "out.onnx", *options).code == 0
    model = onnx.load(tmp_path / "out.onnx")
    assert [side.dim_value for side in model.graph.output[0].type.tensor_type.shape.dim] == [3, 21, 1, 2]
    assert model.opset_import[0].version == 18
    assert read_model(tmp_path / "out.onnx").spec.names == small.spec.names


def test_the_info_command(small, tmp_path, cli):
    cfg = tmp_path / "small.cfg"
    report = cli("info", cfg, "--json").json
    assert (report["parameters"], report["flops"]) == (232 + 40 + 105, 2 * (216 * 16 * 32 + 2 * (32 + 84)))
    assert (report["weights"], report["layers"][0]["output"]) == ("complete", [8, 16, 32])
    assert report["layers"][3]["tensors"] == {"3.bias": [21], "3.weight": [21, 4, 1, 1]}
    assert "21x2x3" in cli("info", cfg, "--imgsz", "96x64").out
    assert ModelSpec.model_validate_json(cli("info", cfg, "--spec").out) == small.spec
    assert "DetectionSpec" in cli("info", "--schema").json["$defs"]
    assert "1000x1x1" in cli("info", debian_darknet("cfg/darknet19.cfg")).out
    assert cli("info", "yolov3-tiny", "--json").json["weights"] == "published"
    assert cli("info").code == cli("info", cfg, "--imgsz", "100").code == 2
