"""From one image's raw heads to the boxes that pass the threshold. Only those slots are decoded."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolosdk.backend.numpy_ops import NumpyOps
from yolosdk.inference.nms import best, warn_of_non_finite
from yolosdk.ops.coding import class_probability, decode_boxes, probability
from yolosdk.spec import DetectionSpec, Head

OPS = NumpyOps()


class Candidates(NamedTuple):
    xyxy: np.ndarray
    """[N, 4], in the input's pixels."""
    scores: np.ndarray
    class_ids: np.ndarray


def find_candidates(
    spec: DetectionSpec, heads: Sequence[np.ndarray], conf: float, classes: np.ndarray | None, most: int
) -> Candidates:
    """Give a row for each slot and class whose score is above `conf`.

    Args:
        heads: float32 [A * (5 + K), H, W], with any strides.
        classes: The classes that are wanted, or None for all.
        most: Of each head, only the best so many rows are needed.
    """
    with np.errstate(all="ignore"):
        parts = [_of_head(head, raw, conf, classes, most) for head, raw in zip(spec.heads, heads, strict=True)]
    found = [part for part in parts if part is not None]
    if not found:
        return Candidates(np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.int64))
    return found[0] if len(found) == 1 else Candidates(*map(np.concatenate, zip(*found, strict=True)))


def _of_head(head: Head, raw: np.ndarray, conf: float, classes: np.ndarray | None, most: int) -> Candidates | None:
    raw = raw.reshape(len(head.anchors.mask), -1, *raw.shape[1:])
    # Written so that a NaN passes, and is counted below.
    anchor, row, column = (~(raw[:, 4] <= _least_objectness(head, conf))).nonzero()
    if not len(anchor):
        return None
    fields = raw[anchor, :, row, column].T[None]
    scores = (probability(OPS, head.coding, fields[:, 4:5]) * class_probability(OPS, head, fields[:, 5:]))[0].T
    if (broken := np.isnan(scores)).any():
        warn_of_non_finite(int(broken.any(1).sum()))
    if classes is not None:
        scores = scores[:, classes]
    flat = scores.reshape(-1)
    passed = np.flatnonzero(flat > conf)
    if len(passed) > most:
        passed = passed[best(flat[passed], most)]
    slot, class_ids = np.divmod(passed, scores.shape[1])
    slots = np.empty((1, 5, len(anchor)), np.float32)
    slots[0, 0], slots[0, 1], slots[0, 4] = column, row, head.stride
    slots[0, 2:4] = np.array(head.anchors.own_px, np.float32)[anchor].T
    xyxy = np.concatenate(decode_boxes(OPS, head.coding, fields, slots).corners(), 1)[0].T
    return Candidates(xyxy[slot], flat[passed], class_ids if classes is None else classes[class_ids])


def _least_objectness(head: Head, conf: float) -> float:
    """Give a raw objectness up to which no score passes, less a margin for rounding."""
    if head.class_activation == "linear" or conf <= 0:
        return -math.inf
    conf = min(conf, 0.99)
    return (conf if head.coding.new_coords else math.log(conf / (1 - conf))) - 1e-3
