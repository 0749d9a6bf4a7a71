import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests.formats.models import same_bits, write
from yolosdk.errors import WeightsError
from yolosdk.formats import read_checkpoint, read_model, write_checkpoint
from yolosdk.formats.checkpoint import read_safetensors


@pytest.fixture
def path(small, tmp_path):
    write_checkpoint(tmp_path / "model.safetensors", small, run={"step": 3})
    return tmp_path / "model.safetensors"


def rewritten(path, **changes):
    metadata, tensors = read_safetensors(path, lambda _: True)
    return write(path.with_stem("changed"), safetensors.numpy.save(tensors, metadata | changes))


def test_everything_comes_back(small, path):
    state = {"step": np.array(7), "0.weight": np.arange(6.0).reshape(2, 3).T}
    write_checkpoint(path, small, state=state, run={"best": 0.5, "name": "猫"})
    stored, found, run = read_checkpoint(path)
    assert (stored.spec, stored.seen, run) == (small.spec, 640, {"best": 0.5, "name": "猫"})
    assert same_bits(stored.weights, small.weights)
    assert same_bits(read_model(path).weights, small.weights)
    for name, array in state.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


def test_a_file_of_version_1_still_opens():
    stored, state, run = read_checkpoint(Path(__file__).with_name("version1.safetensors"))
    assert (stored.spec.names, stored.spec.input_size, stored.seen) == (("cat", "dog"), (32, 64), 640)
    assert stored.spec.detection.heads[0].anchors.own_px == ((81, 82), (135, 169), (344, 319))
    assert stored.complete().weights["3.bias"].tolist() == list(range(21))
    assert (state["step"], run) == (7, {"epoch": 1})


def test_a_later_version_is_refused(path):
    with pytest.raises(WeightsError, match="format version 2, and this yolosdk reads version 1: upgrade"):
        read_model(rewritten(path, format_version="2", spec="something new"))


def test_w7_diverged_weights_do_not_replace_a_good_checkpoint(small, path):
    before = path.read_bytes()
    with pytest.raises(WeightsError, match=r"3\.bias"):
        write_checkpoint(path, replace(small, weights=small.weights | {"3.bias": np.full(21, np.nan)}))
    assert path.read_bytes() == before


@pytest.mark.parametrize("length", [0, 7, 100, -1])
def test_w3_a_checkpoint_cut_short(path, length):
    with pytest.raises(WeightsError, match="not a whole safetensors file"):
        read_model(write(path, path.read_bytes()[:length]))


@pytest.mark.parametrize("change", [{"seen": "-1"}, {"seen": "9" * 20}, {"run": "[1]"}, {"run": "[" * 100_000}])
def test_damaged_metadata(path, change):
    with pytest.raises(WeightsError, match="damaged"):
        read_checkpoint(rewritten(path, **change))


def test_fuzzed_specs_load_or_give_a_named_error(small, path, capped):
    def places(value):
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            yield value, key
            yield from places(value[key])

    values = [0, -1, 1, 2, 10**9, 10**400, 1e308, 0.5, None, True, "", "route", [], {}, [0], [[1, 1]], "x" * 10_000]
    chance, refused = random.Random(0), 0
    for _ in range(600):
        spec = small.spec.model_dump(mode="json")
        holder, key = chance.choice(list(places(spec)))
        holder[key] = chance.choice(values)
        try:
            read_checkpoint(rewritten(path, spec=json.dumps(spec)))
        except WeightsError as error:
            refused += 1
            assert "changed.safetensors" in str(error)
            assert len(str(error)) < 1000
    assert 300 < refused < 600
