"""`yolosdk export`."""

from pathlib import Path
from typing import Annotated

import typer

import yolosdk
from yolosdk.cli.options import (
    ConfigOption,
    DialectOption,
    ImgszOption,
    JsonOption,
    ModelArgument,
    NamesOption,
    WeightsOption,
    parse_imgsz,
)
from yolosdk.cli.output import print_json


def export(
    context: typer.Context,
    model: ModelArgument,
    out: Annotated[
        Path,
        typer.Argument(metavar="OUT", help=".safetensors, .weights (with its cfg and names), .onnx, .npz or .json."),
    ],
    weights: WeightsOption = None,
    names: NamesOption = None,
    dialect: DialectOption = None,
    imgsz: ImgszOption = None,
    outputs: Annotated[str | None, typer.Option(help="ONNX: raw, decoded (default) or nms.")] = None,
    dynamic: Annotated[
        bool | None, typer.Option("--dynamic/--fixed", help="ONNX: any batch and size (default), or only these.")
    ] = None,
    batch: Annotated[int | None, typer.Option(help="ONNX: a fixed batch size.")] = None,
    half: Annotated[bool | None, typer.Option("--half", help="ONNX: float16 weights and layers.")] = None,
    opset: Annotated[int | None, typer.Option(help="ONNX: the operator set.")] = None,
    conf: Annotated[float | None, typer.Option(help="ONNX with NMS: the lowest score to keep.")] = None,
    iou: Annotated[float | None, typer.Option(help="ONNX with NMS: the overlap above which a box goes.")] = None,
    agnostic: Annotated[bool | None, typer.Option("--agnostic", help="ONNX with NMS: across classes.")] = None,
    max_detections: Annotated[int | None, typer.Option(help="ONNX with NMS: the most boxes for an image.")] = None,
    int8: Annotated[str | None, typer.Option(metavar="DATA", help="ONNX: quantise, calibrating on this data.")] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Write a model in the format that OUT's suffix names.

    Example: yolosdk export yolov3-tiny.cfg yolov3-tiny.onnx --outputs nms
    """
    onnx = {
        "outputs": outputs, "dynamic": dynamic, "batch": batch, "half": half, "opset": opset, "conf": conf, "iou": iou,
        "agnostic": agnostic, "max_detections": max_detections, "int8": int8,
    }  # fmt: skip
    options = {name: value for name, value in onnx.items() if value is not None}
    if out.suffix.lower() != ".onnx":  # A config file also serves other commands and formats.
        options = {name: value for name, value in options.items() if name not in (context.default_map or {})}
    loaded = yolosdk.load(model, weights, names=names, dialect=dialect, imgsz=parse_imgsz(imgsz), config=config)
    written = [str(path) for path in loaded.export(out, **options)]
    if as_json:
        print_json({"files": written})
    else:
        print("\n".join(written))
