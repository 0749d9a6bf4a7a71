"""From a `StoredModel` to the format that a path's suffix names."""

from pathlib import Path
from typing import Any

from yolosdk.errors import ConfigError, suggest
from yolosdk.files import StrPath, replacing
from yolosdk.formats.checkpoint import write_checkpoint
from yolosdk.formats.darknet_export import write_darknet
from yolosdk.formats.npz import write_npz
from yolosdk.formats.onnx import write_onnx
from yolosdk.formats.stored import StoredModel

SUFFIXES = (".safetensors", ".weights", ".onnx", ".npz", ".json")


def write_model(stored: StoredModel, path: StrPath, **options: Any) -> list[Path]:
    """Give the files written, `path` first. `options` are those of the ONNX export.

    A file that the model was read from is never replaced. Only a spec can be written without all the weights.
    """
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        mend = "write .weights, which comes with its cfg" if suffix == ".cfg" else suggest(suffix, SUFFIXES)
        raise ConfigError(f"{path}: no format has this suffix: {mend}")
    if options and suffix != ".onnx":
        raise ConfigError(f"{path}: only .onnx takes the option {next(iter(options))}: leave it out")
    if suffix != ".json":
        stored = stored.complete()
    stored.protect_sources(path)
    match suffix:
        case ".weights":
            return write_darknet(stored, path)
        case ".onnx":
            return write_onnx(stored, path, **options)
        case ".safetensors":
            write_checkpoint(path, stored)
        case ".npz":
            with replacing(path) as temporary:
                write_npz(temporary, stored.weights)
        case _:
            with replacing(path) as temporary:
                temporary.write_text(stored.spec.model_dump_json(indent=2) + "\n", encoding="utf-8")
    return [path]
