"""The `yolosdk` command. Its modules import the rest of the package only inside a command, so `--help` is quick."""

import io
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from yolosdk.errors import YoloSdkError, YoloSdkWarning


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command and exit: 0 for success, 1 for a failed check, 2 for bad input."""
    from yolosdk.cli.app import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        warnings.simplefilter("default", YoloSdkWarning)
        try:
            app(args=arguments, prog_name="yolosdk")
        except YoloSdkError as error:
            print(f"error: {error}", file=sys.stderr)
            sys.exit(2)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)
