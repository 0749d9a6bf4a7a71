"""Against pjreddie's Darknet, live."""

import numpy as np
import pytest

from benchmarks import darknet_library as darknet
from tests.formats.models import error_of_scale, images, random_weights, run, save_weights, write
from tests.support import debian_darknet, need
from yolosdk import get_backend
from yolosdk.formats import StoredModel, read_model, write_model
from yolosdk.spec import DetectionSpec, ModelSpec, read_graph

NET = "[net]\nwidth=160\nheight=96\nchannels=3\n"
YOLO = """
[maxpool]\nsize={0}\nstride={0}\n[convolutional]\nfilters=27\nactivation=linear
[yolo]\nmask={1}\nanchors=10,14,23,27,37,58,50,40,70,90,110,80\nnum=6\nclasses=4\n{2}\n"""
REGION = """
[maxpool]\nsize=16\nstride=16\n[convolutional]\nfilters=27\nactivation=linear
[region]\nanchors=0.8,1.1,2.1,1.7,4,3.2\nnum=3\nclasses=4\n"""
SCALES = "object_scale=5\nnoobject_scale=.7\nclass_scale=1.5\ncoord_scale=2\n"


@pytest.fixture(autouse=True)
def _library():
    need(darknet.LIBRARY.exists(), "needs Debian's darknet package")


def for_darknets_cpu(weights):
    """Its CPU code divides by sqrt(variance) + 1e-6, where every GPU path divides by sqrt(variance + 1e-5)."""
    return {
        name: (np.sqrt(array + 1e-5) - 1e-6) ** 2 if name.endswith("variance") else array
        for name, array in weights.items()
    }


def worst_error(cfg, folder, x, layers=None):
    graph = read_graph(cfg, dialect="pjreddie")
    weights, layers = random_weights(graph), layers or [index - 1 for index in graph.outputs]
    file = save_weights(folder / "random.weights", graph, for_darknets_cpu(weights))
    expected = darknet.forward(cfg, file, x, layers)
    file.unlink()
    return max(map(error_of_scale, run(graph, weights, x, layers), expected))


@pytest.mark.parametrize(("shape", "stride"), [((1, 4, 4, 4), 2), ((3, 64, 26, 38), 2), ((2, 18, 6, 9), 3)])
def test_x3_reorg_equals_reorg_cpu(shape, stride):
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    expected = darknet.reorg(x, stride)
    for backend in map(get_backend, ("numpy", "torch")):
        np.testing.assert_array_equal(backend.to_numpy(backend.reorg(x, stride)), expected)


@pytest.mark.parametrize(
    ("text", "seen"),
    [
        (YOLO.format(16, "0,1,2", "") + "[route]\nlayers=0" + YOLO.format(2, "3,4,5", "ignore_thresh=.3"), 10**6),
        (YOLO.format(8, "1,2,3", "ignore_thresh=.2\ntruth_thresh=.4"), 10**6),
        (REGION + "softmax=1\nbias_match=1\nrescore=1\nthresh=.3\n" + SCALES, 10**6),
        (REGION + "softmax=1\nbias_match=1\n", 12799),
        (REGION + SCALES, 12800),
    ],
    ids=["yolo", "yolo-truth-thresh", "region", "region-early", "region-logistic"],
)
def test_head_gradients_on_random_heads_and_boxes(text, seen, tmp_path, record_property):
    cfg, size, random = write(tmp_path / "heads.cfg", NET + text), (96, 160), np.random.default_rng(seen)
    spec, counts = DetectionSpec.from_cfg(cfg, dialect="pjreddie"), [0, 30, *random.integers(1, 30, 22)]
    corners = [np.sort(random.uniform(1, (159, 95), (count, 2, 2)), 1) + np.array([[-1], [1]]) for count in counts]
    boxes = [pairs.reshape(-1, 4).astype(np.float32) for pairs in corners]
    classes = [random.integers(0, 4, count) for count in counts]
    heads = [random.standard_normal((len(counts), *shape), dtype=np.float32) for shape in spec.head_shapes(size)]
    expected = darknet.head_gradients(cfg, heads, darknet.darknet_truths(boxes, classes, size), seen)

    backend = get_backend("torch", device="cpu", compile=False)
    truths = backend.truths(boxes, classes)
    _, found = backend.vjp(
        lambda tensors: backend.region_loss(spec, tensors, truths, input_size=size, seen=seen).per_image,
        [backend.ops.asarray(head) for head in heads],
        backend.ops.asarray(np.ones(len(counts), np.float32)),
    )
    error = max(np.abs(backend.to_numpy(ours) - theirs).max() for ours, theirs in zip(found, expected, strict=True))
    record_property("error", float(error))
    assert error < 1e-4


