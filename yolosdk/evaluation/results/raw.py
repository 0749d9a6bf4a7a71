"""Detections as a file states them, before they are tied to a dataset."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from yolosdk.files import MIB

MAX_BYTES = 2048 * MIB


@dataclass(frozen=True)
class RawResults:
    images: list[str]
    """What each detection calls its image."""
    classes: list[str]
    numbers: np.ndarray
    """float64 [N, 5]"""
    place: Callable[[int], str]
    """Where a detection stands, for messages."""
    columns: str | None
    """What the numbers are, in pixels. None where the format leaves the order and the unit open."""
    images_by: Literal["id", "file"] = "file"
    """What the format is meant to call images by."""
    classes_by: Literal["name", "category", "any"] = "any"
    """`category` is COCO's id. `any` is a name, or a number from 0."""
