"""ONNX files, written straight from the graph. The `onnx` library is imported only when one is needed."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from yolosdk.backend import Weights
from yolosdk.errors import BackendError
from yolosdk.files import StrPath
from yolosdk.spec import Graph

if TYPE_CHECKING:
    from yolosdk.formats.stored import StoredModel

__all__ = ["onnx_network", "read_onnx", "run_layers", "write_onnx"]


def write_onnx(stored: "StoredModel", path: StrPath, **options: Any) -> list[Path]:
    """Export a model. The options are the fields of `export.OnnxOptions`."""
    require("onnx")
    from yolosdk.formats.onnx.export import export

    return export(stored, path, **options)


def read_onnx(path: StrPath) -> "StoredModel":
    """Load one of our own exports, of any kind. Its batch norm is folded."""
    require("onnx")
    from yolosdk.formats.onnx.read import read

    return read(path)


def run_layers(path: StrPath, images: np.ndarray) -> dict[int, np.ndarray]:
    """Run an export's own nodes on normalised images [B, H, W, C], giving each layer's float32 [B, C, H, W]."""
    require("onnx", "onnxruntime")
    from yolosdk.formats.onnx.observe import observe_layers

    return observe_layers(path, images)


def onnx_network(graph: Graph, weights: Weights, **options: Any) -> bytes:
    """Give a network as a serialised model, for a backend to run. The options are those of `network.serialise`."""
    require("onnx")
    from yolosdk.formats.onnx.network import serialise

    return serialise(graph, weights, **options)


def require(*modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise BackendError(f'ONNX files need {" and ".join(missing)}: run pip install ".[onnx]"')
