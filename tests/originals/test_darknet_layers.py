"""Layers against literal answers, and those of AlexeyAB's fork against its formulas."""

import numpy as np
import pytest

from tests.formats.models import images, random_weights, run, write
from yolosdk.formats import fold_batch_norm
from yolosdk.spec import read_graph

IDENTITY = "[maxpool]\n"


@pytest.fixture
def graph_for(tmp_path):
    def read(x, sections, dialect=None):
        net = "[net]\nchannels={}\nheight={}\nwidth={}\n".format(*np.shape(x)[1:])
        return read_graph(write(tmp_path / "layers.cfg", net + sections), dialect=dialect)

    return read


@pytest.mark.parametrize(("dialect", "expected"), [(None, 95.346), ("pjreddie", 95.346), ("opencv", 99.504)])
def test_x1_batch_norm_and_leaky(graph_for, dialect, expected):
    x = np.array([1, -1 / expected]).reshape(2, 1, 1, 1)
    graph = graph_for(x, "[convolutional]\nbatch_normalize=1\nactivation=leaky", dialect)
    values = {"0.bias": 0, "0.scale": 1, "0.mean": 0, "0.variance": 1e-4, "0.weight": 1}
    weights = {name: np.full(shape, values[name], np.float32) for name, shape in graph.tensor_shapes().items()}
    for model in ((graph, weights), fold_batch_norm(graph, weights)):
        assert run(*model, x)[0].ravel() == pytest.approx([expected, -0.1], rel=1e-5)


def test_x2_maxpool_of_stride_1_keeps_the_size_and_its_padding_never_wins(graph_for):
    x = np.array([[[[-1, -2], [-3, -4]]]], np.float32)
    graph = graph_for(x, "[maxpool]\nsize=2\nstride=1")
    np.testing.assert_array_equal(run(graph, {}, x)[0], x)
    assert graph.shapes((13, 13))[0] == (1, 13, 13)


def test_x3_reorg_is_not_space_to_depth(graph_for):
    x = np.arange(64).reshape(1, 4, 4, 4)
    [moved] = run(graph_for(x, "[reorg]\nstride=2"), {}, x)
    assert moved.shape == (1, 16, 2, 2)
    assert moved.ravel()[:8].tolist() == [0, 2, 4, 6, 16, 18, 20, 22]
    [blocks] = run(graph_for(x, "[reorg3d]\nstride=2"), {}, x)
    np.testing.assert_array_equal(blocks, np.concatenate([x[..., i::2, j::2] for i in (0, 1) for j in (0, 1)], 1))


@pytest.mark.parametrize(("first", "second"), [("reorg", "reorg3d"), ("reorg3d", "reorg")])
def test_each_reorg_section_reverses_the_other(graph_for, first, second):
    x = images(4, 6, channels=8)
    graph = graph_for(x, f"[{first}]\nstride=2\n[{second}]\nstride=2\nreverse=1")
    np.testing.assert_array_equal(run(graph, {}, x)[0], x)


@pytest.mark.parametrize("dialect", ["alexeyab", "pjreddie"])
def test_x4_route_groups(graph_for, dialect):
    x = np.arange(64).reshape(1, 64, 1, 1)
    [part] = run(graph_for(x, IDENTITY + "[route]\nlayers=-1\ngroups=2\ngroup_id=1", dialect), {}, x)
    assert part.ravel().tolist() == list(range(32, 64))


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("mish", lambda x: x * np.tanh(np.logaddexp(0, x))),
        ("hard_mish", lambda x: np.select([x > 0, x > -2], [x, x * x / 2 + x])),
        ("swish", lambda x: x / (1 + np.exp(-x))),
        ("gelu", lambda x: x / 2 * (1 + np.tanh(0.797885 * x + 0.035677 * x**3))),
        ("relu6", lambda x: np.clip(x, 0, 6)),
    ],
)
def test_the_activations_that_alexeyab_added(graph_for, name, formula):
    x = np.linspace(-30, 30, 601).reshape(1, 1, 1, -1)
    weights = {"0.bias": np.zeros(1, np.float32), "0.weight": np.ones((1, 1, 1, 1), np.float32)}
    [found] = run(graph_for(x, f"[convolutional]\nactivation={name}"), weights, x)
    np.testing.assert_allclose(found, formula(x), atol=1e-5)


@pytest.mark.parametrize("kind", ["per_feature", "per_channel"])
@pytest.mark.parametrize("normalization", ["none", "relu", "softmax"])
def test_a_weighted_shortcut_of_sources_with_other_channel_counts(graph_for, kind, normalization):
    x = images(3, 5, 2)
    convolutions = "".join(f"[convolutional]\nfilters={filters}\nactivation=linear\n" for filters in (6, 2, 4))
    shortcut = f"[shortcut]\nfrom=0,-2\nweights_type={kind}\nweights_normalization={normalization}"
    graph = graph_for(x, convolutions + shortcut)
    weights = random_weights(graph)
    wide, narrow, own, found = run(graph, weights, x, range(4))
    factors = weights["3.weight"][:, :, None, None]
    if normalization != "none":
        factors = np.maximum(factors, 0.001) if normalization == "relu" else np.exp(factors - factors.max(0))
        factors = factors / (0.0001 + factors.sum(0))
    terms = own, wide[:, :4], np.pad(narrow, [(0, 0), (0, 2), (0, 0), (0, 0)])
    np.testing.assert_allclose(found, sum(map(np.multiply, terms, factors)), atol=1e-5)


@pytest.mark.parametrize(
    ("gate", "section"),
    [
        ("[convolutional]\nfilters=3", "[sam]"),
        ("[avgpool]", "[scale_channels]"),
        ("[convolutional]\nfilters=1", "[scale_channels]\nscale_wh=1"),
    ],
)
def test_sam_and_scale_channels(graph_for, gate, section):
    x = images(3, 5, 2)
    graph = graph_for(x, f"{IDENTITY}{gate}\n{section}\nfrom=0")
    factors, found = run(graph, random_weights(graph), x, [1, 2])
    np.testing.assert_allclose(found, x * factors, atol=1e-6)


def test_dilation_multiplies_the_padding_and_strides_go_by_axis(graph_for):
    x = images(6, 9, channels=1)
    graph = graph_for(x, "[convolutional]\nsize=3\npad=1\ndilation=2\nstride_x=3\nstride_y=2\nactivation=linear")
    weights, padded = random_weights(graph), np.pad(x[0, 0], 2)
    taps = [weights["0.weight"][0, 0, i, j] * padded[2 * i :, 2 * j :][:6:2, :9:3] for i in range(3) for j in range(3)]
    np.testing.assert_allclose(run(graph, weights, x)[0][0, 0], sum(taps) + weights["0.bias"], atol=1e-6)


def test_a_shared_convolution_has_no_tensors_and_folds_with_its_owner(graph_for):
    x, layer = images(4, 4), "[convolutional]\nfilters=3\nbatch_normalize=1\nactivation=leaky\n"
    twice, once = graph_for(x, f"{layer}{layer}share_index=-1"), graph_for(x, layer)
    weights = random_weights(once)
    assert twice.tensor_shapes() == once.tensor_shapes()
    [expected] = run(once, weights, run(once, weights, x)[0])
    for model in ((twice, weights), fold_batch_norm(twice, weights)):
        np.testing.assert_allclose(run(*model, x)[0], expected, atol=1e-5)
