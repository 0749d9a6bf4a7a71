"""Where an image lands on the canvas. Only geometry is drawn here; no pixel is touched."""

import math
from typing import NamedTuple

import numpy as np

from yolosdk.data.augment.config import Augmentation
from yolosdk.spec import Size

MIN_CROP = 0.05
"""The least share of a side that `side_jitter` keeps, where two edges would cross."""
CROP_IOUS = np.array([0.1, 0.3, 0.5, 0.7, 0.9, 0])
CROP_TRIALS = 50


class Rect(NamedTuple):
    left: float
    top: float
    width: float
    height: float

    def moved(self, right: float, down: float) -> "Rect":
        return Rect(self.left + right, self.top + down, self.width, self.height)


class Placement(NamedTuple):
    rect: Rect
    """The whole image in the canvas's pixels. It may reach beyond the canvas."""
    kept: np.ndarray | None = None
    """bool [N]: the boxes that the placement's own rule lets through."""


def place(image: Size, boxes: np.ndarray, canvas: Size, config: Augmentation, rng: np.random.Generator) -> Placement:
    """Draw a placement for an image with boxes [N, 4] in its own pixels."""
    match config.placement:
        case "none":
            return Placement(_fitted(image, canvas, config.fit))
        case "scale_shift":
            return Placement(_scale_shift(image, canvas, config, rng))
        case "aspect_jitter":
            return Placement(_aspect_jitter(image, canvas, config, rng))
        case "side_jitter":
            return Placement(_showing(_side_jitter(config, rng), (1, 1), _fitted(image, canvas, config.fit)))
        case "expand_crop":
            crop, kept = _constrained_crop(_expanded(image, rng), boxes, rng)
            shown = _fitted((math.ceil(crop.height), math.ceil(crop.width)), canvas, config.fit)
            return Placement(_showing(crop, image, shown), kept)


def _fitted(image: Size, canvas: Size, fit: str) -> Rect:
    (height, width), (rows, columns) = image, canvas
    if fit == "stretch":
        return Rect(0, 0, columns, rows)
    width, height = max(1, min(columns, width * rows // height)), max(1, min(rows, height * columns // width))
    return Rect((columns - width) // 2, (rows - height) // 2, width, height)


def _showing(crop: Rect, image: Size, target: Rect) -> Rect:
    """Give the place of the whole image when a part of it, or a frame around it, fills `target`."""
    across, down = target.width / crop.width, target.height / crop.height
    return Rect(target.left - crop.left * across, target.top - crop.top * down, image[1] * across, image[0] * down)


def _scale_shift(image: Size, canvas: Size, config: Augmentation, rng: np.random.Generator) -> Rect:
    fitted = _fitted(image, canvas, config.fit)
    zoom = math.exp(rng.uniform(math.log(config.scale[0]), math.log(config.scale[1])))
    wider, higher, right, down = rng.uniform(-1, 1, 4).tolist()
    width = fitted.width * zoom * (1 + config.jitter * wider)
    height = fitted.height * zoom * (1 + config.jitter * higher)
    centred = Rect(fitted.left + (fitted.width - width) / 2, fitted.top + (fitted.height - height) / 2, width, height)
    return centred.moved(right * config.shift * canvas[1], down * config.shift * canvas[0])


def _aspect_jitter(image: Size, canvas: Size, config: Augmentation, rng: np.random.Generator) -> Rect:
    wider, higher = (1 + rng.uniform(-config.jitter, config.jitter, 2)).tolist()
    aspect, zoom = image[1] * wider / (image[0] * higher), rng.uniform(*config.scale)
    height = zoom * (canvas[0] if aspect < 1 else canvas[1] / aspect)
    width = height * aspect
    return Rect(rng.random() * (canvas[1] - width), rng.random() * (canvas[0] - height), width, height)


def _side_jitter(config: Augmentation, rng: np.random.Generator) -> Rect:
    """Give the part of the image to show, in fractions of its sides."""
    left, right, top, bottom = rng.uniform(-config.jitter, config.jitter, 4).tolist()
    # The zoom moves the left and top edges by one draw, and the right and bottom edges by another.
    near, far = ((1 - rng.uniform(1 / config.scale[1], 1 / config.scale[0], 2)) / 2).tolist()
    width, height = 1 - left - right - near - far, 1 - top - bottom - near - far
    return Rect(left + near, top + near, max(width, MIN_CROP), max(height, MIN_CROP))


def _expanded(image: Size, rng: np.random.Generator) -> Rect:
    """Give a frame of up to four times the image's size around it, half the time."""
    ratio = rng.uniform(1, 4) if rng.random() < 0.5 else 1
    height, width = image
    return Rect(rng.random() * width * (1 - ratio), rng.random() * height * (1 - ratio), width * ratio, height * ratio)


def _constrained_crop(frame: Rect, boxes: np.ndarray, rng: np.random.Generator) -> tuple[Rect, np.ndarray | None]:
    """SSD's crop: for each IoU limit, the first trial that overlaps every box so much is a candidate, as is the frame.

    One candidate that holds a box's centre is chosen, and boxes whose centres are outside it are dropped.
    """
    scale, shape, across, down = rng.random((4, len(CROP_IOUS), CROP_TRIALS))
    scale = 0.3 + 0.7 * scale
    narrowest, widest = np.maximum(0.5, scale**2), np.minimum(2, scale**-2)
    stretch = np.sqrt(narrowest + shape * (widest - narrowest))
    width, height = frame.width * scale * stretch, frame.height * scale / stretch
    left, top = frame.left + across * (frame.width - width), frame.top + down * (frame.height - height)
    trials = np.stack([left, top, width, height], axis=-1)
    if not len(boxes):
        return Rect(*trials[0, 0].tolist()), None

    x1, y1, x2, y2 = boxes.T[:, :, None, None]
    shared = (np.minimum(x2, left + width) - np.maximum(x1, left)).clip(0)
    shared *= (np.minimum(y2, top + height) - np.maximum(y1, top)).clip(0)
    passed = (shared / ((x2 - x1) * (y2 - y1) + width * height - shared)).min(axis=0) >= CROP_IOUS[:, None]
    candidates = [frame] + [
        Rect(*row[ok.argmax()].tolist()) for row, ok in zip(trials, passed, strict=True) if ok.any()
    ]
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    for choice in rng.permutation(len(candidates)):
        crop = candidates[choice]
        kept = ((centres >= crop[:2]) & (centres < np.add(crop[:2], crop[2:]))).all(axis=1)
        if kept.any():
            return crop, kept
    return frame, None
