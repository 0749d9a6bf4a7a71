"""The typed layers of a network. A layer reads the one before it; `sources` are absolute layer numbers."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from yolosdk.spec.base import Frozen

Activation = Literal[
    "linear", "logistic", "relu", "relu6", "leaky", "relie", "ramp", "elu", "selu", "gelu", "tanh", "loggy",
    "hardtan", "lhtan", "plse", "stair", "mish", "hard_mish", "swish",
]  # fmt: skip
ReorgMode = Literal["darknet", "offset_major", "channel_major"]
"""Darknet's `[reorg]`; space-to-depth as in TensorFlow, MXNet and `[reorg3d]`; and as in PyTorch's pixel_unshuffle."""


class BaseLayer(Frozen):
    stop_backward: bool = False
    """Under the `cfg` recipe, this layer and all before it are frozen."""
    rate_scale: NonNegativeFloat = 1
    """Under the `cfg` recipe, this multiplies the layer's learning rate."""


class Convolution(BaseLayer):
    """Convolution with zeros on all four sides, then batch norm or a bias, then the activation."""

    kind: Literal["convolution"] = "convolution"
    filters: PositiveInt
    size: PositiveInt = 1
    stride: tuple[PositiveInt, PositiveInt] = (1, 1)
    """(vertical, horizontal)."""
    padding: NonNegativeInt = 0
    """Pixels on each side, dilation included."""
    dilation: PositiveInt = 1
    groups: PositiveInt = 1
    batch_norm: bool = False
    activation: Activation = "linear"
    shares: NonNegativeInt | None = None
    """An earlier convolution whose tensors, batch norm included, this one uses."""


class Connected(BaseLayer):
    """A dense layer over the input flattened as (channel, row, column). Its output is one pixel."""

    kind: Literal["connected"] = "connected"
    filters: PositiveInt
    batch_norm: bool = False
    activation: Activation = "linear"


class MaxPool(BaseLayer):
    kind: Literal["maxpool"] = "maxpool"
    size: PositiveInt
    stride: tuple[PositiveInt, PositiveInt]
    padding: NonNegativeInt
    """The total for an axis: half of it, rounded down, comes first. Padding never wins."""


class AvgPool(BaseLayer):
    """The mean over all pixels."""

    kind: Literal["avgpool"] = "avgpool"


class Route(BaseLayer):
    """Joins channels: part `group_id` of `groups` equal parts from each source. It does not read the layer before."""

    kind: Literal["route"] = "route"
    sources: tuple[NonNegativeInt, ...] = Field(min_length=1)
    groups: PositiveInt = 1
    group_id: NonNegativeInt = 0


class Shortcut(BaseLayer):
    """Adds the sources to the layer before, on the channels that they have in common.

    A source that is r times larger is sampled at every r-th pixel.
    """

    kind: Literal["shortcut"] = "shortcut"
    sources: tuple[NonNegativeInt, ...] = Field(min_length=1)
    activation: Activation = "linear"
    alpha: float = 1
    """Scales the layer before, on the channels that it shares with the first source."""
    beta: float = 1
    """Scales the sources."""
    weights: Literal["none", "per_feature", "per_channel"] = "none"
    """Learned factors: one for each term (the layer before comes first), or one for each term and channel."""
    normalization: Literal["none", "relu", "softmax"] = "none"
    """Over the terms: max(w, 0.001), or exp(w - largest w), divided by 0.0001 plus the sum of those."""


class Upsample(BaseLayer):
    """Repeats each pixel, then scales."""

    kind: Literal["upsample"] = "upsample"
    stride: PositiveInt = 2
    scale: float = 1


class Reorg(BaseLayer):
    kind: Literal["reorg"] = "reorg"
    stride: PositiveInt
    mode: ReorgMode = "darknet"
    inverse: bool = False


class Dropout(BaseLayer):
    kind: Literal["dropout"] = "dropout"
    probability: float = Field(default=0.5, ge=0, lt=1)


class Multiply(BaseLayer):
    """Multiplies the source by the layer before: of the same shape (`[sam]`), or one pixel or one channel."""

    kind: Literal["sam", "scale_channels"]
    sources: tuple[NonNegativeInt]
    activation: Activation = "linear"


class Softmax(BaseLayer):
    """Over the channels of a one-pixel input."""

    kind: Literal["softmax"] = "softmax"


class Output(BaseLayer):
    """Where a `[yolo]` or `[region]` head stands. The tensor that enters it is an output of the network."""

    kind: Literal["yolo", "region"] = "yolo"


Layer = Annotated[
    Convolution
    | Connected
    | MaxPool
    | AvgPool
    | Route
    | Shortcut
    | Upsample
    | Reorg
    | Dropout
    | Multiply
    | Softmax
    | Output,
    Field(discriminator="kind"),
]
