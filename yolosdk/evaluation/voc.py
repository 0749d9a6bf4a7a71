"""PASCAL VOC's average precision, in its 11-point and all-point forms."""

from collections.abc import Callable

import numpy as np

from yolosdk.evaluation.matching import Matcher
from yolosdk.evaluation.protocol import Curve, Measured, Protocol
from yolosdk.evaluation.tables import Results, Truths


def measure_voc(found: Results, truths: Truths, protocol: Protocol) -> Measured:
    matcher = Matcher(found, truths, protocol.extra_px)
    # The narrowest type lets NumPy sort by radix.
    classes = found.class_id.astype(np.min_scalar_type(truths.num_classes))
    ranked = matcher.order[np.argsort(classes[matcher.order], kind="stable")]
    average: Callable[[Curve], float] = _eleven_point if protocol.name == "voc07" else _all_point

    def curves_at(threshold: float) -> list[Curve | None]:
        hit, false = matcher.judge(threshold)
        counted = ranked[(hit | false)[ranked]]
        ends = np.cumsum(np.bincount(classes[counted], minlength=truths.num_classes))
        by_class = zip(np.split(hit[counted], ends[:-1]), truths.counts(), strict=True)
        return [_curve(hits, objects) if objects else None for hits, objects in by_class]

    curves = {threshold: curves_at(threshold) for threshold in {protocol.iou, 0.5}}
    ap, ap50 = ([None if curve is None else average(curve) for curve in curves[at]] for at in (protocol.iou, 0.5))
    return Measured(ap, ap50, curves[protocol.iou], {})


def _curve(hits: np.ndarray, objects: int) -> Curve:
    """Give the envelope at each hit of one class's ranked detections. Between hits, precision only falls."""
    ranks = np.flatnonzero(hits) + 1
    found = np.arange(1, len(ranks) + 1)
    return Curve(found / objects, np.maximum.accumulate((found / ranks)[::-1])[::-1])


def _all_point(curve: Curve) -> float:
    return float(np.diff(curve.recall, prepend=0) @ curve.precision)


def _eleven_point(curve: Curve) -> float:
    # Dividing gives the nearest float to each tenth, as it does for recall; adding up steps of 0.1 does not.
    return float(np.append(curve.precision, 0)[np.searchsorted(curve.recall, np.arange(11) / 10)].mean())
