"""One resampling from an image to its place on the canvas, and the same mapping for its boxes."""

from typing import NamedTuple

import cv2
import numpy as np

from yolosdk.data.augment.config import Augmentation
from yolosdk.data.augment.placement import Rect

INTERPOLATIONS = (cv2.INTER_NEAREST_EXACT, cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_AREA, cv2.INTER_LANCZOS4)


class Axis(NamedTuple):
    """Along one axis: whole pixels of the image that are spread over whole pixels of the canvas.

    No placement rotates, so the warp is a resize of a crop, which is several times faster than a general one.
    """

    source: slice
    target: slice
    mirrored: bool

    def map(self, edges: np.ndarray) -> np.ndarray:
        """Move each box's low and high edge, [N, 2]."""
        factor = (self.target.stop - self.target.start) / (self.source.stop - self.source.start)
        offsets = self.source.stop - edges[:, ::-1] if self.mirrored else edges - self.source.start
        return self.target.start + offsets * factor


def warp(
    pixels: np.ndarray, boxes: np.ndarray, rect: Rect, out: np.ndarray, config: Augmentation, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw `pixels` at `rect` on `out`, mirrored by chance, and fill the rest.

    Returns:
        The boxes [N, 4] in the pixels of `out`, clipped to what is shown; and the share of each that is left, [N].
    """
    across = _axis(rect.left, rect.width, pixels.shape[1], out.shape[1], rng.random() < config.flip)
    down = _axis(rect.top, rect.height, pixels.shape[0], out.shape[0], rng.random() < config.flip_vertical)
    if across is None or down is None:
        _fill(out, pixels, config)
        return np.zeros_like(boxes), np.zeros(len(boxes))

    shown = out[down.target, across.target]
    if shown.shape != out.shape:
        _fill(out, pixels, config)
    interpolation = INTERPOLATIONS[rng.integers(5)] if config.interpolation == "random" else cv2.INTER_LINEAR
    cv2.resize(pixels[down.source, across.source], shown.shape[1::-1], dst=shown, interpolation=interpolation)
    if across.mirrored or down.mirrored:
        cv2.flip(shown, -1 if across.mirrored and down.mirrored else int(across.mirrored), dst=shown)

    clipped, visible = np.empty_like(boxes), np.ones(len(boxes))
    for column, axis in enumerate((across, down)):
        whole = axis.map(boxes[:, column::2])
        clipped[:, column::2] = part = whole.clip(axis.target.start, axis.target.stop)
        visible *= (part[:, 1] - part[:, 0]) / np.maximum(whole[:, 1] - whole[:, 0], 1e-12)
    return clipped, visible


def _axis(start: float, length: float, image_side: int, canvas_side: int, mirrored: bool) -> Axis | None:
    """Give None where no pixel of the image is on the canvas."""
    low, high = max(round(start), 0), min(round(start + length), canvas_side)
    if low >= high:
        return None
    first = 0 if start >= 0 else min(round(-start * image_side / length), image_side - 1)
    last = min(max(round((canvas_side - start) * image_side / length), first + 1), image_side)
    source = slice(image_side - last, image_side - first) if mirrored else slice(first, last)
    return Axis(source, slice(low, high), mirrored)


def _fill(out: np.ndarray, pixels: np.ndarray, config: Augmentation) -> None:
    colour = cv2.mean(pixels[::8]) if config.fill == "image_mean" else np.multiply(config.fill, 255)
    # Copying a row is far quicker than broadcasting three bytes.
    out[0] = np.rint(colour[: out.shape[2]])
    out[1:] = out[0].copy()
