"""Each primitive of `ArrayOps`, against literal answers. A fault here explains those in later groups."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from yolosdk.ops import ArrayOps, Tensor
from yolosdk_conformance.case import Case
from yolosdk_conformance.compare import EXACT, Tolerance, compare, require
from yolosdk_conformance.trial import Trial

Make = Callable[..., Tensor]
Probe = tuple[Callable[[ArrayOps, Make], Tensor], Any]
"""A call, given the ops and a maker of float32 tensors; and its answer."""

X = [[1, -2, 3], [-4, 5, 0.5]]
SIX_AXES = np.arange(48).reshape(2, 2, 1, 3, 2, 2)
PLATEAU = np.minimum(np.arange(600), 40).reshape(1, 300, 2)
NAN, INF = math.nan, math.inf
ROUNDED = Tolerance(1e-7, 1e-6)


def _flags(ops: ArrayOps, mask: Tensor) -> Tensor:
    return ops.astype(mask, ops.float32)


def _places(ops: ArrayOps, t: Make, values: Any) -> Tensor:
    return ops.astype(t(values), ops.index)


PROBES: dict[str, tuple[str, list[Probe]]] = {
    "arithmetic": (
        "+ - * / and unary minus broadcast over 5 axes, and take Python numbers on either side",
        [
            (lambda ops, t: 1 - t(X) * 2 / t([[1], [4]]) + -t([1, 0, 0]), [[-2, 5, -5], [2, -1.5, 0.75]]),
            (lambda ops, t: 3 / t([2]) + 2 * t([1]) - 1, [2.5]),
            (lambda ops, t: t(np.ones((2, 1, 2, 1, 2))) + t(np.ones((1, 3, 1, 2, 1))), np.full((2, 3, 2, 2, 2), 2)),
        ],
    ),
    "comparisons": (
        "the six comparisons work value by value, and a NaN is unequal to everything",
        [
            (lambda ops, t: _flags(ops, t([1, 2, 3, NAN]) < 2), [1, 0, 0, 0]),
            (lambda ops, t: _flags(ops, t([1, 2, 3, NAN]) <= t([2])), [1, 1, 0, 0]),
            (lambda ops, t: _flags(ops, t([1, 2, 3, NAN]) > t([2])), [0, 0, 1, 0]),
            (lambda ops, t: _flags(ops, t([1, 2, 3, NAN]) >= 2), [0, 1, 1, 0]),
            (lambda ops, t: _flags(ops, t([1, 2, 3, NAN]) == 2), [0, 1, 0, 0]),
            (lambda ops, t: _flags(ops, t([1, 2, 3, NAN]) != t([2])), [1, 0, 1, 1]),
        ],
    ),
    "indexing": (
        "an integer drops an axis, a slice keeps it, and None adds one",
        [
            (lambda ops, t: t(X)[:, 1], [-2, 5]),
            (lambda ops, t: t(X)[:, None, 1:], [[[-2, 3]], [[5, 0.5]]]),
            (lambda ops, t: t(ops.shape(t(X)[:1, :, None])), [1, 3, 1]),
        ],
    ),
    "astype": (
        "indices hold whole numbers exactly, also past 2^24 where float32 does not",
        [
            (lambda ops, t: _flags(ops, _places(ops, t, [0, 7, 4096])), [0, 7, 4096]),
            (lambda ops, t: _flags(ops, _places(ops, t, [4097]) * 4097 + _places(ops, t, [-4096 * 4098])), [1]),
            (lambda ops, t: ops.astype(t([0.5, 2048], np.float16), ops.float32), [0.5, 2048]),
        ],
    ),
    "full": ("full makes float32", [(lambda ops, t: ops.full((2, 1), -1, t([0], np.float16)), [[-1], [-1]])]),
    "arange": ("arange counts from 0 in float32", [(lambda ops, t: ops.arange(3, t(X)), [0, 1, 2])]),
    "reshape": (
        "reshape keeps the row-major order, also after a transpose",
        [
            (lambda ops, t: ops.reshape(t(X), (3, -1)), [[1, -2], [3, -4], [5, 0.5]]),
            (lambda ops, t: ops.reshape(ops.permute_dims(t(X), (1, 0)), (6,)), [1, -4, -2, 5, 3, 0.5]),
        ],
    ),
    "permute_dims": (
        "axis i of the result is axis axes[i] of the input, for up to 6 axes",
        [(lambda ops, t: ops.permute_dims(t(SIX_AXES), (0, 3, 5, 1, 2, 4)), SIX_AXES.transpose(0, 3, 5, 1, 2, 4))],
    ),
    "concat": (
        "concat joins in order, on the given axis",
        [
            (lambda ops, t: ops.concat([t([[7], [8]]), t(X)], 1), [[7, 1, -2, 3], [8, -4, 5, 0.5]]),
            (lambda ops, t: ops.concat([t(X)], 0), X),
        ],
    ),
    "pad": (
        "pad puts zeros before and after, on one axis",
        [
            (lambda ops, t: ops.pad(t([[1], [2]]), 1, 2, 1), [[0, 0, 1, 0], [0, 0, 2, 0]]),
            (lambda ops, t: ops.pad(t([[[[[3]]]]]), 2, 0, 1), [[[[[3]], [[0]]]]]),
        ],
    ),
    "where": (
        "where selects, with broadcasting: a NaN or an infinity on the other side has no effect",
        [
            (lambda ops, t: ops.where(t([1, 0, 0]) > 0, t([1, NAN, INF]), t([NAN, 2, 3])), [1, 2, 3]),
            (lambda ops, t: ops.where(t([[1], [0]]) > 0, t([4, 5]), 0.0), [[4, 5], [0, 0]]),
            (lambda ops, t: ops.where(t([1, 0]) > 0, 1.0, -1.0), [1, -1]),
        ],
    ),
    "logical_and": (
        "logical_and broadcasts",
        [(lambda ops, t: _flags(ops, ops.logical_and(t([[1], [0]]) > 0, t([1, 0]) > 0)), [[1, 0], [0, 0]])],
    ),
    "minimum": (
        "minimum takes a tensor or a number",
        [
            (lambda ops, t: ops.minimum(t(X), t([[0], [1]])), [[0, -2, 0], [-4, 1, 0.5]]),
            (lambda ops, t: ops.minimum(t([1, 3]), 2), [1, 2]),
        ],
    ),
    "maximum": (
        "maximum takes a tensor or a number",
        [
            (lambda ops, t: ops.maximum(t(X), t([[0], [1]])), [[1, 0, 3], [1, 5, 1]]),
            (lambda ops, t: ops.maximum(t([1, 3]), 2), [2, 3]),
        ],
    ),
    "clip": (
        "clip takes two numbers, or two tensors that broadcast with x",
        [
            (lambda ops, t: ops.clip(t(X), -1, 2), [[1, -1, 2], [-1, 2, 0.5]]),
            (lambda ops, t: ops.clip(t([[0, 5]]), t([[1], [2]]), t([[3], [4]])), [[1, 3], [2, 4]]),
        ],
    ),
    "abs": ("abs drops the sign", [(lambda ops, t: ops.abs(t([-2, 0, 3])), [2, 0, 3])]),
    "floor": ("floor rounds down, also below 0", [(lambda ops, t: ops.floor(t([-0.5, 0.9, 2])), [-1, 0, 2])]),
    "exp": ("exp is e^x", [(lambda ops, t: ops.exp(t([-200, 0, 1, 25])), [0, 1, math.e, math.exp(25)])]),
    "log": ("log is the natural one", [(lambda ops, t: ops.log(t([1, 2, 1e-30])), [0, 0.6931472, -69.077553])]),
    "atan": ("atan is in radians", [(lambda ops, t: ops.atan(t([0, -1, 1e30])), [0, -math.pi / 4, math.pi / 2])]),
    "sigmoid": (
        "sigmoid is 1 / (1 + e^-x), and finite for every finite x",
        [(lambda ops, t: ops.sigmoid(t([-1e4, -2, 0, 1e4])), [0, 0.11920292, 0.5, 1])],
    ),
    "softplus": (
        "softplus is ln(1 + e^x), and finite for every finite x",
        [(lambda ops, t: ops.softplus(t([-1e4, 0, 10, 89, 1e30])), [0, 0.6931472, 10.0000454, 89, 1e30])],
    ),
    "sum": ("sum drops its axis", [(lambda ops, t: ops.sum(t(X), 1), [2, 1.5])]),
    "mean": ("mean drops its axis", [(lambda ops, t: ops.mean(t(X), 0), [-1.5, 1.5, 1.75])]),
    "max": ("max drops its axis", [(lambda ops, t: ops.max(t([[-3, -1], [2, 0]]), 1), [-1, 2])]),
    "argmax": (
        "argmax gives the first of equal maxima",
        [
            (lambda ops, t: _flags(ops, ops.argmax(t([[1, 3, 3], [0, 0, 0]]), 1)), [1, 0]),
            (lambda ops, t: _flags(ops, ops.argmax(t(PLATEAU), 1)), [[20, 20]]),
        ],
    ),
    "take_along_axis": (
        "out[b, n] = x[b, indices[b, n]]",
        [(lambda ops, t: ops.take_along_axis(t(X), _places(ops, t, [[2, 2], [1, 0]])), [[3, 3], [5, -4]])],
    ),
    "scatter_add": (
        "scatter_add adds to what is there, and repeated indices add up",
        [
            (
                lambda ops, t: ops.scatter_add(t(X), _places(ops, t, [[2, 2], [0, 1]]), t([[10, 20], [30, 40]])),
                [[1, -2, 33], [26, 45, 0.5]],
            )
        ],
    ),
    "scatter_max": (
        "scatter_max keeps the largest of what is there and of all that is written",
        [
            (
                lambda ops, t: ops.scatter_max(t(X), _places(ops, t, [[0, 0], [1, 0]]), t([[9, 4], [2, -3]])),
                [[9, -2, 3], [-3, 5, 0.5]],
            )
        ],
    ),
}


def cases() -> Iterator[Case]:
    for name, (rule, probes) in PROBES.items():
        yield Case(f"primitives/{name}", rule, partial(_probe, name, probes))
    yield Case("primitives/asarray", "asarray keeps a host array's values and dtype, whatever its strides", _asarray)
    yield Case("primitives/chunk_size", "chunk_size is a positive whole number, or None", _chunk_size)
    yield Case("primitives/stop_gradient", "stop_gradient keeps the value, and passes no gradient", _stop_gradient)
    rule = "custom_gradient gives its value, and its gradient is backward(saved, upstream)"
    yield Case("primitives/custom_gradient", rule, _custom_gradient)


def _probe(name: str, probes: list[Probe], trial: Trial) -> None:
    for number, (call, expected) in enumerate(probes, start=1):
        with trial.backend.without_autodiff():
            found = call(trial.backend.ops, trial.tensor)
        trial.expect(f"call {number} of {name}", found, expected, ROUNDED)


def _asarray(trial: Trial) -> None:
    for dtype in (np.float32, np.float16, np.int32):
        view = np.arange(6, dtype=dtype).reshape(2, 3).T[::-1]
        name = f"asarray of {view.dtype}"
        compare(name, trial.host(name, trial.backend.ops.asarray(view), dtype), [[2, 5], [1, 4], [0, 3]], EXACT)


def _chunk_size(trial: Trial) -> None:
    size = trial.backend.ops.chunk_size(trial.tensor(X))
    require(size is None or (isinstance(size, int) and size > 0), "chunk_size", size, "1 or more, or None")


def _stop_gradient(trial: Trial) -> None:
    trial.need_autodiff()
    stop = trial.backend.ops.stop_gradient
    value, [gradient] = trial.backend.vjp(lambda xs: xs[0] * stop(xs[0]), [trial.tensor([3])], trial.tensor([1]))
    trial.expect("x * stop_gradient(x)", value, [9])
    trial.expect("its gradient", gradient, [3])


def _custom_gradient(trial: Trial) -> None:
    def backward(saved: Any, upstream: Tensor) -> list[Tensor]:
        first, [second] = saved
        return [first * upstream, second * upstream[:, None]]

    def tied(inputs: list[Tensor]) -> Tensor:
        saved = (trial.tensor([1, 2]), [trial.tensor(X)])
        return trial.backend.ops.custom_gradient(inputs, trial.tensor([7, 8]), saved, backward)

    value, gradients = trial.backend.vjp(tied, [trial.tensor([0, 0]), trial.tensor(X)], trial.tensor([10, -1]))
    trial.expect("the value", value, [7, 8])
    trial.expect("the first gradient", gradients[0], [10, -2])
    trial.expect("the second gradient", gradients[1], [[10, -20, 30], [4, -5, -0.5]])
