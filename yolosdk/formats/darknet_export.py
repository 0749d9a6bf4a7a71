"""A model as Darknet and OpenCV 4 take it: `.weights`, with a cfg and names of the same stem."""

import warnings
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from yolosdk.errors import CfgError, OutputError, YoloSdkWarning
from yolosdk.files import read_text, replacing
from yolosdk.formats.darknet_weights import write_darknet_weights
from yolosdk.formats.stored import StoredModel
from yolosdk.spec import Convolution, Layer, Multiply, Route, Shortcut, split_name
from yolosdk.spec.cfg import cfg_text


def write_darknet(stored: StoredModel, path: Path) -> list[Path]:
    cfg_path, names_path = path.with_suffix(".cfg"), path.with_suffix(".names")
    normalises = (stored.spec.preprocessing.mean, stored.spec.preprocessing.std) != ((0, 0, 0), (1, 1, 1))
    if normalises:
        stored = _with_normalising_layer(stored)
    try:
        body, gaps = cfg_text(stored.spec, normalises_itself=normalises)
    except CfgError as cause:
        raise OutputError(f"{path}: {cause}: export .onnx or .safetensors instead") from None
    names = _names_text(stored, names_path)
    _protect(stored, path, cfg_path, names_path, names)
    with replacing(cfg_path) as new_cfg, replacing(path) as new_weights:
        write_darknet_weights(new_weights, stored.spec.graph, stored.weights, stored.seen)
        # Darknet crashes on CRLF.
        new_cfg.write_text(f"{_signature(body, names)}\n{body}", encoding="utf-8", newline="\n")
        if _present_text(names_path) != names:
            stored.protect_sources(names_path)
            with replacing(names_path) as new_names:
                new_names.write_text(names, encoding="utf-8", newline="\n")
    if gaps:
        message = f"{cfg_path}: Darknet's detections can differ from yolosdk's: {'; '.join(gaps)}"
        warnings.warn(message, YoloSdkWarning, stacklevel=2)
    return [path, cfg_path, names_path]


def _with_normalising_layer(stored: StoredModel) -> StoredModel:
    """Put a 1x1 convolution in front. Folding the mean into a padded convolution would be wrong at the border."""
    spec = stored.spec
    factors, offsets = spec.preprocessing.affine(spec.channels)
    first = Convolution(filters=spec.channels, stop_backward=True, rate_scale=0)
    weights = {
        "0.bias": np.array(offsets, np.float32),
        "0.weight": np.diag(255 * np.array(factors)).astype(np.float32)[:, :, None, None],
    }
    for name, array in stored.weights.items():
        index, role = split_name(name)
        weights[f"{index + 1}.{role}"] = array
    spec = spec.replace(
        graph=spec.graph.replace(layers=(first, *map(_shifted, spec.graph.layers))),
        preprocessing=spec.preprocessing.replace(mean=(0, 0, 0), std=(1, 1, 1)),
    )
    return replace(stored, spec=spec, weights=weights)


def _shifted(layer: Layer) -> Layer:
    if isinstance(layer, Route | Shortcut | Multiply):
        return layer.replace(sources=tuple(source + 1 for source in layer.sources))
    if isinstance(layer, Convolution) and layer.shares is not None:
        return layer.replace(shares=layer.shares + 1)
    return layer


def _names_text(stored: StoredModel, path: Path) -> str:
    for name in stored.spec.class_names:
        if not name.strip() or "\n" in name or "\r" in name:
            raise OutputError(f"{path}: the class name {name!r} is not one line of text: give others with --names")
    return "".join(f"{name}\n" for name in stored.spec.class_names)


def _signature(body: str, names: str) -> str:
    """The cfg's first line. It tells an untouched export, which a later one may replace, from a user's own files."""
    return f"# Written by yolosdk. Check of this file and the names: {zlib.crc32((body + names).encode()):08x}"


def _protect(stored: StoredModel, weights: Path, cfg: Path, names: Path, new_names: str) -> None:
    stored.protect_sources(cfg)
    first, _, body = _present_text(cfg).partition("\n")
    if first == _signature(body, _present_text(names)):
        return
    for path in (weights, cfg, names):
        if path.exists() and path.stat().st_size and not (path == names and _present_text(names) == new_names):
            raise OutputError(
                f"{path}: exporting {weights.name} would replace this file, which is not an untouched export: "
                "choose another name, or move the file"
            )


def _present_text(path: Path) -> str:
    try:
        return read_text(path, CfgError)
    except CfgError:
        return ""
