"""Loading our own ONNX files as models."""

from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from pydantic import Field, FiniteFloat, Json, NonNegativeInt, ValidationError

from yolosdk.errors import WeightsError
from yolosdk.files import StrPath
from yolosdk.formats import StoredModel
from yolosdk.formats.onnx.export import FORMAT_VERSION
from yolosdk.formats.onnx.messages import proto, tensor_values
from yolosdk.formats.quantized import QuantizedModel
from yolosdk.spec import ModelSpec
from yolosdk.spec.base import Frozen, explain

MAX_BYTES = 1 << 31
"""Protobuf's own limit."""


class Description(Frozen):
    """Our entries in a file's metadata."""

    version: int
    spec: Json[ModelSpec]
    seen: NonNegativeInt
    options: Json[dict[str, Any]]
    layers: Json[dict[int, str]] = Field(repr=False)
    """The name of each layer's output. In INT8, a convolution that is pooled before its activation has none."""
    ranges: Json[tuple[tuple[FiniteFloat, FiniteFloat], ...] | None]


def read(path: StrPath) -> StoredModel:
    model, description = open_export(path)
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    weights = {}
    for name, shape in description.spec.graph.tensor_shapes().items():
        weights[name] = _values(path, tensors, name, shape)
        if f"{name}.step" in tensors:
            weights[name] *= _values(path, tensors, f"{name}.step", shape[:1]).reshape(-1, *[1] * (len(shape) - 1))
    if description.ranges is None:
        return StoredModel(description.spec, weights, description.seen, str(path))
    return QuantizedModel(description.spec, weights, description.seen, str(path), ranges=description.ranges)


def open_export(path: StrPath) -> tuple[Any, Description]:
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise DecodeError
        model = proto.ModelProto.FromString(Path(path).read_bytes())
    except OSError as cause:
        raise WeightsError(f"{path}: cannot be read ({cause.strerror}): check the path") from None
    except DecodeError:
        raise WeightsError(f"{path}: not an ONNX file, or cut short: export it again") from None
    entries = {entry.key: entry.value for entry in model.metadata_props if isinstance(entry.key, str)}
    ours = {key.removeprefix("yolosdk."): value for key, value in entries.items() if key.startswith("yolosdk.")}
    if "version" not in ours:
        raise WeightsError(
            f"{path}: holds no yolosdk model description: only ONNX files from `yolosdk export` load, so open the cfg"
            " or the checkpoint that it was made from"
        )
    if ours["version"] != str(FORMAT_VERSION):
        raise WeightsError(f"{path}: has format version {ours['version']!r}, not {FORMAT_VERSION}: update yolosdk")
    if any(tensor.data_location == proto.TensorProto.EXTERNAL for tensor in model.graph.initializer):
        raise WeightsError(f"{path}: another tool has moved its weights to other files: use the file as exported")
    try:
        return model, Description.model_validate(ours)
    except ValidationError as cause:
        raise WeightsError(f"{path}: its model description is damaged ({explain(cause)}): export it again") from None


def _values(path: StrPath, tensors: dict[str, Any], name: str, shape: tuple[int, ...]) -> np.ndarray:
    found = tuple(tensors[name].dims) if name in tensors else "none"
    if found != shape:
        raise WeightsError(
            f"{path}: expected a tensor {name} of shape {shape}, found {found}: use the file as exported"
        )
    try:
        values = tensor_values(tensors[name]).astype(np.float32)
    except (ValueError, KeyError):
        raise WeightsError(f"{path}: the tensor {name} is damaged: export it again") from None
    if not np.isfinite(values).all():
        raise WeightsError(f"{path}: the tensor {name} holds a value that is not finite: export it again")
    return values
