"""The config file: TOML, in which every option of every command can stand."""

import tomllib
from typing import Any

from yolosdk.errors import ConfigError
from yolosdk.files import MIB, StrPath, read_text


def read_config(path: StrPath) -> dict[str, Any]:
    """Read a config file. A key may be spelt with hyphens, as on the command line, or with underscores."""
    try:
        return _with_underscores(tomllib.loads(read_text(path, ConfigError, max_bytes=MIB)))
    except tomllib.TOMLDecodeError as cause:
        raise ConfigError(f'{path}: {cause}: write TOML, such as backend = "torch"') from None
    except RecursionError:
        raise ConfigError(f"{path}: nested too deeply for a config file: is it the right one?") from None


def _with_underscores(table: dict[str, Any]) -> dict[str, Any]:
    return {
        key.replace("-", "_"): _with_underscores(value) if isinstance(value, dict) else value
        for key, value in table.items()
    }
