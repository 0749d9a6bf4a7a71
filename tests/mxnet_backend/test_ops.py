"""Reorg, targets and loss on `mx.nd`, against the NumPy backend."""

import gc
import pickle
import subprocess
import sys

import numpy as np
import pytest

import yolosdk
from benchmarks.loss_work import random_boxes
from tests.support import ROOT
from yolosdk.errors import BackendError, TruthError
from yolosdk.ops import Boxes, best_overlap
from yolosdk.spec import DetectionSpec
from yolosdk_mxnet import tie
from yolosdk_mxnet.framework import NDArray, autograd, mx, nd

pytestmark = pytest.mark.mxnet
SIZE = (96, 128)
NUMPY, MXNET = yolosdk.get_backend("numpy"), yolosdk.get_backend("mxnet", device="cpu")


class Case:
    def __init__(self, preset="yolov3", classes=80, size=SIZE):
        random, self.spec = np.random.default_rng(0), DetectionSpec.preset(preset, num_classes=classes)
        self.boxes, self.classes = random_boxes(random, (3, 21), size), random.integers(classes, size=(3, 21))
        self.valid = np.arange(21) < np.array([[21], [0], [5]])
        self.heads = [random.standard_normal((3, *shape), np.float32) for shape in self.spec.head_shapes(size)]

    def truths(self, backend=MXNET, context=None):
        arrays = [self.boxes, self.classes, self.valid]
        boxes, classes, valid = arrays if context is None else [nd.array(each, context) for each in arrays]
        return backend.truths(boxes, classes, valid=valid)

    def leaves(self, context=None, dtype=np.float32, request="write"):
        heads = [nd.array(head, context, dtype) for head in self.heads]
        for head in heads:
            head.attach_grad(request)
        return heads

    def backward(self, heads, truths=None):
        with autograd.record():
            loss = MXNET.region_loss(self.spec, heads, truths or self.truths(), seen=1)
        loss.total.backward()
        return loss

    def expected(self):
        per_image = NUMPY.region_loss(self.spec, self.heads, self.truths(NUMPY), seen=1).per_image
        return per_image, per_image.backward(np.full(3, 1 / 3))


def assert_close(found, expected, tolerance=1e-5):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one.asnumpy(), other, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("preset", ["yolov2", "yolov3", "yolov4", "yolo3_darknet53"])
def test_everything_stays_on_its_context_and_nothing_is_copied_to_the_host(preset, monkeypatch):
    case, context = Case(preset), mx.cpu(1)
    heads, image = case.leaves(context), nd.ones((1, 8, 4, 4), context)
    boxes, classes, valid = [nd.array(each, context) for each in (case.boxes, case.classes, case.valid)]
    with monkeypatch.context() as patch:
        # Every way out of an NDArray goes through one of these C calls.
        for name in ("SyncCopyToCPU", "GetData", "ToDLPack", "SaveRawBytes", "WaitToRead"):
            patch.setattr(mx.base._LIB, f"MXNDArray{name}", lambda *_, name=name: pytest.fail(f"{name} was called"))
        with pytest.raises(pytest.fail.Exception):
            image.asnumpy()
        moves, move = [], NDArray.as_in_context
        patch.setattr(NDArray, "as_in_context", lambda x, to: moves.append(to) or move(x, to))
        truths = MXNET.truths(boxes, classes, valid=valid)
        targets = MXNET.build_targets(case.spec, truths, input_size=SIZE, heads=heads)
        dense, loss, moved = targets.dense(), case.backward(heads, truths), MXNET.reorg(image)
        nd.waitall()
    assert {tensor.context for tensor in (*dense, *loss, moved)} == set(moves) == {context}
    per_image, gradients = case.expected()
    assert_close([loss.per_image, *[head.grad for head in heads]], [per_image, *gradients])
    assert_close(dense, NUMPY.build_targets(case.spec, case.truths(NUMPY), input_size=SIZE, heads=case.heads).dense())


def test_float16_heads_give_a_float32_loss_and_float16_gradients():
    case = Case()
    case.heads = [np.float32(np.float16(head)) for head in case.heads]
    heads = case.leaves(dtype=np.float16)
    loss, (per_image, gradients) = case.backward(heads), case.expected()
    assert (loss.total.dtype, heads[0].grad.dtype) == (np.float32, np.float16)
    assert_close([loss.per_image], [per_image])
    assert_close([head.grad for head in heads], gradients, 1e-3)


def test_gradients_add_up_where_that_is_requested():
    case = Case()
    heads = case.leaves(request="add")
    case.backward(heads), case.backward(heads)
    assert_close([head.grad for head in heads], [2 * gradient for gradient in case.expected()[1]])


