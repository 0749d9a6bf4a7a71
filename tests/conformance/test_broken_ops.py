"""Faults that real ports have in the three functions. The suite must catch each, and name the rule."""

import numpy as np
import pytest

from tests.conformance.faults import assert_caught, failure
from yolosdk.backend import Truths
from yolosdk.backend.numpy_ops import NumpyOps
from yolosdk.backend.numpy_plugin import NumpyBackend
from yolosdk.spec import DetectionSpec


def overriding(**methods):
    return type("Port", (NumpyBackend,), methods)


def with_primitives(**primitives):
    def start(self, config):
        NumpyBackend.__init__(self, config)
        self.ops = type("PortOps", (NumpyOps,), {name: staticmethod(each) for name, each in primitives.items()})()

    return overriding(__init__=start)


def misreading(path, value):
    """Make a backend whose kernels behave as if a field of every head had this value."""

    def misread(spec):
        fields = spec.model_dump()
        for place in fields["heads"]:
            *parents, last = path.split(".")
            for parent in parents:
                place = place[parent]
            place[last] = value
        return DetectionSpec.model_validate(fields)

    return rewriting(misread)


def rewriting(change):
    def wrapped(name):
        return lambda self, spec, *rest, **options: getattr(NumpyBackend, name)(self, change(spec), *rest, **options)

    return overriding(**{name: wrapped(name) for name in ("build_targets", "region_loss", "decode")})


def with_truths(change):
    """Make a backend that changes boxes, classes, valid and weights on their way into its kernels."""

    def placed(self, *arguments):
        truths = NumpyBackend._placed(self, *arguments)
        return type(truths)(*change(*map(np.array, truths)))

    return overriding(_placed=placed)


def with_gradient(change):
    def custom_gradient(inputs, value, saved, backward):
        return NumpyOps().custom_gradient(inputs, value, saved, lambda kept, up: change(backward, kept, up, inputs))

    return with_primitives(custom_gradient=custom_gradient)


def with_loss(change):
    return overriding(region_loss=lambda *args, **options: change(NumpyBackend.region_loss(*args, **options)))


def space_to_depth(self, x, stride=2, *, mode="darknet", **options):
    return NumpyBackend.reorg(self, x, stride, mode="offset_major" if mode == "darknet" else mode, **options)


def reorg_through_float32(self, x, *args, **options):
    return NumpyBackend.reorg(self, x.astype(np.float32), *args, **options).astype(x.dtype)


def last_write_wins(x, indices, values):
    np.put_along_axis(x, indices, values, axis=1)
    return x


def repeats_lost(x, indices, values):
    x[np.arange(len(x))[:, None], indices] += values
    return x


def activating_in_place(self, spec, heads, **options):
    decoded = NumpyBackend.decode(self, spec, heads, **options)
    heads[0][:, 4] = 1 / (1 + np.exp(-heads[0][:, 4]))
    return decoded


def one_gradient_buffer():
    buffers = {}

    def reuse(backward, saved, upstream, inputs):
        gradients = backward(saved, upstream)
        for gradient in gradients:
            buffers.setdefault(gradient.shape, gradient.copy())[...] = gradient
        return [buffers[gradient.shape] for gradient in gradients]

    return with_gradient(reuse)


def unordered_sums():
    draw = np.random.default_rng(0)
    return with_primitives(sum=lambda x, axis: np.take(x, draw.permutation(x.shape[axis]), axis).sum(axis))


def compiler_that_bakes_in_its_first_input():
    def compile(self, function):
        results = []
        return lambda *tensors: (results or results.append(function(*tensors)) or results)[0]

    return overriding(can_compile=lambda self, like: True, compile=compile)


def prior_for_ever(self, *arguments, seen=None, **options):
    return NumpyBackend.region_loss(self, *arguments, seen=seen and 1, **options)


def unchecked_truths(self, *arguments, **options):
    return Truths(*NumpyBackend.truths(self, *arguments, **options))


