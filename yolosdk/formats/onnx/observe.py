"""Looking at the feature maps inside an ONNX graph, on ONNX Runtime."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from yolosdk.errors import SpecError
from yolosdk.files import StrPath
from yolosdk.formats.onnx.read import open_export


def observer(model: Any, names: Sequence[str]) -> Callable[[np.ndarray], list[np.ndarray]]:
    """Give a function from normalised images [B, H, W, C] to the named tensors. The model's outputs are replaced."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    del model.graph.output[:]
    for name in dict.fromkeys(names):
        model.graph.output.add(name=name)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return lambda images: session.run(list(names), {"images": np.ascontiguousarray(images.transpose(0, 3, 1, 2))})


def observe_layers(path: StrPath, images: np.ndarray) -> dict[int, np.ndarray]:
    model, description = open_export(path)
    batch, _, height, width = (axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim)
    if height and (height, width) != images.shape[1:3]:
        raise SpecError(f"{path}: was exported for {height}x{width} alone: use that size, or export it with --dynamic")
    run, step = observer(model, list(description.layers.values())), batch or len(images)
    # A fixed batch is filled up with repeats.
    batches = [np.resize(images[start:], (step, *images.shape[1:])) for start in range(0, len(images), step)]
    layers = zip(description.layers, *map(run, batches), strict=True)
    return {index: np.concatenate(parts, dtype=np.float32)[: len(images)] for index, *parts in layers}
