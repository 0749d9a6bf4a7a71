"""From an image to the network's input, and from boxes in that input back to the image."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from yolosdk.backend.network import LETTERBOX_FILL, Fitting
from yolosdk.inference.resize import bilinear_taps, resize
from yolosdk.spec import Preprocessing, Size


class Placement(NamedTuple):
    """Where an image lies in the network's input. Sizes are (height, width)."""

    image: Size
    canvas: Size
    content: Size

    @property
    def corner(self) -> Size:
        """The content's first row and column."""
        return (self.canvas[0] - self.content[0]) // 2, (self.canvas[1] - self.content[1]) // 2

    def to_input(self, xyxy: np.ndarray) -> np.ndarray:
        factor, shift = self._mapping()
        return xyxy / factor + shift

    def to_image(self, xyxy: np.ndarray) -> np.ndarray:
        factor, shift = self._mapping()
        return (xyxy - shift) * factor

    def _mapping(self) -> np.ndarray:
        """As in Darknet, boxes are shifted by half of the gap, though pixels are shifted by a whole number."""
        sides = list(zip(self.image, self.canvas, self.content, strict=True))[::-1] * 2
        return np.array([(image / content, (canvas - content) / 2) for image, canvas, content in sides], np.float32).T


def place(image: Size, input_size: Size, fit: str, *, stride: int | None = None) -> Placement:
    """Fit an image into the input. With `stride`, the input first shrinks to about the image's shape."""
    (height, width), (rows, columns) = image, input_size
    wide = columns * height < rows * width
    inner = (max(1, height * columns // width), columns) if wide else (rows, max(1, width * rows // height))
    if stride is not None:
        input_size = math.ceil(inner[0] / stride) * stride, math.ceil(inner[1] / stride) * stride
    return Placement(image, input_size, inner if fit == "letterbox" else input_size)


@lru_cache(256)
def fitting(placement: Placement, interpolation: str) -> Fitting:
    """Describe a bilinear preprocessing, for a network that does it itself."""
    before = placement.corner
    after = np.subtract(placement.canvas, placement.content) - before
    taps = bilinear_taps(placement.image, placement.content, interpolation)
    return Fitting._make([*taps, np.array([*before, *after], np.int64)])


def preprocess(images: Sequence[np.ndarray], placements: Sequence[Placement], rules: Preprocessing) -> np.ndarray:
    """Turn uint8 [H, W, C] images, whose placements share one canvas, into the float32 batch [B, H, W, C]."""
    channels = images[0].shape[2]
    batch = np.empty((len(images), *placements[0].canvas, channels), np.float32)
    for canvas, pixels, placement in zip(batch, images, placements, strict=True):
        (top, left), (height, width) = placement.corner, placement.content
        if placement.content != placement.canvas:
            canvas.fill(LETTERBOX_FILL)
        canvas[top : top + height, left : left + width] = resize(pixels, placement.content, rules.interpolation)
    # Whole rows at a time, since NumPy is slow over an axis of three.
    factor, offset = np.tile(np.array(rules.affine(channels), np.float32), batch.shape[2])
    rows = batch.reshape(-1, len(factor))
    rows *= factor
    if offset.any():
        rows += offset
    return batch
