"""Our generators, loss and imported networks, against GluonCV as it runs."""

import pickle
from importlib import import_module
from random import seed

import numpy as np
import pytest

import yolosdk
from yolosdk import gluoncv as ours
from yolosdk.errors import YoloSdkWarning
from yolosdk.formats import read_model
from yolosdk.spec import ClassLoss, DetectionSpec

pytestmark = [pytest.mark.mxnet, pytest.mark.filterwarnings("ignore::DeprecationWarning")]


@pytest.fixture
def theirs(gluoncv):
    return gluoncv.model_zoo.yolo.yolo_target


@pytest.fixture
def mx(gluoncv):
    return import_module("mxnet")


def spec_for(classes, size):
    """Give GluonCV's rules, with its anchors shrunk along with the input, so that all three heads get truths."""
    anchors = np.array(DetectionSpec.preset("yolo3_darknet53").heads[0].anchors.sizes_px) * size[::-1] / 416
    return DetectionSpec.preset("yolo3_darknet53", num_classes=classes, anchors=anchors.round(2).tolist())


def random_batch(random, spec, size, *, mixup, most=4):
    """Give up to `most` boxes an image, padded. In about half of the batches the last lies on the first."""
    from benchmarks.gluoncv_targets import Batch
    from benchmarks.loss_work import random_boxes

    shape = (random.integers(1, 4), most)
    boxes, classes = random_boxes(random, shape, size), random.integers(spec.num_classes, size=shape)
    counts = random.integers(most + 1, size=shape[0])
    if random.random() < 0.5:
        counts[0], boxes[0, -1] = most, boxes[0, 0] + random.uniform(0, 0.2, 4)
    padding = np.arange(most) >= counts[:, None]
    boxes[padding], classes[padding] = -1, -1
    return Batch(spec, size, boxes, classes, random.uniform(0.05, 1, shape) if mixup else None)


def assert_close(found, expected, tolerance=1e-5):
    for one, other in zip(found, expected, strict=True):
        assert (one.shape, one.dtype, one.context) == (other.shape, other.dtype, other.context)
        np.testing.assert_allclose(one.asnumpy(), other.asnumpy(), rtol=tolerance, atol=tolerance)


def test_the_five_targets_of_1000_random_batches(theirs):
    sizes, classes = [(64, 64), (64, 96), (160, 96), (96, 128), (32, 224)], 3
    specs, random, positives = [spec_for(classes, size) for size in sizes], np.random.default_rng(0), 0
    generators = [module.YOLOV3PrefetchTargetGenerator(classes) for module in (ours, theirs)]
    for number in range(1000):
        batch = random_batch(random, specs[number % 5], sizes[number % 5], mixup=number % 2, most=3)
        found, expected = [generator(*batch.arguments) for generator in generators]
        assert_close(found, expected)
        positives += (found[0].asnumpy() > 0).sum()
    assert positives > 3000


@pytest.mark.parametrize("mixup", [False, True])
def test_the_preset_gives_the_same_targets_from_tensors(theirs, mixup):
    """Truths that are tensors already stay on `mx.nd` throughout."""
    backend, random, size = yolosdk.get_backend("mxnet"), np.random.default_rng(1), (352, 608)
    spec = DetectionSpec.preset("yolo3_darknet53", num_classes=4)
    for _ in range(5):
        batch = random_batch(random, spec, size, mixup=mixup, most=12)
        boxes, classes, weights = batch.arguments[4:]
        found = backend.build_targets(spec, backend.truths(boxes, classes, weights=weights), input_size=size).dense()
        assert_close(found, theirs.YOLOV3PrefetchTargetGenerator(4)(*batch.arguments))


def test_a_tiny_box_and_boxes_over_the_right_and_bottom_edges_are_trained_as_they_are(theirs):
    from benchmarks.gluoncv_targets import Batch

    boxes = np.array([[[380, 100, 430, 141], [101, 350, 160, 440], [50.2, 50.1, 50.6, 50.8]]])
    batch = Batch(DetectionSpec.preset("yolo3_darknet53"), (416, 416), boxes, np.array([[0, 1, 1]]))
    assert_close(*[module.YOLOV3PrefetchTargetGenerator(2)(*batch.arguments) for module in (ours, theirs)])


