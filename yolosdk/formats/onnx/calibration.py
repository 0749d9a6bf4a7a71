"""Measuring a network's feature maps on real images, for INT8."""

from collections.abc import Iterable
from dataclasses import fields, replace

import numpy as np

from yolosdk.errors import DataError, WeightsError
from yolosdk.formats import StoredModel, fold_batch_norm
from yolosdk.formats.onnx.builder import Builder
from yolosdk.formats.onnx.int8 import Int8Layers, weight_steps
from yolosdk.formats.onnx.network import OPSET
from yolosdk.formats.onnx.observe import observer
from yolosdk.formats.onnx.pool_first import run_pooling_first
from yolosdk.formats.quantized import QuantizedModel

BINS = 1 << 16
"""A value's bin is the upper half of its bits, so one pass serves any range, to under 1%."""
SHARES = np.geomspace(1, 0.02, 64)
"""The parts of the extremes that are tried as limits."""


def quantize(stored: StoredModel, batches: Iterable[np.ndarray]) -> QuantizedModel:
    """Calibrate on normalised batches [B, H, W, C]."""
    graph, weights = fold_batch_norm(stored.spec.graph, stored.weights)
    builder = Builder(OPSET)
    ops = Int8Layers(builder, graph, weights, None)
    images = builder.input("images", np.float32, ["batch", graph.input_shape[0], "height", "width"])
    run_pooling_first(graph, ops, images, graph.outputs)
    if not ops.inputs:
        raise WeightsError(f"{stored.source or 'the model'}: none of its layers can run in INT8: leave out --int8")
    averages = [builder.node("GlobalAveragePool", value) for value in ops.inputs.values()]
    run = observer(builder.finish(), [value.name for value in (*(grid.source for grid in ops.grids), *averages)])
    counts, means = np.zeros((len(ops.grids), BINS), np.int64), []
    for batch in batches:
        maps = run(batch)
        for total, values in zip(counts, maps, strict=False):
            total += np.bincount(values.view(np.uint32).ravel() >> 16, minlength=BINS)
        means.append([values.mean(0) for values in maps[len(counts) :]])
    if not means:
        raise DataError("there are no images to calibrate INT8 on: give a dataset, or a folder of typical images")
    ranges = tuple(_best_range(own, grid.slope) for own, grid in zip(counts, ops.grids, strict=True))
    for index, own in zip(ops.inputs, zip(*means, strict=True), strict=True):
        weight, bias = f"{index}.weight", f"{index}.bias"
        weights[weight], weights[bias] = _rounded(weights[weight], weights[bias], np.mean(own, 0))
    same = {field.name: getattr(stored, field.name) for field in fields(StoredModel)}
    return replace(QuantizedModel(**same), spec=stored.spec.replace(graph=graph), weights=weights, ranges=ranges)


def _best_range(counts: np.ndarray, slope: float) -> tuple[float, float]:
    """Choose the limits, with 0 between them, that give the least squared error from rounding and clipping."""
    bins = np.flatnonzero(counts)
    values = ((bins << 16) + (1 << 15)).astype(np.uint32).view(np.float32)
    if not np.isfinite(values).all():
        raise WeightsError("the network gives values that are not finite, so it cannot be quantised: check its weights")
    values, counts = values.astype(np.float64), counts[bins] * np.where(values < 0, slope**2, 1)
    lows, highs = SHARES * values.min(initial=0), SHARES * values.max(initial=0)
    below, above = (lows[:, None] - values).clip(0) ** 2 @ counts, (values - highs[:, None]).clip(0) ** 2 @ counts
    rounding = ((highs - lows[:, None]) / 255) ** 2 / 12 * counts.sum()
    errors = rounding + below[:, None] + above
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[low]), float(highs[high])


def _rounded(weight: np.ndarray, bias: np.ndarray, mean_input: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Round a kernel, and move the bias so that each filter's mean output stays. `mean_input` is [C, 1, 1]."""
    steps = weight_steps(weight, bias, np.inf)[:, None, None, None]
    exact = (weight / steps).reshape(*weight.shape[:2], -1)
    whole = np.rint(exact)
    # Neighbouring pixels are alike, so the closest calls are rounded the other way until a window's errors cancel.
    error = whole - exact
    surplus = np.rint(error.sum(2, keepdims=True))
    rank = np.argsort(np.argsort(-error * np.sign(surplus), 2), 2)
    whole -= np.sign(surplus) * (rank < np.abs(surplus))
    rounded = whole.reshape(weight.shape) * steps
    by_group = mean_input.reshape(-1, 1, weight.shape[1])
    shift = ((rounded - weight).sum((2, 3)).reshape(len(by_group), -1, weight.shape[1]) * by_group).sum(2)
    return rounded, bias - shift.ravel()
