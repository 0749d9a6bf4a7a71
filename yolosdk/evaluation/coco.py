"""COCO's average precision and recall, computed by hotcoco."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from yolosdk.data.dataset import ANY_CLASS
from yolosdk.evaluation.protocol import COCO_MAX_DETECTIONS, Curve, Measured, Protocol
from yolosdk.evaluation.tables import Results, Table, Truths, areas, pairs

SIZES = ("small", "medium", "large")
BEYOND_ALL_SIZES = 1e12
"""COCO ignores an object whose area is outside the range at hand, which is just what a difficult one needs."""


def measure_coco(found: Results, truths: Truths, protocol: Protocol, image_ids: Sequence[str]) -> Measured:
    own = protocol.iou_thresholds
    thresholds = list(own if 0.5 in own else (*own, 0.5))
    limit = protocol.max_detections or COCO_MAX_DETECTIONS
    limits = [lower for lower in (1, 10) if lower < limit] + [limit]
    tables = _accumulated(found, truths, thresholds, limits, image_ids)
    precision = np.asarray(tables["precision"])[..., -1]  # [threshold, recall, class, size]
    recall = np.asarray(tables["recall"])[: len(own)]  # [threshold, class, size, limit]

    summary = {"map75": _mean(precision[5, :, :, 0])} if len(own) > 1 else {}
    summary |= {f"map_{size}": _mean(precision[: len(own), ..., index]) for index, size in enumerate(SIZES, 1)}
    summary |= {f"mar{most}": _mean(recall[:, :, 0, index]) for index, most in enumerate(limits)}
    summary |= {f"mar_{size}": _mean(recall[:, :, index, -1]) for index, size in enumerate(SIZES, 1)}
    by_class = np.moveaxis(precision[..., 0], 2, 0)
    return Measured(
        [_mean(table[: len(own)]) for table in by_class],
        [_mean(table[thresholds.index(0.5)]) for table in by_class],
        [Curve(np.linspace(0, 1, 101), table[0].copy()) if table[0, 0] >= 0 else None for table in by_class],
        summary,
    )


def _mean(values: np.ndarray) -> float | None:
    """COCO writes -1 where there is no object to find."""
    defined = values[values >= 0]
    return float(defined.mean()) if defined.size else None


def _accumulated(
    found: Results, truths: Truths, thresholds: list[float], limits: list[int], image_ids: Sequence[str]
) -> Any:
    from hotcoco import COCO, COCOeval

    number = _image_numbers(image_ids)
    crowds = _crowds(found, truths)
    objects = COCO.from_arrays(
        [{"id": index + 1, "width": 0, "height": 0} for index in range(truths.num_images)],
        [{"id": index + 1, "name": str(index)} for index in range(truths.num_classes)],
        number[np.concatenate([truths.image, crowds.image])],
        np.concatenate([truths.class_id, crowds.class_id]) + 1,
        np.concatenate([truths.xywh, crowds.xywh]),
        area=np.concatenate([np.where(truths.difficult, BEYOND_ALL_SIZES, truths.area), areas(crowds.xyxy)]),
        iscrowd=np.repeat([0, 1], [len(truths), len(crowds)]),
    )
    rows = np.column_stack([number[found.image], found.xywh, found.confidence, found.class_id + 1])
    evaluator = COCOeval(objects, objects.load_res(rows), "bbox")
    evaluator.params.iou_thrs, evaluator.params.max_dets = thresholds, limits
    evaluator.evaluate()
    evaluator.accumulate()
    return evaluator.eval


def _image_numbers(image_ids: Sequence[str]) -> np.ndarray:
    """Number the images from 1. COCO breaks ties of confidence by image id, so numeric ids keep their order."""
    order = list(range(len(image_ids)))
    if all(text.isdecimal() for text in image_ids):
        order.sort(key=lambda index: (len(image_ids[index]), image_ids[index]))
    return np.argsort(order) + 1


def _crowds(found: Results, truths: Truths) -> Table:
    """A region for any class becomes a crowd of each class that was detected in its image."""
    regions = truths.regions
    general = np.flatnonzero(regions.class_id == ANY_CLASS)
    rows = [np.flatnonzero(regions.class_id != ANY_CLASS)]
    classes = [regions.class_id[rows[0]]]
    if len(general):
        images, detected = np.divmod(np.unique(found.image * truths.num_classes + found.class_id), truths.num_classes)
        for first, second in pairs(regions.image[general], images):
            rows.append(general[first])
            classes.append(detected[second])
    chosen = np.concatenate(rows)
    return Table(regions.image[chosen], np.concatenate(classes), regions.xyxy[chosen])