def test_b2_gluoncv_loses_the_boxes_after_a_negative_coordinate_and_we_do_not(theirs):
    from benchmarks.gluoncv_targets import Batch

    def targets(module, left):
        boxes = np.array([[[left, 4, 20, 20], [300, 100, 332, 140]]])
        batch = Batch(DetectionSpec.preset("yolo3_darknet53"), (416, 416), boxes, np.array([[0, 1]]))
        return module.YOLOV3PrefetchTargetGenerator(2)(*batch.arguments)

    assert targets(theirs, -1)[0].sum() == 0
    with pytest.warns(YoloSdkWarning, match="1 of the boxes"):
        assert_close(targets(ours, -1), targets(theirs, 0))


@pytest.mark.parametrize(("classes", "limit"), [(3, 0.4), (60, 0.7)])
@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("mixup", [False, True])
def test_merged_targets_the_four_losses_and_their_gradients(gluoncv, theirs, mx, mixup, smooth, classes, limit):
    backend, random, size, ignored = yolosdk.get_backend("mxnet"), np.random.default_rng(classes), (96, 128), 0
    spec = spec_for(classes, size)
    smoothed = ClassLoss(smoothing=min(1 / classes, 1 / 40) * smooth)
    rules = spec.heads[0]
    assert rules.assignment.ignore_iou == 0.7
    spec = spec.with_heads(
        loss=rules.loss.replace(classes=smoothed), assignment=rules.assignment.replace(ignore_iou=limit)
    )
    mergers = [module.YOLOV3TargetMerger(classes, limit) for module in (ours, theirs)]
    for merger in mergers:
        merger._label_smooth = smooth
    for _ in range(3):
        batch = random_batch(random, spec, size, mixup=mixup, most=16)
        heads, prefetched = batch.heads(random), theirs.YOLOV3PrefetchTargetGenerator(classes)(*batch.arguments)
        with mx.autograd.record():
            boxes, *raw = batch.predictions(heads)
            found, merged = [merger(boxes, batch.gt_boxes, *prefetched) for merger in mergers]
            objectness, centre, scale, class_loss = losses = gluoncv.loss.YOLOV3Loss()(*raw, *merged)
            per_image = mx.nd.add_n(*losses)
        per_image.backward()
        gradients = [head.grad.copy() for head in heads]
        assert_close(found, merged)
        dynamic = [module.YOLOV3DynamicTargetGeneratorSimple(classes, 0.5) for module in (ours, theirs)]
        assert_close(*[generator(boxes, batch.gt_boxes) for generator in dynamic])
        ignored += (merged[0] < 0).sum().asscalar()

        with mx.autograd.record():
            loss = backend.region_loss(spec, heads, batch.truths(backend))
        loss.per_image.backward()
        assert_close([loss.per_image, *[head.grad for head in heads]], [per_image, *gradients])
        # The centre term is all that remains of the box term where the sizes are right.
        exact = [head.copy() for head in heads]
        for head, rows in zip(exact, _by_head(prefetched[2], heads), strict=True):
            head.reshape((0, 3, -1, *head.shape[2:]))[:, :, 2:4] = rows
        only_centre = backend.region_loss(spec, exact, batch.truths(backend)).box
        found = [loss.objectness, only_centre, loss.box - only_centre, loss.classes]
        assert_close(found, [term.mean() for term in (objectness, centre, scale, class_loss)], 1e-4)
    assert ignored > 0


def _by_head(rows, heads):
    """Turn GluonCV's rows [B, N, F] into [B, A, F, H, W] for each head."""
    start = 0
    for head in heads:
        batch, _, height, width = head.shape
        own, start = rows[:, start : start + 3 * height * width], start + 3 * height * width
        yield own.reshape((batch, height, width, 3, -1)).transpose((0, 3, 4, 1, 2))


