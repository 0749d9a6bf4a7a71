"""Making, checking and folding a graph's tensors."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from yolosdk.backend import Weights
from yolosdk.errors import WeightsError
from yolosdk.spec import Connected, Convolution, Graph, Shortcut, split_name


def initial_weights(graph: Graph, seed: int = 0) -> Weights:
    """Draw kernels from a normal distribution of variance 2 / fan-in. Batch norm and shortcuts start neutral."""
    random, weights = np.random.default_rng(seed), {}
    for name, shape in graph.tensor_shapes().items():
        index, role = split_name(name)
        if role == "weight" and not isinstance(graph.layers[index], Shortcut):
            weights[name] = random.standard_normal(shape, dtype=np.float32)
            weights[name] *= math.sqrt(2 / math.prod(shape[1:]))
        else:
            weights[name] = np.full(shape, role not in ("bias", "mean"), np.float32)
    return weights


def fold_batch_norm(graph: Graph, weights: Weights) -> tuple[Graph, Weights]:
    """Merge each batch norm into its kernel and bias, for inference. Layers keep their numbers."""
    layers, folded = list(graph.layers), dict(weights)
    for index, layer in enumerate(graph.layers):
        if not (isinstance(layer, Convolution | Connected) and layer.batch_norm):
            continue
        layers[index] = layer.replace(batch_norm=False)
        if isinstance(layer, Convolution) and layer.shares is not None:
            continue
        roles = ("scale", "mean", "variance")
        scale, mean, variance = (folded.pop(f"{index}.{role}").astype(np.float64) for role in roles)
        factor, kernel = scale / np.sqrt(variance + graph.batch_norm.epsilon), weights[f"{index}.weight"]
        folded[f"{index}.bias"] = (weights[f"{index}.bias"] - factor * mean).astype(np.float32)
        folded[f"{index}.weight"] = kernel * factor.astype(np.float32).reshape(-1, *[1] * (kernel.ndim - 1))
    return graph.replace(layers=tuple(layers)), folded


def checked_weights(graph: Graph, arrays: Mapping[str, Any], source: str) -> Weights:
    """Give float32 arrays in the graph's order, or raise. Whole layers may be missing."""
    shapes = graph.tensor_shapes()
    check_names(graph, list(arrays), source)
    return {name: _checked(name, arrays[name], shape, source) for name, shape in shapes.items() if name in arrays}


def check_names(graph: Graph, names: list[str], source: str) -> None:
    shapes, given = graph.tensor_shapes(), set(names)
    if unknown := [name for name in names if name not in shapes]:
        raise WeightsError(
            f"{source}: the network has no tensor {unknown[0]!r:.80} ({len(unknown)} of {len(names)} names are unknown)"
            f": name each <layer>.<role>, as in {', '.join(list(shapes)[:5])}; `yolosdk info --json` lists them"
        )
    layers = {split_name(name)[0] for name in names}
    if absent := [name for name in shapes if split_name(name)[0] in layers and name not in given]:
        raise WeightsError(f"{source}: the tensor {absent[0]} is missing: give all the tensors of a layer, or none")


def _checked(name: str, given: Any, shape: tuple[int, ...], source: str) -> np.ndarray:
    index, role = split_name(name)
    place = f"{source}: layer {index}, tensor {name}"
    try:
        array = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as cause:
        raise WeightsError(f"{place}: not an array ({cause}): give NumPy arrays") from None
    if array.dtype.kind not in "fiu":
        raise WeightsError(f"{place}: expected numbers, found {array.dtype}: give float32 arrays")
    if array.shape != shape:
        is_hwio = len(shape) == 4 and array.shape == (*shape[2:], shape[1], shape[0])
        mend = "transpose it with the axes (3, 2, 0, 1)" if is_hwio else "use the model that it was made for"
        raise WeightsError(f"{place}: expected the shape {shape}, found {array.shape}: {mend}")
    with np.errstate(over="ignore", invalid="ignore"):
        array = np.asarray(array, np.float32, order="C")
    mend = "the file is damaged, belongs to another network, or comes from a run that diverged: use an earlier one"
    if not np.isfinite(array).all():
        raise WeightsError(f"{place}: {np.count_nonzero(~np.isfinite(array))} values are NaN or infinite: {mend}")
    if role == "variance" and array.min() < 0:
        raise WeightsError(f"{place}: a variance is negative ({array.min():g}): {mend}")
    return array