FAULTS = {
    "space-to-depth for Darknet's reorg": (overriding(reorg=space_to_depth), "reorg/darknet", "not space-to-depth"),
    "reorg casts to float32": (overriding(reorg=reorg_through_float32), "reorg/int32", "keeps the dtype"),
    "swapped rows and columns": (
        with_truths(lambda boxes, *rest: (boxes[..., [1, 0, 3, 2]], *rest)),
        "targets/one-box",
        "the row from y, the column from x",
    ),
    "the first truth wins a collision": (
        with_truths(lambda *fields: [field[:, ::-1] for field in fields]),
        "targets/shared-slot",
        "the later one sets the box",
    ),
    "padding taken for a box": (
        with_truths(lambda boxes, classes, valid, weights: (boxes, classes, np.ones_like(valid), weights)),
        "tensors/padding-on-device",
        "padding is never taken for a box",
    ),
    "a negative coordinate taken for padding": (
        with_truths(lambda boxes, classes, valid, weights: (boxes, classes, valid & (boxes >= 0).all(-1), weights)),
        "pitfalls/b2-past-the-edge",
        "a negative coordinate is not padding",
    ),
    "a cap of 90 boxes": (
        with_truths(lambda *fields: [field[:, :90] for field in fields]),
        "pitfalls/b7-crowd",
        "all 300 boxes",
    ),
    "class -1 is the last class": (
        with_truths(lambda boxes, classes, *rest: (boxes, np.where(classes == -1, np.float32(2), classes), *rest)),
        "tensors/invalid-rows",
        "masked out and counted",
    ),
    "mixup weights dropped": (
        with_truths(lambda *fields: (*fields[:3], np.ones_like(fields[3]))),
        "loss/mixup",
        "mixup weight",
    ),
    "no check of classes": (overriding(truths=unchecked_truths), "pitfalls/b5-class-out-of-range", "valid range"),
    "a lost ignore mask": (misreading("assignment.ignore_iou", None), "loss/ignore-mask", "not trained as background"),
    "classes never united": (
        misreading("assignment.class_collision", "last"),
        "pitfalls/b8-classes-united",
        "both classes",
    ),
    "scale_x_y disregarded": (misreading("coding.scale_x_y", 1), "decode/scale-x-y", "(s - 1) / 2"),
    "no extra anchors": (misreading("assignment.extra_anchor_iou", None), "targets/extra-anchors", "extra_anchor_iou"),
    "autodiff for Darknet's overlap rule": (
        misreading("loss.box.overlap_gradient", "exact"),
        "golden/alexeyab-v4-ciou",
        "the one that Darknet computes",
    ),
    "the first head's rules for all": (
        rewriting(lambda spec: spec.with_heads(assignment=spec.heads[0].assignment)),
        "loss/per-head",
        "its own rules",
    ),
    "Darknet's row order for GluonCV's": (
        rewriting(lambda spec: spec.replace(layout=spec.layout.replace(slot_order="anchor_row_column"))),
        "targets/gluoncv-layout",
        "the anchor fastest",
    ),
    "an early prior that never ends": (
        overriding(region_loss=prior_for_ever),
        "loss/early-prior-ends",
        "no early prior",
    ),
    "a wrong gradient under a right value": (
        with_gradient(lambda backward, saved, up, inputs: [-each for each in backward(saved, up)]),
        "loss/best-anchor",
        "the gradient is the derivative of the loss",
    ),
    "one upstream weight for all images": (
        with_gradient(lambda backward, saved, up, inputs: backward(saved, np.full_like(up, up[0]))),
        "loss/best-anchor",
        "the gradient is the derivative of the loss",
    ),
    "a float32 gradient for float16 heads": (
        with_gradient(lambda backward, saved, up, inputs: [each.astype(np.float32) for each in backward(saved, up)]),
        "tensors/float16",
        "keep the input's dtype",
    ),
    "a sum over the batch for the mean": (
        with_loss(lambda loss: loss._replace(total=loss.per_image.sum())),
        "loss/best-anchor",
        "total is the mean",
    ),
    "the last of equal maxima": (
        with_primitives(argmax=lambda x, axis: x.shape[axis] - 1 - np.flip(x, axis).argmax(axis)),
        "primitives/argmax",
        "the first of equal maxima",
    ),
    "rounding for floor": (with_primitives(floor=np.rint), "primitives/floor", "rounds down"),
    "masking by multiplication": (
        with_primitives(where=lambda mask, x, y: np.float32(mask * x + ~mask * y)),
        "primitives/where",
        "a NaN or an infinity on the other side",
    ),
    "a softplus that overflows": (
        with_primitives(softplus=lambda x: np.log1p(np.exp(x))),
        "primitives/softplus",
        "finite for every finite x",
    ),
    "scatter by assignment": (with_primitives(scatter_max=last_write_wins), "primitives/scatter_max", "the largest"),
    "repeated indices lost": (with_primitives(scatter_add=repeats_lost), "primitives/scatter_add", "add up"),
    "activation in place": (overriding(decode=activating_in_place), "tensors/inputs-unchanged", "writes to its inputs"),
    "one buffer for every gradient": (one_gradient_buffer(), "tensors/runs-repeat", "leaves earlier results alone"),
    "sums in any order": (unordered_sums(), "tensors/runs-repeat", "the same bits"),
    "a trace that bakes in its input": (
        compiler_that_bakes_in_its_first_input(),
        "compiled/loss/yolov4",
        "YOLOv4's rules",
    ),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("fault", FAULTS)
def test_the_fault_is_caught_and_its_rule_named(fault):
    assert_caught(*FAULTS[fault])


@pytest.mark.parametrize(("case", "capability"), [("layers/convolution", "network"), ("step/sgd", "train")])
def test_what_is_declared_and_not_done_fails(case, capability):
    result = failure(NumpyBackend, case, ("ops", "network", "train"))
    assert f"since the backend declares {capability!r}" in result.message
