"""What a caller may choose about detection."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from yolosdk.errors import ConfigError, suggest
from yolosdk.spec import Size


@dataclass(frozen=True)
class DetectOptions:
    conf: float = 0.25
    """Scores must be above this."""
    iou: float | None = None
    """The limit of NMS. By default, the model's."""
    agnostic: bool = False
    """Let boxes of different classes suppress one another."""
    classes: Sequence[int | str] | int | str | None = None
    """Keep only these classes, by name or number."""
    imgsz: Size | int | None = None
    """The network's input size. By default, the model's."""
    rect: bool = False
    """Shrink the input to about each image's shape, which is faster."""
    max_detections: int | None = None
    """By default, the model's limit if it has one."""

    def __post_init__(self) -> None:
        for name, value in (("conf", self.conf), ("iou", 0 if self.iou is None else self.iou)):
            if not (isinstance(value, Real) and 0 <= float(value) <= 1):
                raise ConfigError(f"{name}={value!r}: use a number from 0 to 1")
        most = self.max_detections
        if most is not None and not (isinstance(most, Integral) and int(most) > 0):
            raise ConfigError(f"max_detections={most!r}: use a whole number above 0")

    def class_ids(self, names: Sequence[str]) -> np.ndarray | None:
        """Give the numbers of the wanted classes, or None for all."""
        if self.classes is None:
            return None
        wanted = [self.classes] if isinstance(self.classes, str | int | np.integer) else self.classes
        return np.array(sorted({index for each in wanted for index in _matching(each, names)}), np.int64)


def _matching(wanted: int | str, names: Sequence[str]) -> list[int]:
    """In text, a name comes before a number, since a model of digits may call its class 0 "1"."""
    text = str(wanted).strip()
    if isinstance(wanted, str):
        exact = [index for index, name in enumerate(names) if name == text]
        if found := exact or [index for index, name in enumerate(names) if name.casefold() == text.casefold()]:
            return found
        if not text.removeprefix("-").isdecimal():
            raise ConfigError(f"the model has no class {text!r}: {suggest(text, names)}")
    if not (text.isdecimal() and len(text) < 10 and int(text) < len(names)):
        raise ConfigError(f"the model has no class {text}: use 0 to {len(names) - 1}, or a name")
    return [int(text)]
