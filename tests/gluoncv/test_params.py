"""Reading `.params` files where MXNet is not installed. test_live.py reads those that GluonCV writes."""

import struct
from contextlib import suppress
from functools import cache

import numpy as np
import pytest

from yolosdk.errors import WeightsError
from yolosdk.formats import gluoncv_params, read_model
from yolosdk.formats.mxnet_arrays import ARRAY_V1, ARRAY_V2, ARRAY_V3, DTYPES, read_mxnet_arrays
from yolosdk.spec import Convolution, ModelSpec

SAMPLE = {"a": np.arange(6, dtype="<f4").reshape(2, 3), "é": np.ones(3, "<f2"), "c": np.array([1 << 40])}
ANCHORS = np.arange(1, 13, dtype=np.float32).reshape(6, 2)
ROLES = {"scale": "gamma", "bias": "beta", "mean": "running_mean", "variance": "running_var"}


def encoded(arrays, version=ARRAY_V2):
    parts = [struct.pack("<3Q", 0x112, 0, len(arrays))]
    for array in arrays.values():
        kind = [np.dtype(code) for code in DTYPES].index(array.dtype)
        parts += [struct.pack("<I", version), b"" if version == ARRAY_V1 else bytes(4)]
        parts += [struct.pack(f"<I{array.ndim}q3i", array.ndim, *array.shape, 2, 1, kind), array.tobytes()]
    names = [struct.pack("<Q", len(name.encode())) + name.encode() for name in arrays]
    return b"".join([*parts, struct.pack("<Q", len(arrays)), *names])


@cache
def detector():
    """Give a float16 yolo3_mobilenet1.0 under an export's names. Each tensor is filled with its layer's number."""
    spec = ModelSpec.preset("yolo3_mobilenet1.0", num_classes=4, anchors=ANCHORS.tolist())
    prefixes = [f"mobilenet3_{{}}{number}" for number in range(27)]
    for head in range(3):
        prefixes += [f"yolov31_yolodetectionblockv3{head}_{{}}{number}" for number in range(6)]
        prefixes += [f"yolov31_yolooutputv3{head}_conv0", f"yolov31_{{}}{head}"]
    layers = [index for index, layer in enumerate(spec.graph.layers) if isinstance(layer, Convolution)]
    prefix_of, arrays = dict(zip(map(str, layers), prefixes[:-1], strict=True)), {}
    for name, shape in spec.graph.tensor_shapes().items():
        layer, role = name.split(".")
        plain = role == "weight" or "output" in prefix_of[layer]
        own = f"{prefix_of[layer].format('conv' if plain else 'batchnorm')}_{role if plain else ROLES[role]}"
        arrays[f"{'aux' if 'running' in own else 'arg'}:{own}"] = np.broadcast_to(np.float16(layer), shape)
    for head in range(3):
        arrays[f"arg:yolov31_yolooutputv3{head}_anchor_{head}"] = ANCHORS.reshape(3, 1, 1, 2, 2)[2 - head]
    return spec, dict(sorted(arrays.items()))


def read_as(arrays, monkeypatch):
    monkeypatch.setattr(gluoncv_params, "read_mxnet_arrays", lambda _: arrays)
    return gluoncv_params.read_gluoncv("net.params")


@pytest.mark.parametrize("version", [ARRAY_V1, ARRAY_V2, ARRAY_V3])
def test_each_version_of_the_container_is_read(tmp_path, version):
    (tmp_path / "a.params").write_bytes(encoded(SAMPLE, version))
    np.testing.assert_equal(read_mxnet_arrays(tmp_path / "a.params"), SAMPLE)


@pytest.mark.mxnet
def test_these_tests_write_what_mxnet_writes(tmp_path):
    from yolosdk_mxnet.framework import from_host, nd

    nd.save(str(tmp_path / "a.params"), {name: from_host(array, dtype=array.dtype) for name, array in SAMPLE.items()})
    np.testing.assert_equal(read_mxnet_arrays(tmp_path / "a.params"), SAMPLE)
    for version in (ARRAY_V1, ARRAY_V2):
        (tmp_path / "b.params").write_bytes(encoded(SAMPLE, version))
        np.testing.assert_equal({name: x.asnumpy() for name, x in nd.load(str(tmp_path / "b.params")).items()}, SAMPLE)


