"""The originals' ways to resize an image, in NumPy."""

from functools import lru_cache
from typing import Literal

import numpy as np

from yolosdk.backend.network import FIXED_ONE
from yolosdk.spec import Size

Kernel = Literal["aligned", "linear", "cubic", "area"]
BAND = 1 << 16
"""About so many values are made at once. Larger temporaries leave the cache, and come from the system as new pages."""


def resize(pixels: np.ndarray, size: Size, interpolation: str) -> np.ndarray:
    """Resize uint8 [H, W, C] as `Preprocessing.interpolation` says. Darknet's way gives float32, the others uint8."""
    height, width = pixels.shape[:2]
    pixels = np.ascontiguousarray(pixels)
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


def bilinear_taps(source: Size, target: Size, interpolation: str) -> list[np.ndarray]:
    """Give the places and the weights of the rows, and of the columns, as `Fitting` holds them."""
    kernel: Kernel = "aligned" if interpolation == "aligned" else "linear"
    taps = *_row_taps(kernel, source[0], target[0]), *_taps(kernel, source[1], target[1], 1)
    return [np.ascontiguousarray(each.T, dtype) for each, dtype in zip(taps, [np.int64, np.float32] * 2, strict=True)]


def _filtered(pixels: np.ndarray, size: Size, kernel: Kernel) -> np.ndarray:
    height, width, channels = pixels.shape
    source, result = pixels.reshape(height, -1), np.empty((size[0], size[1] * channels), np.float32)
    (rows, row_weights), columns = _row_taps(kernel, height, size[0]), _taps(kernel, width, size[1], channels)
    for band in _bands(source, result):
        result[band] = _blend(_blend(source, rows[:, band], row_weights[:, band, None], 0), *columns, 1)
    return result.reshape(*size, channels)


def _fixed_point(pixels: np.ndarray, size: Size) -> np.ndarray:
    """OpenCV's INTER_LINEAR, bit for bit: columns first, and with its shifts."""
    height, width, channels = pixels.shape
    source, result = pixels.reshape(height, -1), np.empty((size[0], size[1] * channels), np.uint8)
    (rows, row_weights), columns = _row_taps("linear", height, size[0]), _taps("linear", width, size[1], channels)
    for band in _bands(source, result):
        own = rows[:, band]
        if height > 2 * size[0]:
            used, own = source[own.ravel()], np.arange(own.size).reshape(2, -1)
        else:
            used, own = source[own[0, 0] : own[1, -1] + 1], own - own[0, 0]
        wide = _blend(used, *columns, 1)
        wide >>= 4
        terms = wide.take(own, 0)
        terms *= row_weights[:, band, None]
        terms >>= 16
        result[band] = (terms[0] + terms[1] + 2) >> 2
    return result.reshape(*size, channels)


def _bands(source: np.ndarray, result: np.ndarray) -> list[slice]:
    step = max(1, BAND // max(source.shape[1], result.shape[1]))
    return [slice(start, start + step) for start in range(0, len(result), step)]


def _blend(values: np.ndarray, places: np.ndarray, weights: np.ndarray, axis: int) -> np.ndarray:
    total = None
    for place, weight in zip(places, weights, strict=True):
        term = values.take(place, axis, mode="wrap").astype(weights.dtype, copy=False)
        term *= weight
        total = term if total is None else np.add(total, term, out=total)
    assert total is not None
    return total


def _row_taps(kernel: Kernel, source: int, target: int) -> tuple[np.ndarray, np.ndarray]:
    places, weights = _taps(kernel, source, target, 1)
    # At some heights Darknet's float32 falls short of the last row, and leaves it black. Its scores depend on that.
    last = np.float32(target - 1)
    if kernel == "aligned" and last and last * (np.float32(source - 1) / last) < source - 1:
        weights = weights * (np.arange(target) < last)
    return places, weights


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