def test_a_constant_head_does_not_cost_the_others_their_gradient():
    case = Case()
    heads = case.leaves()
    case.backward([heads[0].detach(), *heads[1:]])
    assert_close([head.grad for head in heads[1:]], case.expected()[1][1:])


def test_a_head_may_feed_another_loss_too():
    case = Case()
    heads = case.leaves()
    with autograd.record():
        total = MXNET.region_loss(case.spec, heads, case.truths()).total * 2 + heads[0].sum()
    total.backward()
    assert_close([heads[0].grad], [2 * case.expected()[1][0] + 1])


def test_what_the_backward_pass_needs_is_freed_with_the_graph():
    case = Case(classes=1)
    gc.collect(), nd.waitall()
    heads, before = case.leaves(), len(tie._rules)
    for _ in range(3):
        case.backward(heads)
        with autograd.record():
            MXNET.region_loss(case.spec, heads, case.truths())
    gc.collect(), nd.waitall()
    assert len(tie._rules) <= before + 1


def test_targets_from_host_arrays_equal_those_from_tensors_and_can_be_pickled():
    case = Case("yolov4", size=(160, 160))
    from_host, from_tensors = [
        pickle.loads(pickle.dumps(MXNET.build_targets(case.spec, case.truths(context=context), input_size=160)))
        for context in (None, mx.cpu())
    ]
    assert_close(from_host.dense(), [array.asnumpy() for array in from_tensors.dense()], 1e-6)
    assert_close([case.backward(case.leaves(), from_host).per_image], case.expected()[:1])


def test_b5_a_bad_class_is_refused_on_the_way_through_the_host():
    with pytest.raises(TruthError, match=r"0\.\.79"):
        MXNET.build_targets(Case().spec, MXNET.truths([[[4, 4, 20, 20]]], [[80]]), input_size=SIZE)


@pytest.mark.parametrize("context", [mx.cpu(), mx.cpu(1)], ids=str)
def test_b6_a_list_of_tensors_may_hold_an_image_without_boxes(context):
    case = Case(classes=2)
    boxes, classes = [
        [nd.array(image[valid], context) for image, valid in zip(field, case.valid, strict=True)]
        for field in (case.boxes, case.classes)
    ]
    assert_close([case.backward(case.leaves(), MXNET.truths(boxes, classes)).per_image], case.expected()[:1])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("length", [50, 100_000])
def test_scattering_settles_repeats(length, dtype):
    random = np.random.default_rng(0)
    x, values = [random.integers(-9, 9, (3, n)).astype(dtype) for n in (length, 3000)]
    indices = random.integers(length - 50, length, (3, 3000), np.int32)
    for name in ("scatter_add", "scatter_max")[: 2 if dtype == np.float32 else 1]:
        found = getattr(MXNET.ops, name)(*map(MXNET.ops.asarray, (x, indices, values)))
        np.testing.assert_array_equal(found.asnumpy(), getattr(NUMPY.ops, name)(x.copy(), indices, values))


def test_the_overlap_kernel_agrees_with_the_primitives(monkeypatch):
    random = np.random.default_rng(0)
    boxes, truths = [random_boxes(random, (2, n), SIZE).transpose(0, 2, 1) for n in (3000, 7)]
    truths[0, 2:, 3] = truths[0, :2, 3]
    sized = [Boxes((each[:, :2] + each[:, 2:]) / 2, each[:, 2:] - each[:, :2]) for each in (boxes, truths)]
    monkeypatch.setattr(MXNET.ops, "chunk_size", lambda _: 9000)
    found = MXNET.ops.highest_iou(nd.array(boxes), nd.array(truths))
    assert_close([found], [best_overlap(NUMPY.ops, *sized, np.ones((2, 7), bool)).iou])


def test_symbols_mx_np_and_unknown_devices_are_refused_by_name():
    with pytest.raises(BackendError, match="outside a hybridized block"):
        MXNET.reorg(mx.sym.var("x"))
    with pytest.raises(BackendError, match="as_nd_ndarray"):
        MXNET.reorg(nd.ones((1, 4, 2, 2)).as_np_ndarray())
    with pytest.raises(BackendError, match="no device 'cuda:9'"):
        yolosdk.get_backend("mxnet", device="cuda:9")
    with pytest.raises(BackendError, match="twice"):
        yolosdk.get_backend("mxnet", device="cpu,cpu")


def test_the_gluon_example_learns_and_numpy_is_left_as_it_was():
    code = "import runpy, numpy; runpy.run_path('examples/mxnet_loss.py', run_name='__main__')\n"
    code += "assert 'bool' not in vars(numpy)"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    first, *_, last = [float(line.split()[-1]) for line in done.stdout.splitlines()]
    assert last < first / 5
