"""The arguments and options that commands share. A config key is its option's name, such as `imgsz` or `json`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from yolosdk.cli.config_file import apply_config
from yolosdk.errors import ConfigError

ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="A cfg, a checkpoint, a spec file, an export or a built-in name.")
]
DataArgument = Annotated[
    str, typer.Argument(metavar="DATA", help="A dataset's folder or description file, or a registered name.")
]
WeightsOption = Annotated[Path | None, typer.Option("--weights", help="By default, found beside a cfg by its stem.")]
NamesOption = Annotated[Path | None, typer.Option("--names", help="A file with one class name on each line.")]
DialectOption = Annotated[
    str | None, typer.Option("--dialect", help="How to read a cfg: alexeyab (default), pjreddie, gluoncv or opencv.")
]
BackendOption = Annotated[str | None, typer.Option("--backend", help="By default, the best one installed for the job.")]
DeviceOption = Annotated[str | None, typer.Option("--device", help="cpu, cuda or cuda:1. By default, a GPU if any.")]
ImgszOption = Annotated[str | None, typer.Option("--imgsz", help="The input size: 416, or WIDTHxHEIGHT as in 608x352.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", is_eager=True, callback=apply_config, help="A TOML file with values for any options."),
]


def parse_imgsz(text: str | None) -> tuple[int, int] | None:
    """Turn `--imgsz`, which is WIDTHxHEIGHT as image sizes are spoken, into (height, width)."""
    if text is None:
        return None
    sides = re.fullmatch(r"\s*(\d{1,6})\s*(?:[xX\u00d7]\s*(\d{1,6})\s*)?", text)
    if not sides:
        raise ConfigError(f"--imgsz {text}: give one side, such as 416, or WIDTHxHEIGHT, such as 608x352")
    return int(sides[2] or sides[1]), int(sides[1])
