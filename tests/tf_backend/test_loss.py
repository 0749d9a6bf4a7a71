import math
import pickle
import re

import numpy as np
import pytest

import yolosdk
from tests.tf_backend.cases import SIZE, SPEC, boxes_for
from yolosdk.errors import BackendError, SpecError, TruthError
from yolosdk.spec import DetectionSpec
from yolosdk_tf.backend import EAGER_CALLS
from yolosdk_tf.framework import keras, tf
from yolosdk_tf.losses import head_losses

COUNTS = [3, 0, 11]
BOXES, CLASSES = boxes_for(COUNTS)
HEADS = [np.random.default_rng(0).normal(size=(3, *shape)).astype("f") for shape in SPEC.head_shapes(SIZE)]
NUMPY = yolosdk.get_backend("numpy")
EXPECTED = NUMPY.region_loss(SPEC, HEADS, NUMPY.truths(BOXES, CLASSES))
GRADIENTS = EXPECTED.per_image.backward(np.full(3, 1 / 3))


def ragged(arrays):
    return tf.RaggedTensor.from_row_lengths(np.concatenate(arrays), [len(each) for each in arrays])


def loss_and_gradients(backend, heads, truths, spec=SPEC, **options):
    with tf.GradientTape() as tape:
        tape.watch(heads)
        loss = backend.region_loss(spec, heads, truths, **options)
    return loss.total, tape.gradient(loss.total, heads)


def assert_expected(result, tolerance=1e-5):
    np.testing.assert_allclose(result[0], EXPECTED.total, rtol=tolerance)
    for found, expected in zip(result[1], GRADIENTS, strict=True):
        np.testing.assert_allclose(tf.cast(found, tf.float32), expected, atol=tolerance)


def tensors(dtype=tf.float32):
    return [tf.cast(head, dtype) for head in HEADS]


@pytest.mark.parametrize(("backend", "jit"), [("compiled", False), ("compiled", True), ("eager", False)])
def test_inside_a_function_with_no_length_known(request, backend, jit):
    backend = request.getfixturevalue(backend)
    signature = [[tf.TensorSpec([None] * 4)] * 2, tf.TensorSpec([None, None, 4]), tf.TensorSpec([None, None])]

    @tf.function(jit_compile=jit, input_signature=[*signature, tf.TensorSpec([None, None], tf.bool)])
    def function(heads, boxes, classes, valid):
        return loss_and_gradients(backend, heads, backend.truths(boxes, classes, valid=valid), input_size=SIZE)

    padded = ragged(BOXES).to_tensor(), tf.cast(ragged(CLASSES).to_tensor(), tf.float32), tf.sequence_mask(COUNTS)
    assert_expected(function(tensors(), *padded))


def test_unknown_grids_need_an_input_size(eager):
    function = tf.function(lambda heads: eager.region_loss(SPEC, heads, eager.truths(BOXES, CLASSES)), autograph=False)
    with pytest.raises(SpecError, match="pass input_size"):
        function.get_concrete_function([tf.TensorSpec([None] * 4)] * 2)


def test_a_tape_outside_a_function_reaches_variables(compiled):
    heads, seen = [tf.Variable(head) for head in HEADS], tf.Variable(5)
    function = tf.function(lambda: compiled.region_loss(SPEC, heads, compiled.truths(BOXES, CLASSES), seen=seen).total)
    with tf.GradientTape() as tape:
        total = function()
    assert_expected((total, tape.gradient(total, heads)))


def test_a_function_can_return_the_whole_loss(eager):
    loss = tf.function(lambda heads: eager.region_loss(SPEC, heads, eager.truths(BOXES, CLASSES)))(tensors())
    np.testing.assert_allclose([loss.total, loss.box], [EXPECTED.total, EXPECTED.box], rtol=1e-5)


def test_lists_of_tensors_of_unknown_length(compiled):
    @tf.function(input_signature=[[tf.TensorSpec([None, 4])] * 3, [tf.TensorSpec([None], tf.int64)] * 3])
    def function(boxes, classes):
        return compiled.truths(boxes, classes)

    assert_expected(loss_and_gradients(compiled, tensors(), function(BOXES, CLASSES)))


@pytest.mark.parametrize("layout", ["ragged", "padded"])
def test_targets_in_a_data_map(compiled, layout):
    def targets(boxes, classes):
        truths = compiled.truths(boxes, classes)
        return truths, compiled.build_targets(SPEC, truths, input_size=SIZE).dense()

    boxes, classes = [*BOXES, BOXES[1]], [*CLASSES, CLASSES[1]]
    images = tf.data.Dataset.from_tensor_slices((ragged(boxes), ragged(classes))).map(lambda *image: image)
    batches = images.ragged_batch(3) if layout == "ragged" else images.padded_batch(3)
    (truths, dense), (no_truths, empty) = batches.map(targets)

    assert (truths.boxes.shape, no_truths.boxes.shape) == ((3, 16, 4), (1, 8, 4))
    expected = NUMPY.build_targets(SPEC, NUMPY.truths(BOXES, CLASSES), input_size=SIZE).dense()
    for found, array in zip(dense, expected, strict=True):
        np.testing.assert_allclose(found, array, atol=1e-5)
    assert not empty.objectness.numpy().any()
    assert_expected(loss_and_gradients(compiled, tensors(), truths))


