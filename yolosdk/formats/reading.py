"""From whatever a user calls a model to a `StoredModel`."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from yolosdk.errors import CfgError, ConfigError, SpecError, WeightsError, suggest
from yolosdk.files import StrPath, read_text
from yolosdk.formats.checkpoint import is_checkpoint, read_checkpoint, read_safetensors
from yolosdk.formats.darknet_weights import read_darknet_weights
from yolosdk.formats.names import find_names, read_names, with_names
from yolosdk.formats.npz import read_npz
from yolosdk.formats.onnx import read_onnx
from yolosdk.formats.spec_file import parse_spec
from yolosdk.formats.stored import StoredModel
from yolosdk.formats.tensors import checked_weights
from yolosdk.formats.zoo import published_names
from yolosdk.spec import ModelSpec
from yolosdk.spec.architectures import ARCHITECTURES
from yolosdk.spec.dialects import as_in_opencv, find_dialect

WeightsSource = StrPath | Mapping[str, Any]
_WHOLE_MODELS = (".safetensors", ".onnx", ".params")
_BARE_WEIGHTS = (".weights", ".npz")
_PICKLES = (".pt", ".pth", ".pkl", ".pickle", ".ckpt")


def read_model(
    source: StrPath | ModelSpec,
    *,
    weights: WeightsSource | None = None,
    names: StrPath | Sequence[str] | None = None,
    dialect: str | None = None,
) -> StoredModel:
    """Read a cfg, a spec, a checkpoint, an export, weights with a cfg beside them, or a built-in name.

    `weights` and `names` take the place of the model's own, and of those found beside it. Nothing is downloaded.
    """
    names_file = Path(names).expanduser() if isinstance(names, str | os.PathLike) else None
    listed = read_names(names_file) if names_file else cast("Sequence[str] | None", names)
    if isinstance(source, ModelSpec):
        stored = StoredModel(source, {})
    elif str(source) in ARCHITECTURES and not Path(source).is_file():
        stored = _builtin(str(source), listed, dialect)
    else:
        stored, beside = _from_file(Path(source).expanduser(), dialect)
        weights = beside if weights is None else weights
        if listed is None and stored.spec.names is None and Path(source).suffix.lower() not in _WHOLE_MODELS:
            names_file = find_names(stored.files[0], stored.spec.detection.num_classes)
            listed = read_names(names_file) if names_file else None
    if listed is not None:
        files = (names_file.absolute(), *stored.files) if names_file else stored.files
        stored = replace(stored, spec=with_names(stored.spec, listed, str(names_file or "names")), files=files)
    stored = _in_dialect(stored, dialect)
    return stored if weights is None else with_weights(stored, weights)


def with_weights(stored: StoredModel, weights: WeightsSource) -> StoredModel:
    """Copy with other weights, which are checked against the spec."""
    graph = stored.spec.graph
    if isinstance(weights, Mapping):
        copies = {name: array.copy() for name, array in checked_weights(graph, weights, "weights").items()}
        return replace(stored, weights=copies, seen=0, builtin="")
    path = Path(weights).expanduser()
    try:
        arrays, seen = _read_weights(path, stored)
    except OSError as cause:
        raise WeightsError(f"{path}: cannot be read ({cause.strerror}): check the path") from None
    files = (*stored.files, path.absolute())
    return replace(stored, weights=checked_weights(graph, arrays, str(path)), seen=seen, files=files, builtin="")


def _builtin(name: str, names: Sequence[str] | None, dialect: str | None) -> StoredModel:
    """A list of names sets the number of classes."""
    published = published_names(name)
    spec = ModelSpec.preset(name, num_classes=len(names or published), dialect=dialect)
    if spec.detection.num_classes != len(published):
        return StoredModel(spec, {}, source=name)
    return StoredModel(with_names(spec, published, name), {}, source=name, builtin=name)


def _from_file(path: Path, dialect: str | None) -> tuple[StoredModel, Path | None]:
    """Give the model, and the weights that belong to it if they are in another file."""
    suffix = path.suffix.lower()
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        if os.path.isdir(path):  # noqa: PTH112
            raise CfgError(f"{path}: this is a folder: name the model's file in it, such as best.safetensors or a cfg")
        mend = "check the path" if suffix[1:].isalpha() else suggest(path.name[:60], ARCHITECTURES)
        raise CfgError(f"{path}: there is no such file, and no built-in model of that name: {mend}")
    _refuse_pickle(path)
    if suffix in _WHOLE_MODELS:
        return replace(_whole_model(path), source=str(path), files=(path.absolute(),)), None
    if suffix in _BARE_WEIGHTS:
        return _from_file(_description_of(path), dialect)[0], path
    if suffix == ".json":
        spec = parse_spec(read_text(path, SpecError), str(path), SpecError)
    else:
        spec = ModelSpec.from_cfg(path, dialect=dialect)
    beside = next(filter(Path.is_file, map(path.with_suffix, _BARE_WEIGHTS)), None)
    return StoredModel(spec, {}, source=str(path), files=(path.absolute(),)), beside


def _description_of(weights: Path) -> Path:
    """Darknet names what it trains after the cfg, with an ending such as `_final` or `_2000`."""
    stems = weights.stem, re.sub(r"(?<=.)_(final|last|best|ema|\d+)$", "", weights.stem)
    for path in (weights.with_name(stem + suffix) for stem in stems for suffix in (".cfg", ".json")):
        if path.is_file():
            return path
    model = stems[1] if stems[1] in ARCHITECTURES else "MODEL.cfg"
    raise CfgError(
        f"{weights}: weights do not describe their network, and there is no {weights.stem}.cfg beside them: "
        f"give the cfg or a built-in name as the model, as in `{model} --weights {weights}`"
    )


def _whole_model(path: Path) -> StoredModel:
    match path.suffix.lower():
        case ".onnx":
            return read_onnx(path)
        case ".params":
            from yolosdk.formats.gluoncv_params import read_gluoncv

            return read_gluoncv(path)
    return read_checkpoint(path, with_state=False).stored


def _read_weights(path: Path, stored: StoredModel) -> tuple[Mapping[str, Any], int]:
    suffix = path.suffix.lower()
    _refuse_pickle(path)
    if suffix == ".npz":
        return read_npz(path, stored.spec.graph), 0
    if suffix == ".safetensors" and not is_checkpoint(read_safetensors(path, lambda _: False)[0]):
        return read_safetensors(path, lambda _: True)[1], 0
    if suffix not in _WHOLE_MODELS:  # Backbones end in a number, as darknet53.conv.74 does.
        return read_darknet_weights(path, stored.spec)
    own = _whole_model(path)
    if own.spec.graph.tensor_shapes() == stored.spec.graph.tensor_shapes() and _meaning(own) != _meaning(stored):
        raise WeightsError(
            f"{path}: it was trained with other anchors, box coding or input normalisation than "
            f"{stored.source or 'this model'} has, so its boxes would be wrong: give it as the model, not as --weights"
        )
    return own.weights, own.seen


def _meaning(stored: StoredModel) -> object:
    """What gives the same weights other detections."""
    spec = stored.spec
    heads = [(head.anchors.own_px, head.coding, head.class_activation) for head in spec.detection.heads]
    return heads, spec.preprocessing.mean, spec.preprocessing.std


def _refuse_pickle(path: Path) -> None:
    if path.suffix.lower() in _PICKLES:
        raise WeightsError(
            f"{path}: this is a pickle, which can run code and is never opened: "
            "save its arrays as .npz or .safetensors, and give them as --weights with a cfg"
        )


def _in_dialect(stored: StoredModel, dialect: str | None) -> StoredModel:
    if dialect is None or (name := find_dialect(dialect).name) == stored.spec.dialect:
        return stored
    if name == "opencv":
        return replace(stored, spec=as_in_opencv(stored.spec))
    raise ConfigError(
        f"{stored.source or 'the spec'}: it holds its own settings, those of {stored.spec.dialect}, and the dialect "
        f"{name} is a way to read a cfg: leave the dialect out"
    )
