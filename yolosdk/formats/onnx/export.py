"""Writing a model as an ONNX file."""

import json
import warnings
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field, PositiveInt, ValidationError

from yolosdk.backend import Weights
from yolosdk.errors import ConfigError, WeightsError, YoloSdkWarning, suggest
from yolosdk.files import StrPath, replacing
from yolosdk.formats import StoredModel, fold_batch_norm
from yolosdk.formats.onnx.builder import IR_VERSIONS, Builder, Value
from yolosdk.formats.onnx.int8 import Int8Layers
from yolosdk.formats.onnx.layers import OnnxLayers
from yolosdk.formats.onnx.outputs import decode, suppress
from yolosdk.formats.onnx.pool_first import activated_late, run_pooling_first
from yolosdk.formats.quantized import QuantizedModel
from yolosdk.spec import Connected, ModelSpec
from yolosdk.spec.base import Fraction, Frozen, explain

FORMAT_VERSION = 1
DEFAULT_CONF, DEFAULT_DETECTIONS = 0.25, 300


class OnnxOptions(Frozen):
    outputs: Literal["raw", "decoded", "nms"] = "decoded"
    dynamic: bool = True
    """Take any input size and, unless `batch` is given, any batch. If off, the model's size and one image."""
    batch: PositiveInt | None = None
    half: bool = False
    """Hold the network in float16. The input, the outputs and decoding stay in float32."""
    opset: int = Field(default=17, ge=min(IR_VERSIONS), le=max(IR_VERSIONS))
    conf: Fraction | None = None
    iou: Fraction | None = None
    agnostic: bool = False
    max_detections: int | None = Field(default=None, ge=1, le=100_000)


def export(stored: StoredModel, path: StrPath, **given: Any) -> list[Path]:
    ranges = stored.ranges if isinstance(stored, QuantizedModel) else None
    options = checked_options(given, int8=ranges is not None)
    graph, weights = fold_batch_norm(stored.spec.graph, stored.complete().weights)
    spec = stored.spec.replace(graph=graph)
    if any(isinstance(layer, Connected) for layer in graph.layers):
        options = options.replace(dynamic=False)
    batch = options.batch or ("batch" if options.dynamic else 1)
    builder = Builder(options.opset)
    size = ("height", "width") if options.dynamic else spec.input_size
    images = builder.input("images", np.float32, [batch, spec.channels, *size])
    if options.half:
        _check_half(weights)
        ops, x = OnnxLayers(builder, weights, np.float16), images.cast(np.float16)
    else:
        ops, x = OnnxLayers(builder, weights) if ranges is None else Int8Layers(builder, graph, weights, ranges), images
    # A float export keeps the usual order of nodes, which other runtimes know how to fuse.
    late = set() if ranges is None else activated_late(graph)
    named = [index for index in range(graph.outputs[-1] + 1) if index not in late]
    layers = dict(zip(named, run_pooling_first(graph, ops, x, named), strict=True))
    heads = [layers[index].cast(np.float32) if options.half else layers[index] for index in graph.outputs]
    _write_outputs(builder, spec, options, images, heads, batch)
    model = builder.finish()
    metadata = {
        "names": json.dumps(spec.class_names),
        "preprocessing": json.dumps(
            {"color": "RGB" if spec.channels == 3 else "grey", "scale": 1 / 255, "size": spec.input_size}
            | spec.preprocessing.model_dump()
        ),
        "yolosdk.version": str(FORMAT_VERSION),
        "yolosdk.spec": spec.model_dump_json(),
        "yolosdk.seen": str(stored.seen),
        "yolosdk.options": options.model_dump_json(),
        "yolosdk.layers": json.dumps({index: layer.name for index, layer in layers.items()}),
        "yolosdk.ranges": json.dumps(ranges),
    }
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=value)
    with replacing(path) as temporary:
        temporary.write_bytes(model.SerializeToString())
    return [Path(path)]


def checked_options(given: dict[str, Any], *, int8: bool) -> OnnxOptions:
    for name in given.keys() - OnnxOptions.model_fields.keys():
        raise ConfigError(f"an ONNX export has no option {name!r}: {suggest(name, OnnxOptions.model_fields)}")
    try:
        options = OnnxOptions(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as cause:
        raise ConfigError(explain(cause)) from None
    unset = OnnxOptions()
    for name in ("conf", "iou", "agnostic", "max_detections"):
        if options.outputs != "nms" and getattr(options, name) != getattr(unset, name):
            warnings.warn(f"{name} is not used: it applies to --outputs nms alone", YoloSdkWarning, stacklevel=2)
    if options.half and int8:
        raise ConfigError("an export is in float16 or in INT8, not both: leave out --half")
    return options


def _check_half(weights: Weights) -> None:
    for name, values in weights.items():
        if (largest := float(np.abs(values).max())) > float(np.finfo(np.float16).max):
            raise WeightsError(f"the tensor {name} holds {largest:.3g}, too large for float16: leave out --half")


def _write_outputs(
    builder: Builder, spec: ModelSpec, options: OnnxOptions, images: Value, heads: list[Value], batch: int | str
) -> None:
    detection = spec.detection
    shapes = detection.head_shapes(spec.input_size)
    if options.outputs == "raw":
        for index, (head, (channels, *grid)) in enumerate(zip(heads, shapes, strict=True)):
            sides = (f"rows{index}", f"columns{index}") if options.dynamic else grid
            builder.output(f"head{index}", head, np.float32, [batch, channels, *sides])
        return
    boxes, scores = decode(builder, detection, heads, None if options.dynamic else spec.input_size)
    if options.outputs == "decoded":
        slots = "slots" if options.dynamic else int(np.prod(shapes, 1).sum()) // (5 + detection.num_classes)
        builder.output("boxes", boxes, np.float32, [batch, slots, 4])
        builder.output("scores", scores, np.float32, [batch, slots, detection.num_classes])
        return
    rules = spec.suppression.replace(
        iou=spec.suppression.iou if options.iou is None else options.iou,
        max_detections=options.max_detections or spec.suppression.max_detections or DEFAULT_DETECTIONS,
    )
    detections, count = suppress(
        builder,
        boxes,
        scores,
        builder.node("Gather", images.shape(), [3, 2]).cast(np.float32),
        num_classes=detection.num_classes,
        rules=rules,
        conf=DEFAULT_CONF if options.conf is None else options.conf,
        agnostic=options.agnostic,
    )
    builder.output("detections", detections, np.float32, [batch, rules.max_detections, 6])
    builder.output("count", count, np.int64, [batch])
