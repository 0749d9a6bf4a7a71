"""The originals' ways to resize an image, in NumPy."""

from functools import lru_cache
from typing import Literal

import numpy as np

from yolosdk.backend.network import FIXED_ONE
from yolosdk.spec import Size

Kernel = Literal["aligned", "linear", "cubic", "area"]


def resize(pixels: np.ndarray, size: Size, interpolation: str) -> np.ndarray:
    """Resize uint8 [H, W, C] as `Preprocessing.interpolation` says. Darknet's way gives float32, the others uint8."""
    height, width = pixels.shape[:2]
    if (height, width) == size:
        return pixels
    if interpolation == "aligned":
        return _filtered(pixels, size, "aligned")
    if interpolation == "gluoncv" and (size[0] - height) * (size[1] - width) > 0:
        smooth = _filtered(pixels, size, "cubic" if size[0] > height else "area")
        # OpenCV rounds ties to even, except where it halves an image.
        rounded = np.floor(smooth + 0.5) if (height, width) == (2 * size[0], 2 * size[1]) else np.rint(smooth)
        return rounded.clip(0, 255).astype(np.uint8)
    return _fixed_point(pixels, size)


def bilinear_taps(source: int, target: int, interpolation: str) -> tuple[np.ndarray, np.ndarray]:
    """Give the places and the weights along one axis, as `Fitting` holds them."""
    places, weights = _taps("aligned" if interpolation == "aligned" else "linear", source, target, 1)
    return np.ascontiguousarray(places.T, np.int64), np.ascontiguousarray(weights.T, np.float32)


def _filtered(pixels: np.ndarray, size: Size, kernel: Kernel) -> np.ndarray:
    height, width, channels = pixels.shape
    places, weights = _taps(kernel, height, size[0], 1)
    rows = _blend(pixels.reshape(height, -1), places, weights[:, :, None], 0)
    return _blend(rows, *_taps(kernel, width, size[1], channels), 1).reshape(*size, channels)


def _fixed_point(pixels: np.ndarray, size: Size) -> np.ndarray:
    """OpenCV's INTER_LINEAR, bit for bit: columns first, and with its shifts."""
    height, width, channels = pixels.shape
    rows, row_weights = _taps("linear", height, size[0], 1)
    used, rows = np.unique(rows, return_inverse=True)
    columns, weights = _taps("linear", width, size[1], channels)
    wide = _blend(pixels.reshape(height, -1)[used], columns, weights, 1) >> 4
    upper, lower = ((wide[at] * by[:, None]) >> 16 for at, by in zip(rows.reshape(2, -1), row_weights, strict=True))
    return ((upper + lower + 2) >> 2).astype(np.uint8).reshape(*size, channels)


def _blend(values: np.ndarray, places: np.ndarray, weights: np.ndarray, axis: int) -> np.ndarray:
    total = None
    for place, weight in zip(places, weights, strict=True):
        term = values.take(place, axis, mode="wrap").astype(weights.dtype, copy=False)
        term *= weight
        total = term if total is None else np.add(total, term, out=total)
    assert total is not None
    return total


@lru_cache(256)
def _taps(kernel: Kernel, source: int, target: int, channels: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the places and the weights that make each value along one axis, both [taps, target * channels]."""
    steps, ratio = np.arange(target), source / target
    if kernel == "area":
        places = np.floor(steps * ratio) + np.arange(int(ratio) + 2)[:, None]
        weights = (np.minimum(places + 1, (steps + 1) * ratio) - np.maximum(places, steps * ratio)).clip(0) / ratio
    else:
        aligned = kernel == "aligned"
        centres = np.linspace(0, source - 1, target) if aligned else ((steps + 0.5) * ratio - 0.5).astype(np.float32)
        places = np.floor(centres) + np.array([-1, 0, 1, 2] if kernel == "cubic" else [0, 1])[:, None]
        gap = np.abs(places - centres)
        weights = _cubic(gap) if kernel == "cubic" else 1 - gap
    weights = np.rint(weights * FIXED_ONE).astype(np.int32) if kernel == "linear" else weights.astype(np.float32)
    places = places.clip(0, source - 1).astype(np.intp)[:, :, None] * channels + np.arange(channels)
    return places.reshape(len(places), -1), weights.repeat(channels, 1)


def _cubic(gap: np.ndarray) -> np.ndarray:
    """Keys' kernel with a = -0.75."""
    return np.where(gap <= 1, (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2)
