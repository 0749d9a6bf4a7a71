"""What `read_model` takes, and what it finds beside it."""

import random

import numpy as np
import pytest
import safetensors.numpy

from tests.formats.models import SMALL, same_bits, write
from tests.support import shared
from yolosdk.errors import CfgError, ConfigError, SpecError, WeightsError
from yolosdk.formats import StoredModel, initial_weights, read_model, write_model
from yolosdk.spec import BoxCoding


def test_weights_and_names_are_found_by_the_cfgs_stem(small):
    assert (small.spec.names, small.seen, small.missing_layers) == (("cat", "犬"), 640, [])


@pytest.mark.parametrize("name", ["small.weights", "small_final.weights", "small_2000.weights"])
def test_the_cfg_is_found_by_the_weights_stem(small, tmp_path, name):
    found = read_model((tmp_path / "small.weights").rename(tmp_path / name))
    assert found.spec == small.spec
    assert same_bits(found.weights, small.weights)


@pytest.mark.parametrize("text", ["cat\ndog", "cat\r\ndog\r\n\r\n", "\ufeffcat \n\n dog\t\n"])
def test_c1_names_as_people_save_them(small, tmp_path, text):
    assert read_model(small.spec, names=write(tmp_path / "my.txt", text)).spec.names == ("cat", "dog")


def test_c6_too_many_names(small, tmp_path):
    write(tmp_path / "small.names", "a\nb\nc")
    with pytest.raises(CfgError, match=r"small\.names: found 3 names for 2 classes"):
        read_model(tmp_path / "small.cfg")
    assert read_model(tmp_path / "small.cfg", names=["x", "y"]).spec.names == ("x", "y")


def test_other_names_beside_a_cfg_count_only_where_there_is_no_doubt(small, tmp_path):
    cfg = write(tmp_path / "other.cfg", SMALL)
    assert read_model(cfg).spec.class_names == ("0", "1")  # small.names belongs to small.cfg.
    write(tmp_path / "obj.names", "a\nb")
    write(tmp_path / "three.names", "a\nb\nc")
    assert read_model(cfg).spec.names == ("a", "b")
    write(tmp_path / "rival.names", "b\na")
    assert read_model(cfg).spec.names is None


def test_a_builtin_name_fetches_only_when_it_is_completed(monkeypatch):
    published, calls = shared("data/models/yolov3-tiny/yolov3-tiny.weights"), []
    monkeypatch.setattr("yolosdk.formats.zoo.published_weights", lambda name: calls.append(name) or published)
    stored = read_model("yolov3-tiny")
    assert (stored.weights, stored.spec.names[16], calls) == ({}, "dog", [])
    assert same_bits(stored.complete().weights, read_model(published).weights)
    own = read_model("yolov3-tiny", names=["a", "b"])
    assert own.spec.detection.num_classes == 2
    with pytest.raises(WeightsError, match="no weights"):
        own.complete()
    assert calls == ["yolov3-tiny"]


def test_arrays_come_in_by_name(small, tmp_path):
    arrays = {name: array.astype(np.float64) for name, array in reversed(small.weights.items())}
    np.savez_compressed(tmp_path / "port.npz", **arrays)
    safetensors.numpy.save_file(arrays, tmp_path / "port.safetensors")
    for weights in (arrays, tmp_path / "port.npz", tmp_path / "port.safetensors"):
        assert same_bits(read_model(tmp_path / "small.cfg", weights=weights).weights, small.weights)
    with pytest.raises(WeightsError, match="come with no model"):
        read_model(tmp_path / "port.safetensors")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"0.weight": np.zeros((3, 3, 3, 8))}, r"expected the shape \(8, 3, 3, 3\), found \(3, 3, 3, 8\): transpose"),
        ({"conv1.weight": np.zeros(1)}, "no tensor 'conv1.weight'"),
        ({"2.mean": None}, "2.mean is missing"),
        ({"3.bias": np.array([{}] * 21)}, "expected numbers|plain arrays"),
    ],
)
def test_arrays_are_checked(small, tmp_path, change, message):
    arrays = {name: array for name, array in (small.weights | change).items() if array is not None}
    np.savez(tmp_path / "port.npz", **arrays)
    for weights in (arrays, tmp_path / "port.npz"):
        with pytest.raises(WeightsError, match=message):
            read_model(small.spec, weights=weights)


def test_a_checkpoint_is_no_weights_for_a_cfg_that_decodes_otherwise(small, tmp_path):
    tuned = small.spec.replace(detection=small.spec.detection.with_heads(coding=BoxCoding(scale_x_y=2)))
    write_model(StoredModel(tuned, small.weights), tmp_path / "tuned.safetensors")
    with pytest.raises(WeightsError, match="its boxes would be wrong"):
        read_model(tmp_path / "small.cfg", weights=tmp_path / "tuned.safetensors")


def test_a_spec_file_and_its_dialect(small, tmp_path):
    [path] = write_model(StoredModel(small.spec, {}), tmp_path / "small.json")
    assert read_model(path).spec == small.spec
    assert same_bits(read_model(path).weights, small.weights)
    assert read_model(path, dialect="opencv").spec == read_model(tmp_path / "small.cfg", dialect="opencv").spec
    with pytest.raises(ConfigError, match="leave the dialect out"):
        read_model(path, dialect="pjreddie")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("yolov3tiny", None, "did you mean 'yolov3-tiny'"),
        ("absent.cfg", None, "no such file"),
        ("x" * 5000, None, "no such file"),
        (".", None, "a folder"),
        ("yolov4.weights", b"", "`yolov4 --weights"),
        ("model.pt", b"", "pickle"),
        ("model.json", b'{"graph": 1}', "not a valid model spec: graph"),
        ("model.json", b"[" * 100_000, "not a valid model spec"),
        ("photo.jpg", b"\xff\xd8\xff", "is the right file"),
    ],
    ids=range(9),
)
def test_what_is_no_model(tmp_path, name, content, message):
    if content is not None:
        write(tmp_path / name, content)
    with pytest.raises((SpecError, WeightsError), match=message):
        read_model(tmp_path / name)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_fuzzed_npz_loads_or_gives_a_named_error(small, tmp_path, save, capped):
    path, chance, refused = tmp_path / "fuzz.npz", random.Random(0), 0
    save(path, **small.weights)
    whole = path.read_bytes()
    for _ in range(300):
        content = bytearray(whole)
        content[chance.randrange(len(content))] = chance.randrange(256)
        try:
            read_model(small.spec, weights=write(path, content))
        except WeightsError:
            refused += 1
    assert refused > 100


def test_initial_weights_are_seeded_and_scaled_by_fan_in(small):
    graph = small.spec.graph
    weights = initial_weights(graph, seed=1)
    assert {name: array.shape for name, array in weights.items()} == graph.tensor_shapes()
    assert same_bits(weights, initial_weights(graph, seed=1))
    assert not same_bits(weights, initial_weights(graph, seed=2))
    assert weights["0.weight"].var() == pytest.approx(2 / 27, rel=0.3)
    assert [weights[f"0.{role}"][0] for role in ("scale", "variance", "bias", "mean")] == [1, 1, 0, 0]
