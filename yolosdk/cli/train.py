"""`yolosdk train`."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

from yolosdk.cli.options import (
    BackendOption,
    ConfigOption,
    DialectOption,
    ImgszOption,
    JsonOption,
    NamesOption,
    WeightsOption,
    parse_imgsz,
)
from yolosdk.cli.output import print_json
from yolosdk.errors import ConfigError


def train(
    model: Annotated[
        str | None, typer.Argument(metavar="MODEL", help="A cfg, a checkpoint, a spec file or a built-in name.")
    ] = None,
    data: Annotated[
        str | None, typer.Argument(metavar="DATA", help="A dataset. With --resume, both may be left out.")
    ] = None,
    epochs: Annotated[float | None, typer.Option(help="The budget in epochs.")] = None,
    time: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="The budget in seconds. By default, 90.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run's folder. By default, a new one in runs/.")
    ] = None,
    imgsz: ImgszOption = None,
    batch: Annotated[int | None, typer.Option(help="The images of one update, over all devices.")] = None,
    lr: Annotated[float | None, typer.Option(help="The highest learning rate.")] = None,
    freeze: Annotated[int | None, typer.Option(metavar="N", help="Do not train the first N layers.")] = None,
    recipe: Annotated[
        str | None, typer.Option(help="tuned (default), or cfg to train as the model's file says.")
    ] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a value of the recipe, such as patience=5."),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="By default, 0.")] = None,
    scratch: Annotated[bool, typer.Option("--scratch", help="Start from random weights.")] = False,
    keep_classes: Annotated[
        bool, typer.Option("--keep-classes", help="Add the dataset's classes to the model's own.")
    ] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the run in --out, or with the latest one.")
    ] = False,
    tensorboard: Annotated[bool, typer.Option("--tensorboard", help="Write TensorBoard logs too.")] = False,
    compile: Annotated[
        bool | None, typer.Option("--compile/--no-compile", help="Compile the loss. By default, if that repays itself.")
    ] = None,
    weights: WeightsOption = None,
    names: NamesOption = None,
    dialect: DialectOption = None,
    backend: BackendOption = None,
    device: Annotated[str | None, typer.Option(help="cpu, cuda:1, or several, as in cuda:0,cuda:1.")] = None,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Train or fine-tune a detector.

    Example: yolosdk train yolov3-tiny.cfg bccd/ --time 300
    """
    from yolosdk import get_backend, training
    from yolosdk.formats import read_model

    if resume and model and Path(model).is_dir():
        out, model = out or Path(model), None
    stored = read_model(model, weights=weights, names=names, dialect=dialect) if model else None
    outcome = training.train(
        stored,
        data,
        get_backend(backend, device=device, compile=compile, needs="train"),
        epochs=epochs,
        time=time,
        out=out,
        imgsz=parse_imgsz(imgsz),
        batch=batch,
        lr=lr,
        freeze=freeze,
        recipe=recipe,
        overrides=dict(map(_change, changes or ())),
        seed=seed,
        scratch=scratch,
        keep_classes=keep_classes,
        resume=resume,
        tensorboard=tensorboard,
        origin={"weights": weights and str(weights), "names": names and str(names), "dialect": dialect},
    )
    if outcome.folder is None:
        return
    best, last = outcome.folder / "best.safetensors", outcome.history[-1]
    if json:
        print_json(
            {
                "best": str(best),
                "map50": outcome.map50,
                "epochs": last.epoch,
                "updates": last.updates,
                "seconds": last.seconds,
            }
        )
    else:
        print(f"{best}: AP50 {outcome.map50:.3f} on val, after {last.epoch:g} epochs")


def _change(text: str) -> tuple[str, Any]:
    """Read KEY=VALUE. A value is TOML, `none`, or a bare word."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise ConfigError(f"--set {text}: write KEY=VALUE, such as augmentation.mosaic=0")
    # `none` is also the name of a placement.
    if value.lower() == "none" and not key.endswith("placement"):
        return key, None
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value
