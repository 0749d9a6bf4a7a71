"""Darknet's `.weights`: a header, then floats with no names, shapes or lengths. Only the size can be checked."""

import math
import struct
import warnings
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolosdk.backend import Weights
from yolosdk.errors import CfgError, WeightsError, YoloSdkWarning
from yolosdk.spec import Convolution, Graph, ModelSpec, Output, read_graph, split_name

IMAGENET_CLASSES = 1000
_LONG_HEADER = struct.Struct("<3iQ")
_SHORT_HEADER = struct.Struct("<3iI")


class Header(NamedTuple):
    version: str
    size: int
    seen: int


def read_darknet_weights(path: Path, spec: ModelSpec) -> tuple[Weights, int]:
    """Give the tensors of all layers, or of those that a backbone or classifier file holds, and `seen`."""
    graph, size = spec.graph, path.stat().st_size
    with path.open("rb") as file:
        header = _header(file.read(64), size, path, graph)
        count = _usable_bytes(path, size - header.size, header, spec) // 4
        file.seek(header.size)
        floats = np.fromfile(file, "<f4", count)
    weights, start = {}, 0
    for name, shape in graph.tensor_shapes().items():
        stop = start + math.prod(shape)
        if stop <= len(floats):
            weights[name] = floats[start:stop].reshape(shape)
        start = stop
    return weights, header.seen


def write_darknet_weights(path: Path, graph: Graph, weights: Weights, seen: int) -> None:
    with path.open("wb") as file:
        file.write(_LONG_HEADER.pack(0, 2, 0, seen))
        for name in graph.tensor_shapes():
            file.write(np.ascontiguousarray(weights[name], "<f4").data)


def _layer_ends(graph: Graph) -> dict[int, int]:
    """For each layer with tensors, the bytes after the header up to its end."""
    ends, total = {}, 0
    for name, shape in graph.tensor_shapes().items():
        total += 4 * math.prod(shape)
        ends[split_name(name)[0]] = total
    return ends


def _header(start: bytes, size: int, path: Path, graph: Graph) -> Header:
    if len(start) >= _SHORT_HEADER.size:
        major, minor, revision, _ = _SHORT_HEADER.unpack_from(start)
        layout = _LONG_HEADER if 10 * major + minor >= 2 else _SHORT_HEADER
        if 0 <= major < 1000 and 0 <= minor < 1000 and len(start) >= layout.size:
            return Header(f"{major}.{minor}.{revision}", layout.size, layout.unpack_from(start)[3])
    if start.startswith(b"version https://git-lfs"):
        cause = "it is a Git LFS pointer: run `git lfs pull`"
    elif start.lstrip().startswith(b"<"):
        cause = "it is a web page: download the file itself"
    elif size < _LONG_HEADER.size:
        cause = f"it is {'cut short' if size else 'empty'}: download or copy it again"
    else:
        cause = "it does not start as Darknet's weights do: check that it is the right file"
    raise WeightsError(f"{path}: {_sizes(graph, size - _LONG_HEADER.size, _LONG_HEADER.size)}; {cause}")


def _usable_bytes(path: Path, found: int, header: Header, spec: ModelSpec) -> int:
    ends = _layer_ends(spec.graph)
    if found == max(ends.values(), default=0):
        return found
    # Weights for other classes can end on a layer boundary by chance, so that cause is looked for first.
    classes = _fitting_classes(spec, found)
    if classes is None and found in ends.values():
        return found
    if (last := _classifier_backbone(path, found, spec.graph)) is not None:
        warnings.warn(
            f"{path}: these are a classifier's weights: layers 0 to {last} are taken, and the rest is left out",
            YoloSdkWarning,
            stacklevel=2,
        )
        return ends[last]
    other_header = _LONG_HEADER.size + _SHORT_HEADER.size - header.size
    if found + header.size - other_header in ends.values():
        cause = (
            f"its header says version {header.version}, whose `seen` has {header.size - 12} bytes, but it was written "
            f"with {other_header - 12}, which would shift every weight by one float: "
            f"set its second int32 to {2 if other_header == _LONG_HEADER.size else 1}"
        )
    elif classes is not None:
        cause = (
            f"that size fits {classes} classes, and the model has {spec.detection.num_classes}: load the weights with "
            "their own cfg; training then replaces the heads to suit the dataset"
        )
    else:
        cause = (
            "it is cut short, or belongs to another cfg: download it again, or give the cfg that it was trained with"
        )
        cause = cause.removeprefix("it is cut short, or ") if found > max(ends.values(), default=0) else cause
    raise WeightsError(f"{path}: {_sizes(spec.graph, found, header.size)}; {cause}")


def _sizes(graph: Graph, found: int, header_size: int) -> str:
    ends = _layer_ends(graph)
    expected = max(ends.values(), default=0)
    unfinished = [index for index, end in ends.items() if end > found]
    where = f"the data ends in layer {unfinished[0]}" if unfinished else f"{found - expected:,} bytes are left over"
    return f"expected {expected + header_size:,} bytes, found {found + header_size:,}: {where}"


def _fitting_classes(spec: ModelSpec, found: int) -> int | None:
    """Give the number of classes for which this network's tensors would have `found` bytes."""
    graph, shapes, per_class = spec.graph, spec.graph.tensor_shapes(), 0
    for index, head in zip(graph.outputs, spec.detection.heads, strict=True):
        kernel = shapes.get(f"{index - 1}.weight", (0, 0))
        per_class += 4 * len(head.anchors.mask) * (math.prod(kernel[1:]) + 1)
    more, rest = divmod(found - 4 * sum(map(math.prod, shapes.values())), per_class)
    classes = spec.detection.num_classes + more
    return classes if rest == 0 and classes > 0 else None


def _classifier_backbone(path: Path, found: int, graph: Graph) -> int | None:
    """Give the last layer that a classifier's file shares with `graph`: by its cfg, or as one for ImageNet."""
    ends, cfg = _layer_ends(graph), path.with_suffix(".cfg")
    try:
        own = read_graph(cfg)
    except CfgError:
        own = None
    if own and not isinstance(own.layers[own.outputs[0]], Output) and found in _layer_ends(own).values():
        ours, theirs = graph.tensor_shapes(), own.tensor_shapes()
        agreed = list(takewhile(lambda pair: pair[0] == pair[1], zip(ours.items(), theirs.items(), strict=False)))
        agreed_bytes = min(found, 4 * sum(math.prod(shape) for (_, shape), _ in agreed))
        return max((index for index, end in ends.items() if end <= agreed_bytes), default=None)
    for index, end in ends.items():
        layer = graph.layers[index]
        if isinstance(layer, Convolution) and found - end == 4 * IMAGENET_CLASSES * (layer.filters + 1):
            return index
    return None