@pytest.fixture(scope="module", params=["darknet53", "mobilenet1.0"])
def network(request, gluoncv):
    """One of GluonCV's detectors, with two classes, anchors of its own and random weights."""
    mx, random = import_module("mxnet"), np.random.default_rng(0)
    net = gluoncv.model_zoo.get_model(f"yolo3_{request.param}_custom", classes=["a", "b"], pretrained_base=False)
    net.initialize(mx.init.Zero())
    net(mx.nd.zeros((1, 3, 32, 32)))
    # Without shortcuts, the image's signal needs larger weights to reach the heads.
    gain = 2.7 if request.param == "darknet53" else 4.5
    for name, parameter in net.collect_params().items():
        shape = parameter.shape
        if "anchor" in name:
            parameter.set_data(parameter.data() * 0.75)
        elif "offset" not in name:
            spread = gain * np.prod(shape[1:]) ** -0.5 if name.endswith("weight") else 0.4
            values = (random.random(shape, np.float32) - 0.5) * np.float32(spread)
            parameter.set_data(mx.nd.array(values + name.endswith(("gamma", "var"))))
    return net


def test_imported_networks_give_the_same_heads(gluoncv, mx, network, tmp_path):
    network.save_parameters(str(tmp_path / "saved.params"))
    stored = read_model(tmp_path / "saved.params").complete()
    spec, pixels = stored.spec, np.random.default_rng(0).integers(256, size=(2, 64, 96, 3), dtype=np.uint8)
    factor, offset = spec.preprocessing.affine(3)
    imported = yolosdk.get_backend("mxnet").build_network(spec.graph, stored.weights)
    heads = imported.run(np.float32(pixels * factor + offset))

    normalised = gluoncv.utils.export_helper._DefaultPreprocess()
    normalised.initialize()
    x, raw = normalised(mx.nd.array(pixels)), []
    hooks = [
        output.prediction.register_forward_hook(lambda _, __, head: raw.append(head)) for output in network.yolo_outputs
    ]
    network(x)
    for hook, head, expected, output, own in zip(
        hooks, heads, raw, network.yolo_outputs, spec.detection.heads, strict=True
    ):
        hook.detach()
        assert np.abs(expected.asnumpy()[0] - expected.asnumpy()[1]).max() > 1e-4
        np.testing.assert_allclose(head, expected.asnumpy(), atol=1e-5 * np.abs(head).max())
        np.testing.assert_array_equal(own.anchors.own_px, output.anchors.data().asnumpy()[0, 0])
    assert (spec.detection.num_classes, spec.dialect) == (2, "gluoncv")

    network.collect_params().save(str(tmp_path / "prefixed.params"))
    gluoncv.utils.export_block(str(tmp_path / "exported"), network, data_shape=(32, 32, 3))
    network.hybridize(False)
    for name in ("prefixed", "exported-0000"):
        other = read_model(tmp_path / f"{name}.params")
        assert other.spec == spec
        assert all(np.array_equal(other.weights[name], array) for name, array in stored.weights.items())
    for path in tmp_path.iterdir():
        path.unlink()


@pytest.mark.parametrize("mixup", [False, True])
@pytest.mark.parametrize("network", ["mobilenet1.0"], indirect=True)
def test_the_training_transform_runs_with_our_generator(gluoncv, mx, network, mixup):
    transform = gluoncv.data.transforms.presets.yolo.YOLO3DefaultTrainTransform(128, 96, network, mixup=mixup)
    changed = pickle.loads(pickle.dumps(transform))
    changed._internal_target_generator = ours.YOLOV3PrefetchTargetGenerator(num_class=2)
    image = mx.nd.array(np.random.default_rng(0).integers(256, size=(90, 120, 3)), dtype=np.uint8)
    label = np.array([[10.3, 12, 61, 70.7, 0, 0.4], [50, 21.1, 111.4, 80, 1, 0.6]])

    def sample(transform, number):
        np.random.seed(number), seed(number)
        return transform(image.copy(), label.copy())

    for number in range(6):
        assert_close(sample(changed, number), sample(transform, number))

    dataset = mx.gluon.data.SimpleDataset([(image, label)] * 4).transform(changed)
    batchify = gluoncv.data.batchify
    stacked = batchify.Tuple(*[batchify.Stack()] * 6, batchify.Pad(pad_val=-1))
    for _, objectness, *_, boxes in mx.gluon.data.DataLoader(dataset, 2, batchify_fn=stacked, num_workers=1):
        assert 2 <= (objectness > 0).sum().asscalar() <= (boxes[:, :, 0] >= 0).sum().asscalar()
