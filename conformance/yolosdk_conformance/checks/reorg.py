"""Reorg: every mode, both ways, in both layouts, and its gradient."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from yolosdk.spec import ReorgMode
from yolosdk_conformance.case import Case
from yolosdk_conformance.compare import EXACT, compare
from yolosdk_conformance.reference.reorg import reorg
from yolosdk_conformance.trial import Trial

FEATURE_AXES = ("image", "channel", "row", "column")
MODES: dict[ReorgMode, str] = {
    "darknet": "reorg is in Darknet's order by default, which is not space-to-depth",
    "offset_major": "offset_major puts in[c, j s + dy, i s + dx] in channel (dy s + dx) C + c",
    "channel_major": "channel_major puts in[c, j s + dy, i s + dx] in channel c s^2 + dy s + dx",
}
SHAPES = {2: (2, 8, 6, 10), 3: (1, 18, 6, 9), 1: (1, 2, 3, 2)}


def cases() -> Iterator[Case]:
    for mode, rule in MODES.items():
        name = mode.replace("_", "-")
        yield Case(f"reorg/{name}", rule, partial(_forward, mode))
        yield Case(f"reorg/{name}-inverse", "inverse=True undoes the reorg of the same mode", partial(_inverse, mode))
    yield Case("reorg/channels-last", "with channels_last, reorg gives the same values, transposed", _channels_last)
    yield Case("reorg/gradient", "the gradient of reorg is the inverse permutation", _gradient)
    for dtype in ("float16", "int32"):
        yield Case(f"reorg/{dtype}", "reorg only moves values: it keeps the dtype", partial(_dtype, dtype), dtype=dtype)


def _counted(stride: int) -> np.ndarray:
    return np.arange(np.prod(SHAPES[stride]), dtype=np.float32).reshape(SHAPES[stride])


def _forward(mode: ReorgMode, trial: Trial) -> None:
    for stride in SHAPES:
        x = _counted(stride)
        moved = trial.backend.reorg(trial.tensor(x), stride, mode=mode)
        trial.expect(f"reorg of stride {stride}", moved, reorg(x, stride, mode), EXACT, FEATURE_AXES)


def _inverse(mode: ReorgMode, trial: Trial) -> None:
    for stride in SHAPES:
        x = _counted(stride)
        back = trial.backend.reorg(trial.tensor(reorg(x, stride, mode)), stride, mode=mode, inverse=True)
        trial.expect(f"inverse of stride {stride}", back, x, EXACT, FEATURE_AXES)


def _channels_last(trial: Trial) -> None:
    for mode in MODES:
        x = _counted(2)
        ends = [each.transpose(0, 2, 3, 1) for each in (x, reorg(x, 2, mode))]
        for inverse in (False, True):
            moved = trial.backend.reorg(trial.tensor(ends[inverse]), 2, mode=mode, inverse=inverse, channels_last=True)
            axes = ("image", "row", "column", "channel")
            trial.expect(f"{mode} with inverse={inverse}", moved, ends[not inverse], EXACT, axes)


def _gradient(trial: Trial) -> None:
    trial.need_autodiff()
    x = _counted(2)
    for mode in MODES:
        move = partial(trial.backend.reorg, stride=2, mode=mode)
        upstream = trial.tensor(reorg(x, 2, mode))
        _, [gradient] = trial.backend.vjp(lambda xs: move(xs[0]), [trial.tensor(-x)], upstream)  # noqa: B023
        trial.expect(f"gradient of {mode}", gradient, x, EXACT, FEATURE_AXES)


def _dtype(dtype: str, trial: Trial) -> None:
    # Odd integers past 2^24 do not survive a trip through float32.
    x = _counted(2).astype(dtype) + (1 << 24 if dtype == "int32" else 0)
    moved = trial.host("reorg", trial.backend.reorg(trial.tensor(x, dtype), 2), dtype)
    compare("reorg", moved, reorg(x, 2, "darknet"), EXACT, FEATURE_AXES)
