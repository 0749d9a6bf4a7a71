"""How a detector does at one confidence threshold: the best one by F1, and what is confused there."""

from typing import NamedTuple

import numpy as np

from yolosdk.evaluation.matching import Matcher
from yolosdk.evaluation.protocol import Protocol
from yolosdk.evaluation.tables import Results, Truths


class OperatingPoint(NamedTuple):
    """What keeping the detections with at least this confidence gives, over all classes together."""

    confidence: float
    f1: float
    precision: float
    recall: float
    hits: np.ndarray
    """By class."""
    false_positives: np.ndarray


def best_f1(found: Results, truths: Truths, protocol: Protocol) -> OperatingPoint | None:
    """Give None where nothing is hit. Of thresholds with equal F1, the highest wins."""
    matcher = Matcher(found, truths, protocol.extra_px)
    verdicts = matcher.judge(protocol.iou)
    if not verdicts.hit.any():
        return None
    hits, false = (np.cumsum(flags[matcher.order]) for flags in verdicts)
    confidence, objects = found.confidence[matcher.order], truths.counts().sum()
    # A threshold cannot part detections of equal confidence.
    f1 = np.where(np.diff(confidence, append=-np.inf) < 0, 2 * hits / (hits + false + objects), 0)
    best = f1.argmax()
    kept = found.confidence >= confidence[best]
    return OperatingPoint(
        float(confidence[best]),
        float(f1[best]),
        float(hits[best] / (hits[best] + false[best])),
        float(hits[best] / objects),
        *(np.bincount(found.class_id[flags & kept], minlength=truths.num_classes) for flags in verdicts),
    )


def confusion(found: Results, truths: Truths, protocol: Protocol, confidence: float) -> np.ndarray:
    """Count by [true class, detected class]. The last row holds false detections, and the last column missed objects.

    Hits are matched first. An object that is left is then confused with a false detection that overlaps it enough.
    """
    found = found[found.confidence >= confidence]
    background = truths.num_classes
    matrix = np.zeros((background + 1, background + 1), np.int64)
    missed = ~truths.difficult
    for any_class in (False, True):
        matcher = Matcher(found, truths, protocol.extra_px, any_class=any_class)
        hit, false = matcher.judge(protocol.iou)
        if any_class:
            hit[hit] = missed[matcher.nearest[hit]]
            false = ~hit
        np.add.at(matrix, (truths.class_id[matcher.nearest[hit]], found.class_id[hit]), 1)
        missed[matcher.nearest[hit]] = False
        found = found[false]
    matrix[background, :background] = np.bincount(found.class_id, minlength=background)
    matrix[:background, background] = np.bincount(truths.class_id[missed], minlength=background)
    return matrix