@pytest.mark.parametrize(("backend", "dtype"), [("eager", tf.float16), ("compiled", tf.bfloat16)])
def test_n2_half_precision_heads_give_a_float32_loss(request, backend, dtype):
    backend = request.getfixturevalue(backend)
    total, gradients = loss_and_gradients(backend, tensors(dtype), backend.truths(BOXES, CLASSES))
    assert (total.dtype, gradients[0].dtype) == (tf.float32, dtype)
    assert_expected((total, gradients), 0.01)


@pytest.mark.parametrize("backend", ["eager", "compiled"])
def test_results_stay_on_the_device_of_the_inputs(request, backend):
    backend, other = request.getfixturevalue(backend), yolosdk.get_backend("tf", device="cpu:1")
    heads, truths = [other.ops.asarray(head) for head in HEADS], other.truths(BOXES, CLASSES)
    total, gradients = loss_and_gradients(backend, heads, backend.truths(BOXES, CLASSES))
    dense = backend.build_targets(SPEC, truths, input_size=SIZE).dense()
    loss = backend.region_loss(SPEC, heads, truths)
    results = [total, loss.box, loss.invalid, *gradients, *dense, backend.reorg(heads[0]), *backend.decode(SPEC, heads)]
    assert {backend.device_of(result) for result in results} == {"cpu:1"}
    assert_expected((total, gradients))


@pytest.mark.parametrize("channels_last", [False, True])
def test_one_xla_program_that_writes_the_gradient_once(compiled, channels_last):
    """A traced tensor has no values to copy, and XLA refuses any op that calls back to the host."""
    spec = DetectionSpec.preset("yolov3-tiny")
    shapes = [
        (4, *grid, depth) if channels_last else (4, depth, *grid) for depth, *grid in spec.head_shapes((416, 416))
    ]

    @tf.function(jit_compile=True)
    def function(heads, features, boxes, classes):
        targets = compiled.build_targets(spec, compiled.truths(boxes, classes), input_size=416)
        return compiled.reorg(features), loss_and_gradients(compiled, heads, targets, spec, channels_last=channels_last)

    arguments = [tf.zeros(shape) for shape in shapes], tf.zeros((4, 8, 4, 4)), tf.zeros((4, 64, 4)), tf.zeros((4, 64))
    program = function.experimental_get_compiler_ir(*arguments)(stage="optimized_hlo")
    assert not re.search(r" (outfeed|infeed|send|recv|custom-call)\(", program)
    steps = re.findall(r"%(\S+) = f32\[([\d,]+)\]\S* (?!parameter|bitcast)", program.split("\nENTRY")[1])
    sizes = [(name, math.prod(map(int, lengths.split(",")))) for name, lengths in steps]
    # Only the fill of the larger head and scatters into it are this large: no copy, and no table of slots by truths.
    large = [name for name, size in sizes if size >= 4 * 64 * 2535]
    assert len([name for name in large if "scatter" not in name]) == 1, large


def test_auto_compiles_shapes_that_keep_coming(monkeypatch):
    backend, traced, function = yolosdk.get_backend("tf"), [], tf.function
    monkeypatch.setattr(tf, "function", lambda *args, **options: traced.append(options) or function(*args, **options))
    truths = backend.truths(BOXES, CLASSES)
    for call in range(EAGER_CALLS + 2):
        assert_expected(loss_and_gradients(backend, tensors(), truths))
        assert [each["jit_compile"] for each in traced] == ([] if call < EAGER_CALLS else [True, True])


@pytest.mark.parametrize(("count", "length"), [(0, 8), (9, 16), (128, 128), (129, 160), (300, 320), (512, 512)])
def test_a_graph_pads_to_the_same_bucket_as_the_host(eager, count, length):
    signature = [tf.TensorSpec([1, None, 4]), tf.TensorSpec([1, None])]
    function = tf.function(eager.truths).get_concrete_function(*signature)
    assert function(tf.zeros((1, count, 4)), tf.zeros((1, count))).valid.shape[1] == eager.bucket(count) == length


def test_a_short_run_is_not_compiled(compiled):
    auto = yolosdk.get_backend("tf")
    assert [auto.for_calls(calls, 1000).config.compile for calls in (5, 5000)] == [False, True]
    assert compiled.for_calls(5, 1000) is compiled


def test_targets_can_be_pickled(eager):
    targets = eager.build_targets(SPEC, eager.truths(BOXES, CLASSES), input_size=SIZE)
    assert_expected(loss_and_gradients(eager, tensors(), pickle.loads(pickle.dumps(targets))))


@pytest.mark.parametrize("layout", ["padded", "ragged"])
def test_keras_losses_add_up_to_the_total(layout):
    rows = ragged([np.column_stack(image).astype("f") for image in zip(BOXES, CLASSES, strict=True)])
    rows = rows.to_tensor(-1) if layout == "padded" else rows
    losses = [keras.losses.deserialize(keras.losses.serialize(loss)) for loss in head_losses(SPEC)]
    total = sum(loss(rows, head.transpose(0, 2, 3, 1)) for loss, head in zip(losses, HEADS, strict=True))
    np.testing.assert_allclose(total, EXPECTED.total, rtol=1e-5)
    with pytest.raises(TruthError, match=r"\[B, M, 5\]"):
        losses[0](np.zeros((3, 2, 4)), HEADS[0])


@pytest.mark.parametrize(
    ("device", "message"), [("cpu:99", "first op"), ("cuda:99", "no device"), ("cpu,cpu:0", "twice")]
)
def test_a_bad_device_is_named(eager, device, message):
    eager.ops.asarray(np.zeros(1))
    with pytest.raises(BackendError, match=message):
        yolosdk.get_backend("tf", device=device)
