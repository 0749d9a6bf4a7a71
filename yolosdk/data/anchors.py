"""Anchors by k-means under the distance 1 - IoU, and how well anchors fit boxes."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from yolosdk.data.dataset import Sample
from yolosdk.errors import DataError
from yolosdk.spec import Size

RECALL_IOU = 0.5
MAX_ANCHORS = 256
_SAMPLE = 20_000
_STARTS = 6
_ROUNDS = 60
_CHUNK = 16_384


def box_sizes(samples: Sequence[Sample], input_size: Size, fit: Literal["stretch", "letterbox"]) -> np.ndarray:
    """Give [N, 2], the width and height of every box in the pixels of the network's input."""
    boxed = [sample for sample in samples if len(sample.boxes)]
    if not boxed:
        return np.zeros((0, 2))
    if unsized := next((sample for sample in boxed if not all(sample.size)), None):
        raise DataError(f"{unsized.image}: the image's size is unknown: open the dataset with its images")
    scales = np.divide(input_size[::-1], [sample.size[::-1] for sample in boxed])
    if fit == "letterbox":
        scales = scales.min(axis=1, keepdims=True)
    boxes = np.concatenate([sample.boxes for sample in boxed])
    return (boxes[:, 2:] - boxes[:, :2]) * np.repeat(scales, [len(sample.boxes) for sample in boxed], axis=0)


def fit_anchors(sizes_px: ArrayLike, count: int, seed: int = 0) -> np.ndarray:
    """Cluster box sizes [N, 2] into [count, 2] anchors, small to large. The best of several seeded starts is kept."""
    if not 1 <= count <= MAX_ANCHORS:
        raise DataError(f"cannot fit {count} anchors: use 1 to {MAX_ANCHORS}")
    sizes, random = _checked(sizes_px), np.random.default_rng(seed)
    if len(sizes) > _SAMPLE:
        sizes = sizes[random.choice(len(sizes), _SAMPLE, replace=False)]
    runs = [_cluster(sizes, _spread_out(sizes, count, random)) for _ in range(_STARTS)]
    anchors = max(runs, key=lambda run: run[0])[1]
    return anchors[np.argsort(anchors.prod(axis=1), kind="stable")]


def anchor_quality(sizes_px: ArrayLike, anchors: ArrayLike) -> tuple[float, float]:
    """Give the mean IoU of each box with its best anchor, and the share of boxes for which that is 0.5 or more."""
    sizes, priors = _checked(sizes_px), np.asarray(anchors, np.float64).reshape(-1, 2)
    chunks = np.array_split(sizes, len(sizes) // _CHUNK + 1)
    best = np.concatenate([_shape_iou(priors, chunk).max(axis=0) for chunk in chunks])
    return float(best.mean()), float((best >= RECALL_IOU).mean())


def _checked(sizes_px: ArrayLike) -> np.ndarray:
    sizes = np.asarray(sizes_px, np.float64).reshape(-1, 2)
    sizes = sizes[(np.isfinite(sizes) & (sizes > 0)).all(axis=1)]
    if not len(sizes):
        raise DataError("there are no boxes to fit anchors to: see what `yolosdk data check` finds")
    return sizes


def _shape_iou(anchors: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[A, N], of boxes with a common centre. The long axis is last, where NumPy is quick."""
    widths, heights = np.ascontiguousarray(sizes.T)
    overlap = np.minimum(anchors[:, :1], widths) * np.minimum(anchors[:, 1:], heights)
    return overlap / (anchors[:, :1] * anchors[:, 1:] + widths * heights - overlap)


def _spread_out(sizes: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """k-means++: each next start is likelier where the earlier ones fit badly."""
    anchors, distance = np.empty((count, 2)), np.ones(len(sizes))
    for place in range(count):
        if (total := np.square(distance).sum()) > 1e-12:
            anchors[place] = sizes[random.choice(len(sizes), p=np.square(distance) / total)]
        else:
            # There are fewer distinct sizes than anchors. Equal anchors would compete for the same boxes.
            anchors[place] = sizes[random.integers(len(sizes))] * random.uniform(0.5, 2, 2)
        distance = np.minimum(distance, 1 - _shape_iou(anchors[place : place + 1], sizes)[0])
    return anchors


def _cluster(sizes: np.ndarray, anchors: np.ndarray) -> tuple[float, np.ndarray]:
    """Give the best mean IoU that any round reached, with its anchors."""
    # IoU depends on ratios, so a cluster's centre is the geometric mean of its sizes.
    logarithms = np.log(sizes).T
    best, previous = (0.0, anchors), None
    for _ in range(_ROUNDS):
        fits = _shape_iou(anchors, sizes)
        nearest = fits.argmax(axis=0)
        best = max(best, (float(fits.max(axis=0).mean()), anchors), key=lambda run: run[0])
        if np.array_equal(nearest, previous if previous is not None else ()):
            break
        members = np.bincount(nearest, minlength=len(anchors))[:, None]
        sums = np.stack([np.bincount(nearest, side, len(anchors)) for side in logarithms], axis=1)
        anchors, previous = np.where(members, np.exp(sums / np.maximum(members, 1)), anchors), nearest
    return best
