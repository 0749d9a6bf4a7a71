"""The list of commands."""

from typing import Annotated

import typer

from yolosdk import __version__
from yolosdk.cli import backends, compare, conformance, data, demo, evaluate, export, info, predict, score, train

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command()(demo.demo)
app.command()(predict.predict)
app.command()(train.train)
app.command("eval")(evaluate.evaluate)
app.command()(score.score)
app.command()(export.export)
app.command()(compare.compare)
app.command()(info.info)
app.command()(backends.backends)
app.command()(conformance.conformance)
app.add_typer(data.app, name="data")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"yolosdk {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Run, train, evaluate and export YOLO detectors. Start with: yolosdk demo"""