def test_an_export_loads_with_its_anchors_class_count_and_normalisation(tmp_path):
    spec, arrays = detector()
    normalisation = {"arg:pre0_init_mean": np.float32([51, 102, 0]), "arg:pre0_init_scale": np.float32([255, 51, 51])}
    (tmp_path / "net-0000.params").write_bytes(encoded(arrays | normalisation))
    stored = read_model(tmp_path / "net-0000.params").complete()
    (tmp_path / "net-0000.params").unlink()
    assert stored.spec == spec.replace(preprocessing=spec.preprocessing.replace(mean=(0.2, 0.4, 0), std=(1, 0.2, 0.2)))
    for name, array in stored.weights.items():
        assert (array.dtype, array.flat[0]) == (np.float32, int(name.split(".")[0]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"arg:resnet0_conv0_weight": np.ones(1)}, "'arg:resnet0_conv0_weight' has no place"),
        ({"arg:mobilenet3_conv5_weight": None}, "expected 75 or 50 convolutions, found 49"),
        ({"aux:yolov31_batchnorm1_running_var": None}, "expected 47 tensors of the role variance, found 46"),
        ({"arg:mobilenet3_conv0_weight": np.ones((8, 3, 3, 3))}, r"expected the shape \(32, 3, 3, 3\), found \(8,"),
        ({"arg:yolov31_yolooutputv32_conv0_weight": np.ones((9, 1))}, "fits no class count"),
        ({"arg:yolov31_yolooutputv30_anchor_0": None}, "3 equal sets of anchors"),
        ({"arg:yolov31_yolooutputv30_anchor_0": np.full((1, 1, 2, 2), np.nan)}, "above 0"),
        ({"p_init_mean": np.ones(3), "p_init_scale": np.zeros(3)}, "init_scale"),
        ({"aux:mobilenet3_batchnorm0_running_var": np.full(32, -1e-5)}, "variance"),
    ],
)
def test_w7_another_or_a_damaged_network_is_refused_by_name(monkeypatch, change, message):
    arrays = {name: array for name, array in (detector()[1] | change).items() if array is not None}
    with pytest.raises(WeightsError, match=f"net.params.*{message}"):
        read_as(arrays, monkeypatch)


def test_w3_a_short_long_or_foreign_file_is_refused_by_name(tmp_path):
    path, whole = tmp_path / "a.params", encoded(SAMPLE)
    for length in range(8, len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(WeightsError, match=f"a.params, .*bytes or more, found {length}"):
            read_mxnet_arrays(path)
    for content, message in [
        (b"", "not an MXNet"),
        (b"<!DOCTYPE html>", "web page"),
        (whole + b"xy", "2 bytes are left"),
    ]:
        path.write_bytes(content)
        with pytest.raises(WeightsError, match=message):
            read_model(path)


def test_fuzzed_bytes_give_arrays_or_a_named_error(tmp_path, capped):
    random, path, read = np.random.default_rng(0), tmp_path / "a.params", 0
    for number in range(1000):
        content = np.frombuffer(encoded(SAMPLE, ARRAY_V1 + number % 3), np.uint8).copy()
        content[random.integers(len(content), size=random.integers(1, 4))] = random.choice([0, 1, 7, 127, 128, 255])
        path.write_bytes(content)
        with suppress(WeightsError):
            read += len(read_mxnet_arrays(path)) == len(SAMPLE)
    assert 50 < read < 950


def test_fuzzed_names_and_shapes_give_a_model_or_a_named_error(monkeypatch, capped):
    random, refused = np.random.default_rng(0), 0
    for _ in range(60):
        arrays = dict(detector()[1])
        name = str(random.choice([name for name in arrays if random.random() < 0.05 or "output" in name]))
        array, place = arrays.pop(name), random.integers(len(name))
        if random.random() < 0.5:
            name = name[:place] + str(random.choice(["", "9" * 300, ".", "_", "٣", "\n"])) + name[place + 1 :]
        else:
            array = np.ones(random.integers(1, 13, size=random.integers(5)), random.choice(DTYPES))
        try:
            assert not read_as(arrays | {name: array}, monkeypatch).missing_layers
        except WeightsError:
            refused += 1
    assert refused > 30
