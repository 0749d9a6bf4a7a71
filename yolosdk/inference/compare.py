"""Two runs of one model, layer by layer."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from yolosdk.backend import Backend
from yolosdk.errors import SpecError
from yolosdk.formats import StoredModel, read_model
from yolosdk.inference.preprocess import place, preprocess
from yolosdk.spec import Graph, ModelSpec

Tensors = Mapping[int, np.ndarray]
"""[B, C, H, W] by layer number. The input is layer -1."""


@dataclass(frozen=True)
class LayerDifference:
    layer: int
    kind: str
    shape: tuple[int, ...]
    relative: float | None
    """The largest difference over the layer's largest magnitude. None if shapes differ or a value is not finite."""
    detail: str
    """Where the two differ most, with both values."""
    agrees: bool


@dataclass(frozen=True)
class Comparison:
    layers: tuple[LayerDifference, ...]
    tolerance: float

    @property
    def first_difference(self) -> LayerDifference | None:
        return next((layer for layer in self.layers if not layer.agrees), None)

    def to_json(self) -> dict[str, Any]:
        first = self.first_difference
        summary = {"agrees": first is None, "first_difference": None if first is None else first.layer}
        return {**summary, "tolerance": self.tolerance, "layers": [asdict(layer) for layer in self.layers]}


def run_model(stored: StoredModel, backend: Backend, pixels: np.ndarray) -> Tensors:
    """Run with the weights as they are stored: batch norm is not folded."""
    graph, images = stored.spec.graph, _network_input(stored.spec, pixels)
    outputs = backend.build_network(graph, stored.weights).run(images, range(len(graph.layers)))
    return dict(enumerate([images.transpose(0, 3, 1, 2), *outputs], -1))


def run_export(path: Path, original: ModelSpec, backend: Backend, pixels: np.ndarray) -> Tensors:
    """Run an ONNX file itself on ONNX Runtime, and any other export on `backend`, at the original's input size."""
    if path.suffix.lower() == ".weights":
        beside = path.with_suffix(".cfg")
        dialect = original.dialect
        stored = (
            read_model(beside, weights=path, dialect=dialect) if beside.exists() else read_model(original, weights=path)
        )
    elif path.suffix.lower() == ".npz":
        stored = read_model(original, weights=path)
    else:
        stored = read_model(path, dialect=original.dialect if path.suffix.lower() == ".cfg" else None)
    ours, theirs = len(original.graph.layers), len(stored.spec.graph.layers)
    if ours != theirs or original.channels != stored.spec.channels:
        raise SpecError(
            f"{path}: has {theirs} layers on {stored.spec.channels} channels, and the model has {ours} on"
            f" {original.channels}: give an export of this model"
        )
    spec = stored.spec.resized(original.input_size)
    if path.suffix.lower() != ".onnx":
        return run_model(StoredModel(spec, stored.complete().weights), backend, pixels)
    from yolosdk.formats.onnx import run_layers

    images = _network_input(spec, pixels)
    return {-1: images.transpose(0, 3, 1, 2), **run_layers(path, images)}


def compare_layers(graph: Graph, ours: Tensors, theirs: Tensors, tolerance: float) -> Comparison:
    """Compare the layers that both runs give. An export may have fused some away."""
    rows = []
    for index in sorted(ours.keys() & theirs.keys()):
        relative, detail = _difference(ours[index], theirs[index])
        kind, agrees = (
            graph.layers[index].kind if index >= 0 else "input",
            relative is not None and relative <= tolerance,
        )
        rows.append(LayerDifference(index, kind, ours[index].shape[1:], relative, detail, agrees))
    return Comparison(tuple(rows), tolerance)


def _network_input(spec: ModelSpec, pixels: np.ndarray) -> np.ndarray:
    placement = place(pixels.shape[:2], spec.input_size, spec.preprocessing.fit, stride=None)
    return np.array(preprocess([pixels], [placement], spec.preprocessing))


def _difference(ours: np.ndarray, theirs: np.ndarray) -> tuple[float | None, str]:
    if ours.shape != theirs.shape:
        return None, f"shape {ours.shape[1:]} against {theirs.shape[1:]}"
    with np.errstate(all="ignore"):
        gap = np.abs(ours.astype(np.float64) - theirs)
    # argmax takes the first NaN, if there is one.
    worst = np.unravel_index(gap.argmax(), gap.shape)
    detail = f"{ours[worst]:.7g} against {theirs[worst]:.7g} at channel {worst[1]}, row {worst[2]}, column {worst[3]}"
    if not np.isfinite(gap[worst]):
        return None, detail
    return float(gap[worst] and gap[worst] / max(np.abs(ours).max(), np.abs(theirs).max())), detail
