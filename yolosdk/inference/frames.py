"""A decoded picture with its origin, and a handle on its pixels that does not keep them in memory."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from yolosdk.inference.sources import Input


@dataclass(frozen=True)
class Frame:
    origin: Input
    pixels: np.ndarray = field(repr=False)
    """uint8 [H, W, 3], RGB and upright."""
    read_again: Callable[[], np.ndarray] | None = None
    number: int | None = None
    """From 0 in a video, skipped frames included. None for a still image."""
    time: float | None = None
    """Seconds since the first frame."""
    rate: Fraction | None = None
    skipped: int = 0
    """The frames of a live source that were passed over since the one before."""


class Recall:
    """Gives pixels: from memory while something else still holds them, and afterwards from their file."""

    def __init__(self, read_again: Callable[[], np.ndarray], pixels: np.ndarray | None = None) -> None:
        self._read_again = read_again
        self._held = None if pixels is None else weakref.ref(pixels)

    def __call__(self) -> np.ndarray:
        pixels = None if self._held is None else self._held()
        return self._read_again() if pixels is None else pixels

    def __reduce__(self) -> tuple[Any, ...]:
        # Results cross process boundaries, and a weak reference cannot.
        return Recall, (self._read_again,)
