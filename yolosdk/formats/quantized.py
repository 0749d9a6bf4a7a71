"""A model that runs in INT8."""

from dataclasses import dataclass

from yolosdk.formats.stored import StoredModel


@dataclass(frozen=True)
class QuantizedModel(StoredModel):
    """Batch norm is folded. The weights are float32, and are rounded to bytes when a network is written."""

    ranges: tuple[tuple[float, float], ...] = ()
    """The lowest and highest value of each feature map that is held in bytes, in the order of the network."""
