"""Changes of colour on 8-bit pixels, in place."""

import math

import cv2
import numpy as np

from yolosdk.data.augment.config import Augmentation

LEVELS = np.arange(256)
HUE_STEPS = 180
"""OpenCV's 8-bit hue makes a full turn in this many."""
RGB_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
YIQ_TO_RGB = np.linalg.inv(RGB_TO_YIQ)


def recolour(pixels: np.ndarray, config: Augmentation, rng: np.random.Generator) -> None:
    """Change uint8 [H, W, 3 or 1]. Grey pixels change only in exposure and brightness."""
    if config.colour == "linear":
        _in_rgb(pixels, config, rng)
    elif config.hue or config.saturation != 1 or config.exposure != 1:
        _in_hsv(pixels, config, rng)


def _in_hsv(pixels: np.ndarray, config: Augmentation, rng: np.random.Generator) -> None:
    turn = round(rng.uniform(-config.hue, config.hue) * HUE_STEPS)
    saturation, exposure = (
        np.minimum(LEVELS * rng.uniform(1, limit) ** (1 if rng.random() < 0.5 else -1) + 0.5, 255).astype(np.uint8)
        for limit in (config.saturation, config.exposure)
    )
    if pixels.shape[2] == 1:
        cv2.LUT(pixels, exposure, dst=pixels)
        return
    hue = ((LEVELS + turn) % HUE_STEPS).astype(np.uint8)
    hsv = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV)
    cv2.LUT(hsv, np.dstack([hue, saturation, exposure]), dst=hsv)
    cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB, dst=pixels)


def _in_rgb(pixels: np.ndarray, config: Augmentation, rng: np.random.Generator) -> None:
    """All four changes are linear, so they make one matrix."""
    limits = [255 * config.brightness, config.exposure - 1, config.saturation - 1, 2 * math.pi * config.hue]
    changes = rng.uniform(-1, 1, 4) * limits * (rng.random(4) < 0.5)
    if not changes.any():
        return
    offset, gain, chroma, angle = changes[0], max(1 + changes[1], 0), max(1 + changes[2], 0), changes[3]
    cos, sin = chroma * math.cos(angle), chroma * math.sin(angle)
    mixing = YIQ_TO_RGB @ [[1, 0, 0], [0, cos, -sin], [0, sin, cos]] @ RGB_TO_YIQ if pixels.shape[2] == 3 else np.eye(1)
    cv2.transform(pixels, gain * np.column_stack([mixing, np.full(len(mixing), offset)]), dst=pixels)