@pytest.mark.parametrize("name", ["yolov2", "yolov2-tiny", "yolov3", "yolov3-tiny"])
def test_whole_networks_on_random_weights(name, tmp_path, record_property):
    error = worst_error(debian_darknet(f"cfg/{name}.cfg"), tmp_path, images(64, 96))
    record_property("error", error)
    assert error < 1e-3


def test_every_activation_that_this_fork_has(tmp_path):
    names = "linear logistic relu leaky relie ramp elu selu tanh loggy hardtan lhtan plse stair".split()  # noqa: SIM905
    text = "[maxpool]\n" + "".join(f"[convolutional]\nfilters=4\nactivation={n}\n[route]\nlayers=0\n" for n in names)
    layers = list(range(1, 2 * len(names), 2))
    assert worst_error(write(tmp_path / "a.cfg", NET + text), tmp_path, 12 * images(8, 8) - 6, layers) < 1e-5


def test_rare_layers(tmp_path):
    sections = [
        "[convolutional]\nfilters=8\nsize=3\npad=1\nbatch_normalize=1\nactivation=leaky",
        "[convolutional]\nfilters=12\nsize=3\nstride=2\npad=1\ngroups=4\nactivation=linear",
        "[shortcut]\nfrom=0\nalpha=.5\nbeta=-2\nactivation=leaky",  # A larger source with fewer channels.
        "[convolutional]\nfilters=4\nsize=2\npadding=1\nactivation=linear",
        "[maxpool]\nsize=2\nstride=1\npadding=0",
        "[shortcut]\nfrom=2",  # A source with more channels.
        "[upsample]\nstride=3\nscale=.5",
        "[reorg]\nstride=2\nreverse=1",
        "[maxpool]\nsize=3\nstride=2",
        "[dropout]",
        "[connected]\noutput=5\nbatch_normalize=1\nactivation=linear",
        "[route]\nlayers=2",
        "[avgpool]",
        "[softmax]",
    ]
    cfg = write(tmp_path / "rare.cfg", "[net]\nwidth=12\nheight=8\nchannels=3\n" + "\n".join(sections) + "\n")
    assert worst_error(cfg, tmp_path, images(8, 12, 3), list(range(len(sections)))) < 1e-5


@pytest.mark.parametrize("name", ["yolov2", "yolov3-spp", "yolo3_mobilenet1.0"])
@pytest.mark.filterwarnings("ignore:.*Darknet's detections can differ")
def test_an_export_loads_in_darknet_and_gives_our_heads(name, tmp_path, record_property):
    spec, x = ModelSpec.preset(name, num_classes=3, width=0.125), images(64, 96)
    weights = random_weights(spec.graph)
    file, cfg, _ = write_model(StoredModel(spec, for_darknets_cpu(weights)), tmp_path / "model.weights")
    expected = darknet.forward(cfg, file, x, [index - 1 for index in read_model(cfg).spec.graph.outputs])
    mean, std = (np.reshape(values, (3, 1, 1)) for values in (spec.preprocessing.mean, spec.preprocessing.std))
    error = max(map(error_of_scale, run(spec.graph, weights, (x - mean) / std), expected))
    record_property("error", error)
    assert error < 1e-4


def test_weights_that_darknet_trained_and_saved_are_read(tmp_path):
    text = NET + "batch=2\nlearning_rate=.01\nburn_in=4\npower=1\n" + YOLO.format(16, "0,1,2", "")
    cfg = write(tmp_path / "one.cfg", text)
    graph = read_graph(cfg)
    before = random_weights(graph)
    truths = darknet.darknet_truths([np.array([[10, 20, 40, 60]])] * 2, [np.array([1])] * 2, (96, 160))
    start = save_weights(tmp_path / "start.weights", graph, before)
    darknet.train(cfg, start, [images(96, 160, 2)], [truths], tmp_path / "one_final.weights")

    after = read_model(tmp_path / "one_final.weights")
    [head] = run(graph, before, images(96, 160, 2))
    [gradient], [rate] = darknet.head_gradients(cfg, [head], truths), darknet.learning_rates(cfg, [1])
    assert (after.seen, rate) == (2, pytest.approx(0.0025))
    np.testing.assert_allclose(
        after.weights["1.bias"], before["1.bias"] - rate * gradient.sum((0, 2, 3)) / 2, atol=1e-5
    )
