import random
import struct

import numpy as np
import pytest

from tests.formats.models import SMALL, random_weights, same_bits, save_weights, write
from tests.support import debian_darknet
from yolosdk.errors import WeightsError, YoloSdkWarning
from yolosdk.formats import read_model
from yolosdk.spec import read_graph

FIRST_LAYER, WHOLE = 4 * (4 * 8 + 8 * 27), 4 * (248 + 48 + 105)


@pytest.fixture
def floats(small, tmp_path):
    return (tmp_path / "small.weights").read_bytes()[20:]


@pytest.fixture
def load(small, tmp_path):
    return lambda content: read_model(tmp_path / "small.cfg", weights=write(tmp_path / "given.conv.1", content))


def header(minor, seen_format, seen=7):
    return struct.pack(f"<3i{seen_format}", 0, minor, 0, seen)


def test_w1_both_headers(small, floats, load):
    for start, seen in ((header(1, "I"), 7), (header(2, "Q", 1 << 40), 1 << 40)):
        loaded = load(start + floats)
        assert same_bits(loaded.weights, small.weights)
        assert loaded.seen == seen


@pytest.mark.parametrize(("minor", "seen_format", "words"), [(0, "Q", 8), (1, "Q", 8), (2, "I", 4)])
def test_w2_a_header_whose_version_and_length_disagree(floats, load, minor, seen_format, words):
    with pytest.raises(WeightsError, match=f"version 0.{minor}.0, whose `seen` has .* written with {words}"):
        load(header(minor, seen_format) + floats)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "found 0: the data ends in layer 0; it is empty"),
        (header(2, "Q"), "found 20: the data ends in layer 0; it is cut short"),
        (header(2, "Q") + bytes(FIRST_LAYER + 6), "found 1,018: the data ends in layer 2; it is cut short"),
        (b"\n<!DOCTYPE html><html></html>", "found 29: .*web page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1624\n", "found 66: .*git lfs pull"),
    ],
    ids=["empty", "header", "cut", "page", "lfs"],
)
def test_w3_files_that_are_not_whole(load, content, cause):
    with pytest.raises(WeightsError, match=f"given.conv.1: expected {WHOLE + 20:,} bytes, {cause}"):
        load(content)


def test_w3_the_size_of_standard_yolov3(tmp_path):
    with pytest.raises(WeightsError, match="expected 248,007,048 bytes"):
        read_model(debian_darknet("cfg/yolov3.cfg"), weights=write(tmp_path / "empty.weights", b""))


def test_w4_weights_for_other_classes(floats, load):
    with pytest.raises(WeightsError, match="4,680 bytes are left over; that size fits 80 classes, and the model has 2"):
        load(header(2, "Q") + floats + bytes(78 * 3 * 5 * 4))


def test_w5_a_backbone_loads_but_is_not_complete(small, floats, load, cli, tmp_path):
    backbone = load(header(2, "Q") + floats[:FIRST_LAYER])
    assert backbone.missing_layers == [2, 3]
    assert same_bits(backbone.weights, {name: array for name, array in small.weights.items() if name[0] == "0"})
    with pytest.raises(WeightsError, match=r"given\.conv\.1 are a backbone only: they end before layer 2"):
        backbone.complete()
    assert small.complete() is small
    outcome = cli("export", tmp_path / "small.cfg", tmp_path / "out.npz", "--weights", tmp_path / "given.conv.1")
    assert (outcome.code, "backbone only" in outcome.err) == (2, True)


@pytest.mark.parametrize(("classes", "has_cfg"), [(1000, False), (10, True)])
def test_a_classifiers_weights_are_a_backbone(small, tmp_path, classes, has_cfg):
    text = SMALL.partition("[convolutional]\nfilters=21")[0] + f"[avgpool]\n[connected]\noutput={classes}\n[softmax]"
    graph = read_graph(write(tmp_path / ("classifier.cfg" if has_cfg else "other.cfg"), text))
    weights = random_weights(graph, seed=5)
    with pytest.warns(YoloSdkWarning, match="classifier's weights: layers 0 to 2 are taken"):
        loaded = read_model(small.spec, weights=save_weights(tmp_path / "classifier.weights", graph, weights))
    assert same_bits(loaded.weights, {name: array for name, array in weights.items() if name[0] in "02"})


def test_darknet19_is_the_backbone_of_yolov2(tmp_path):
    shapes = read_graph(debian_darknet("cfg/darknet19.cfg")).tensor_shapes()
    path = write(tmp_path / "darknet19.weights", header(1, "I"))
    with path.open("r+b") as file:
        file.truncate(16 + 4 * sum(map(np.prod, shapes.values())))
    with pytest.warns(YoloSdkWarning, match="layers 0 to 22 are taken"):
        assert read_model("yolov2", weights=path).missing_layers == [23, 24, 26, 29, 30]


@pytest.mark.parametrize(("name", "value"), [("2.weight", np.nan), ("3.bias", np.inf), ("0.variance", -1e-5)])
def test_w7_values_that_would_empty_every_result(small, tmp_path, name, value):
    small.weights[name].flat[1] = value
    path = save_weights(tmp_path / "bad.weights", small.spec.graph, small.weights)
    with pytest.raises(WeightsError, match=f"bad.weights: layer {name[0]}, tensor {name}: "):
        read_model(small.spec, weights=path)


def test_fuzzed_weights_load_or_give_a_named_error(small, floats, tmp_path, capped):
    chance, loaded = random.Random(0), 0
    for _ in range(400):
        content = bytearray(header(2, "Q") + floats + chance.randbytes(64))
        for _ in range(chance.randrange(4)):
            content[chance.randrange(chance.choice([20, len(content)]))] = chance.randrange(256)
        path = write(tmp_path / "fuzz.weights", content[: chance.choice([WHOLE + 20, chance.randrange(len(content))])])
        try:
            weights = read_model(small.spec, weights=path).weights
        except WeightsError as error:
            assert "fuzz.weights" in str(error)
        else:
            loaded += 1
            assert all(np.isfinite(array).all() for array in weights.values())
    assert loaded > 50
