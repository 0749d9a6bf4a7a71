"""From a cfg's sections to typed layers."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, get_args

from yolosdk.errors import suggest
from yolosdk.spec.cfg.keys import REFUSED_SECTIONS
from yolosdk.spec.cfg.sections import Section
from yolosdk.spec.dialects import Dialect
from yolosdk.spec.layers import (
    Activation,
    AvgPool,
    Connected,
    Convolution,
    Dropout,
    Layer,
    MaxPool,
    Multiply,
    Output,
    Reorg,
    ReorgMode,
    Route,
    Shortcut,
    Softmax,
    Upsample,
)

SECTIONS = ("convolutional", "connected", "maxpool", "avgpool", "route", "shortcut", "upsample", "reorg", "reorg3d",
            "dropout", "sam", "scale_channels", "softmax", "yolo", "region")  # fmt: skip
REORG_MODES: dict[tuple[str, bool], ReorgMode] = {
    ("reorg", False): "darknet",
    ("reorg", True): "offset_major",
    ("reorg3d", False): "offset_major",
    ("reorg3d", True): "darknet",
}
"""By section and `reverse`. Each of the two sections reverses the other, and not itself."""


def refuse_section(section: Section) -> None:
    if section.name in REFUSED_SECTIONS:
        purpose = REFUSED_SECTIONS[section.name]
        raise section.error(None, f"this section serves {purpose}, and is not supported: use a model without it")
    if section.name not in SECTIONS:
        raise section.error(None, f"unknown section: {suggest(section.name, SECTIONS)}")


def read_layer(section: Section, index: int, dialect: Dialect) -> Layer:
    with section.blamed():
        frozen = section.integer("stopbackward", 0)
        return _layer(section, index, dialect).replace(
            stop_backward=frozen == 1 if dialect.extended else bool(frozen),
            rate_scale=section.number("learning_rate", 1, 0),
        )


def layer_strides(layers: Sequence[Layer]) -> list[Fraction]:
    """Give the input pixels for each column of each layer's output. They do not depend on the input size."""
    strides = {-1: Fraction(1)}
    for index, layer in enumerate(layers):
        stride = strides[layer.sources[0] if isinstance(layer, Route | Multiply) else index - 1]
        if isinstance(layer, Convolution | MaxPool):
            stride *= layer.stride[1]
        elif isinstance(layer, Upsample) or (isinstance(layer, Reorg) and layer.inverse):
            stride /= layer.stride
        elif isinstance(layer, Reorg):
            stride *= layer.stride
        # The bounds lie far beyond any input size. They keep a hostile cfg from making numbers of any length.
        strides[index] = min(stride, Fraction(1 << 20)).limit_denominator(1 << 20)
    return [strides[index] for index in range(len(layers))]


def _layer(section: Section, index: int, dialect: Dialect) -> Layer:
    match section.name:
        case "convolutional":
            return _convolution(section, index)
        case "connected":
            return Connected(
                filters=section.integer("output", 1, 1),
                batch_norm=section.flag("batch_normalize"),
                activation=_activation(section, "logistic"),
            )
        case "maxpool":
            size = section.integer("size", section.integer("stride", 1, 1), 1)
            return MaxPool(size=size, stride=_strides(section), padding=section.integer("padding", size - 1, 0))
        case "avgpool":
            return AvgPool()
        case "route":
            return Route(
                sources=_sources(section, "layers", index),
                groups=section.integer("groups", 1, 1),
                group_id=section.integer("group_id", 0, 0),
            )
        case "shortcut":
            return _shortcut(section, index)
        case "upsample":
            return Upsample(stride=section.integer("stride", 2, 1), scale=section.number("scale", 1))
        case "reorg" | "reorg3d":
            inverse = section.flag("reverse")
            mode = REORG_MODES[section.name, inverse]
            return Reorg(stride=section.integer("stride", 1, 1), mode=mode, inverse=inverse)
        case "dropout":
            return Dropout(probability=section.number("probability", 0.2 if dialect.extended else 0.5))
        case "sam" | "scale_channels":
            return _multiply(section, index)
        case "softmax":
            return Softmax()
    return Output(kind="yolo" if section.name == "yolo" else "region")


def _convolution(section: Section, index: int) -> Convolution:
    size = section.integer("size", 1, 1)
    padding = section.integer("padding", 0, 0)
    padding = size // 2 if section.flag("pad") else padding
    dilation = section.integer("dilation", 1, 1)
    dilation = dilation if size > 1 else 1
    if dilation > 1 and 2 * padding != size - 1:
        raise section.error("dilation", "Darknet's shapes are right only with an odd size and pad=1: set those")
    batch_norm = [section.flag("batch_normalize"), section.flag("cbn")]
    return Convolution(
        filters=section.integer("filters", 1, 1),
        size=size,
        stride=_strides(section),
        padding=padding * dilation,
        dilation=dilation,
        groups=section.integer("groups", 1, 1),
        batch_norm=any(batch_norm),
        activation=_activation(section, "logistic"),
        shares=_source(section, "share_index", index) if section.has("share_index") else None,
    )


def _shortcut(section: Section, index: int) -> Shortcut:
    weights = section.choice("weights_type", "none", ("none", "per_feature", "per_layer", "per_channel"))
    normalization = section.choice("weights_normalization", "none", ("none", "relu", "avg_relu", "softmax"))
    return Shortcut(
        sources=_sources(section, "from", index),
        activation=_activation(section, "linear"),
        alpha=section.number("alpha", 1),
        beta=section.number("beta", 1),
        weights=weights.replace("per_layer", "per_feature"),
        normalization="none" if weights == "none" else normalization.removeprefix("avg_"),
    )


def _multiply(section: Section, index: int) -> Multiply:
    activation = _activation(section, "linear")
    if activation in ("mish", "swish", "hard_mish"):
        raise section.error("activation", f"Darknet does not apply it in [{section.name}]: use another")
    section.flag("scale_wh")  # The shapes say the same.
    kind: Any = section.name
    return Multiply(kind=kind, sources=(_source(section, "from", index),), activation=activation)


def _activation(section: Section, default: Activation) -> Activation:
    return section.choice("activation", default, get_args(Activation))


def _strides(section: Section) -> tuple[int, int]:
    stride = section.integer("stride", 1, 1)
    return section.integer("stride_y", stride, 1), section.integer("stride_x", stride, 1)


def _sources(section: Section, key: str, index: int) -> tuple[int, ...]:
    section.require(key)
    sources = tuple(source + index if source < 0 else source for source in section.integers(key))
    for source in sources:
        if not 0 <= source < index:
            raise section.error(key, f"layer {index} cannot read layer {source}: name a layer that comes before it")
    return sources


def _source(section: Section, key: str, index: int) -> int:
    first, *others = _sources(section, key, index)
    if others:
        raise section.error(key, "name one layer")
    return first
