"""Our checkpoint: one safetensors file, with the whole description of the model in its metadata."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from yolosdk.backend import Weights
from yolosdk.errors import WeightsError
from yolosdk.files import StrPath, replacing
from yolosdk.formats.spec_file import parse_spec
from yolosdk.formats.stored import StoredModel
from yolosdk.formats.tensors import checked_weights

FORMAT_VERSION = 1
STATE = "state/"
"""Starts the names of the tensors that only a resumed run needs."""


class Checkpoint(NamedTuple):
    stored: StoredModel
    state: Weights
    """Empty if none was written."""
    run: dict[str, Any] | None


def write_checkpoint(
    path: StrPath, stored: StoredModel, *, state: Weights | None = None, run: dict[str, Any] | None = None
) -> None:
    """`state` holds arrays of any dtype, and `run` is anything that JSON can hold."""
    metadata = {"format_version": str(FORMAT_VERSION), "spec": stored.spec.model_dump_json(), "seen": str(stored.seen)}
    if run is not None:
        metadata["run"] = json.dumps(run)
    # Checking first keeps weights that could not be read back from replacing a good checkpoint.
    tensors = checked_weights(stored.spec.graph, stored.weights, f"cannot write {path}")
    tensors |= {STATE + name: np.asarray(array, order="C") for name, array in (state or {}).items()}
    with replacing(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save(tensors, metadata))


def read_checkpoint(path: StrPath, *, with_state: bool = True) -> Checkpoint:
    metadata, tensors = read_safetensors(path, lambda name: with_state or not name.startswith(STATE))
    if not is_checkpoint(metadata):
        raise WeightsError(f"{path}: these tensors come with no model: give a cfg as the model, and them as --weights")
    version = _whole_number(metadata, "format_version", path)
    if version != FORMAT_VERSION:
        raise WeightsError(
            f"{path}: the checkpoint has format version {version}, and this yolosdk reads version {FORMAT_VERSION}: "
            "upgrade yolosdk"
        )
    spec = parse_spec(metadata.get("spec", ""), str(path), WeightsError)
    state = {name.removeprefix(STATE): tensors.pop(name) for name in list(tensors) if name.startswith(STATE)}
    weights, seen = checked_weights(spec.graph, tensors, str(path)), _whole_number(metadata, "seen", path)
    return Checkpoint(
        StoredModel(spec, weights, seen, str(path), (Path(path).absolute(),)), state, _run(metadata, path)
    )


def is_checkpoint(metadata: dict[str, str]) -> bool:
    return "format_version" in metadata


def read_safetensors(path: StrPath, wanted: Callable[[str], bool]) -> tuple[dict[str, str], Weights]:
    try:
        with safe_open(path, "np") as file:
            return file.metadata() or {}, {name: file.get_tensor(name) for name in filter(wanted, file.keys())}
    except OSError as cause:
        raise WeightsError(f"{path}: cannot be read ({cause}): check the path") from None
    except (
        SafetensorError,
        TypeError,
        ValueError,
        AttributeError,
    ) as cause:  # The last three: dtypes that NumPy lacks.
        raise WeightsError(
            f"{path}: not a whole safetensors file of NumPy's dtypes ({cause!s:.200}): download or copy it again"
        ) from None


def _whole_number(metadata: dict[str, str], key: str, path: StrPath) -> int:
    text = metadata.get(key, "")
    if not re.fullmatch("[0-9]{1,20}", text) or int(text) >= 1 << 64:
        raise WeightsError(f"{path}: its {key} is {text!r:.40}, and not a count: the file is damaged, so use another")
    return int(text)


def _run(metadata: dict[str, str], path: StrPath) -> dict[str, Any] | None:
    try:
        run = json.loads(metadata.get("run", "null"))
    except (ValueError, RecursionError):
        run = False
    if not isinstance(run, dict | None):
        raise WeightsError(f"{path}: its record of the run is no JSON object: the file is damaged, so use another")
    return run
