"""`yolosdk compare`."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from yolosdk.cli.options import (
    BackendOption,
    ConfigOption,
    DeviceOption,
    DialectOption,
    ImgszOption,
    JsonOption,
    ModelArgument,
    NamesOption,
    WeightsOption,
    parse_imgsz,
)
from yolosdk.cli.output import print_json, print_table
from yolosdk.errors import ConfigError, YoloSdkWarning

if TYPE_CHECKING:
    from yolosdk.inference.compare import Comparison

TOLERANCE_HELP = "The largest difference allowed, as a share of the layer's largest magnitude."


def compare(
    model: ModelArgument,
    image: Annotated[Path, typer.Argument(metavar="IMAGE", help="The image that both sides run on.")],
    against: Annotated[str, typer.Option("--against", help="Another backend, or an export of the model.")],
    backend: BackendOption = None,
    device: DeviceOption = None,
    against_device: Annotated[str | None, typer.Option("--against-device", help="By default, --device.")] = None,
    tolerance: Annotated[float, typer.Option("--tolerance", help=TOLERANCE_HELP)] = 1e-4,
    imgsz: ImgszOption = None,
    weights: WeightsOption = None,
    names: NamesOption = None,
    dialect: DialectOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Compare two backends, or a model and its export, layer by layer.

    It names the first layer that differs, and exits 1 if one does.

    Example: yolosdk compare yolov3-tiny.cfg dog.jpg --backend torch --against onnx
    """
    from yolosdk import get_backend, load
    from yolosdk.data import read_image
    from yolosdk.inference.compare import compare_layers, run_export, run_model

    if not 0 <= tolerance < 1:
        raise ConfigError(f"--tolerance {tolerance}: give a share from 0 to below 1, such as 1e-4")
    loaded = load(
        model, weights, names=names, dialect=dialect, imgsz=parse_imgsz(imgsz), backend=backend, device=device
    )
    pixels, first = read_image(image, channels=loaded.spec.channels), loaded.backend()
    export = Path(against) if Path(against).suffix else None
    second = get_backend(first.name if export else against, device=against_device or device, needs="network")
    if not export and second.name == first.name and not against_device:
        message = f"both sides run on {first.name}: name another with --backend or --against"
        warnings.warn(message, YoloSdkWarning, stacklevel=1)
    stored = loaded.stored.complete()
    theirs = run_export(export, stored.spec, second, pixels) if export else run_model(stored, second, pixels)
    comparison = compare_layers(stored.spec.graph, run_model(stored, first, pixels), theirs, tolerance)
    if as_json:
        print_json({"backend": first.name, "against": against, **comparison.to_json()})
    else:
        _print(comparison, f"{first.name} against {against}")
    if comparison.first_difference:
        raise typer.Exit(1)


def _print(comparison: "Comparison", sides: str) -> None:
    rows = [
        (
            row.layer,
            row.kind,
            "x".join(map(str, row.shape)),
            "none" if row.relative == 0 else "-" if row.relative is None else f"{row.relative:.1e}",
            "" if row.agrees else "DIFFERS",
        )
        for row in comparison.layers
    ]
    print_table(("layer", "kind", "shape", "difference", ""), rows, left=2)
    if first := comparison.first_difference:
        print(f"\n{sides}: layer {first.layer} ({first.kind}) is the first that differs: {first.detail}")
    else:
        print(f"\n{sides}: the input and {len(rows) - 1} layers agree within {comparison.tolerance:g}")
