"""`--config`: a TOML file's values become the defaults of a command's options."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from yolosdk.config import read_config
from yolosdk.errors import ConfigError, suggest


def apply_config(context: typer.Context, path: Path | None) -> Path | None:
    """A top-level key serves each command that has such an option. A table named after a command overrides it."""
    if path is None:
        return None
    values = read_config(path)
    root: Any = context.find_root().command
    commands = {name: _parameters(command) for name, command in root.commands.items()}
    tables = {key: values.pop(key) for key in list(values) if key in commands and isinstance(values[key], dict)}
    _check(path, "", values, {key for parameters in commands.values() for key in parameters} | set(commands))
    for name, table in tables.items():
        _check(path, f" in [{name}]", table, set(commands[name]))

    chosen = values | tables.get(context.command_path.split()[1], {})
    context.default_map = {
        parameter.name: _as_typed(chosen[key], parameter)
        for key, parameter in _parameters(context.command).items()
        if key in chosen
    }
    return path


def _parameters(command: Any) -> dict[str, Any]:
    """Give a command's parameters by their config keys, with those of its subcommands."""
    own = {
        (parameter.metavar or parameter.name).lower().rstrip(".")
        if parameter.param_type_name == "argument"
        else parameter.opts[0].lstrip("-").replace("-", "_"): parameter
        for parameter in command.params
    }
    for subcommand in getattr(command, "commands", {}).values():
        own |= _parameters(subcommand)
    return own


def _check(path: Path, place: str, table: dict[str, Any], known: set[str]) -> None:
    for key in table.keys() - known:
        raise ConfigError(f"{path}: unknown key {key!r}{place}: {suggest(key, sorted(known))}")


def _as_typed(value: Any, parameter: Any) -> Any:
    """Give a TOML value as the text that would be typed, so that it gets the option's own checks."""
    if isinstance(value, dict):
        items = [f"{key}={text}" for key, text in _flattened(value)]
    else:
        items = [_text(item) for item in (value if isinstance(value, list) else [value])]
    return items if parameter.multiple or parameter.nargs == -1 else ",".join(items)


def _flattened(table: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{inner}", text) for inner, text in _flattened(value))
        else:
            yield key, _text(value)


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
