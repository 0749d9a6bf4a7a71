"""`yolosdk info`."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from yolosdk.cli.options import (
    ConfigOption,
    DialectOption,
    ImgszOption,
    JsonOption,
    NamesOption,
    WeightsOption,
    parse_imgsz,
)
from yolosdk.cli.output import print_json, print_table
from yolosdk.errors import ConfigError

if TYPE_CHECKING:
    from yolosdk.formats import StoredModel
    from yolosdk.spec import Graph, Layer

Report = dict[str, Any]


def info(
    model: Annotated[
        str | None,
        typer.Argument(metavar="MODEL", help="A cfg, a checkpoint, a spec file, an export or a built-in name."),
    ] = None,
    spec: Annotated[bool, typer.Option("--spec", help="Print the model's spec, as JSON.")] = False,
    schema: Annotated[bool, typer.Option("--schema", help="Print the JSON Schema of specs. Needs no MODEL.")] = False,
    weights: WeightsOption = None,
    names: NamesOption = None,
    dialect: DialectOption = None,
    imgsz: ImgszOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show a model's layers, shapes, parameters and FLOPs.

    Example: yolosdk info yolov4-tiny --imgsz 608x352
    """
    from yolosdk.formats import read_model
    from yolosdk.spec import ModelSpec, read_graph
    from yolosdk.spec.architectures import ARCHITECTURES
    from yolosdk.spec.cfg import NoHeadError

    indent, size = None if as_json else 2, parse_imgsz(imgsz)
    if schema:
        print(json.dumps(ModelSpec.model_json_schema(), indent=indent))
        return
    if model is None:
        raise ConfigError(f"name a model: a file, or one of {', '.join(ARCHITECTURES)}")
    try:
        stored = read_model(model, weights=weights, names=names, dialect=dialect)
    except NoHeadError as classifier:
        if spec or size:
            raise
        report = {"source": model, **_graph_report(read_graph(classifier.source, dialect=dialect))}
    else:
        described = stored.spec.resized(size) if size else stored.spec
        if spec:
            print(json.dumps(described.model_dump(mode="json"), indent=indent))
            return
        report = {**_model_report(stored), **_graph_report(described.graph)}
    (print_json if as_json else _print_report)(report)


def _model_report(stored: "StoredModel") -> Report:
    spec = stored.spec
    if stored.weights:
        weights = "partial" if stored.missing_layers else "complete"
    else:
        weights = "published" if stored.builtin else "none"
    return {
        "source": stored.source,
        "dialect": spec.dialect,
        "fit": spec.preprocessing.fit,
        "num_classes": spec.detection.num_classes,
        "names": spec.class_names,
        "heads": [
            {"layer": index, "stride": head.stride, "anchors": head.anchors.own_px}
            for index, head in zip(spec.graph.outputs, spec.detection.heads, strict=True)
        ],
        "weights": weights,
        "seen": stored.seen,
    }


def _graph_report(graph: "Graph") -> Report:
    from yolosdk.spec.summary import summarise

    layers = [
        {
            "index": index,
            "kind": summary.layer.kind,
            "settings": _settings(summary.layer),
            **{name: value for name, value in summary._asdict().items() if name != "layer"},
        }
        for index, summary in enumerate(summarise(graph))
    ]
    totals = {name: sum(layer[name] for layer in layers) for name in ("parameters", "flops")}
    return {"input": graph.input_shape, **totals, "layers": layers}


def _settings(layer: "Layer") -> Report:
    """The fields that differ from their defaults, and that no other column shows."""
    return layer.model_dump(exclude_defaults=True, exclude={"kind", "sources", "filters"})


def _print_report(report: Report) -> None:
    rows = [
        (
            layer["index"],
            layer["kind"],
            ",".join(map(str, layer["inputs"])) if layer["inputs"] != (layer["index"] - 1,) else "",
            " ".join(name if value is True else f"{name}={_short(value)}" for name, value in layer["settings"].items()),
            layer["output"],
            f"{layer['parameters']:,}" if layer["parameters"] else "",
            f"{layer['flops'] / 1e6:,.1f}" if layer["flops"] else "",
        )
        for layer in report["layers"]
    ]
    print_table(("layer", "kind", "reads", "settings", "output", "parameters", "MFLOPs"), rows, left=4)
    channels, height, width = report["input"]
    print(f"\ninput       {width} wide, {height} high, {channels} channels")
    print(f"size        {report['parameters']:,} parameters, {report['flops'] / 1e9:.3f} GFLOPs")
    if "heads" not in report:
        return
    names = ", ".join(report["names"][:8]) + (", ..." if report["num_classes"] > 8 else "")
    print(f"dialect     {report['dialect']} ({report['fit']})")
    print(f"classes     {report['num_classes']}: {names}")
    for head in report["heads"]:
        anchors = " ".join(f"{width:g}x{height:g}" for width, height in head["anchors"])
        print(f"head        layer {head['layer']}, stride {head['stride']}, anchors {anchors}")
    seen = f", trained on {report['seen']:,} images" if report["seen"] else ""
    print(f"weights     {report['weights']}{seen}")


def _short(value: object) -> object:
    if isinstance(value, tuple):
        return value[0] if len(set(value)) == 1 else ",".join(map(str, value))
    return value
