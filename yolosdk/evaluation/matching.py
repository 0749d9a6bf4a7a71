"""PASCAL VOC's matching, for all images and classes at once."""

from typing import NamedTuple

import numpy as np

from yolosdk.data.dataset import ANY_CLASS
from yolosdk.evaluation.tables import Results, Truths, overlap, pairs


class Verdicts(NamedTuple):
    """bool [N] each. A detection that is neither met a difficult object or lies in an ignore region."""

    hit: np.ndarray
    false: np.ndarray


class Matcher:
    """Each detection meets the object of its image and class that it overlaps most, whether that is taken or not.

    Of equal overlaps the first object wins. Of equal confidences the earlier row wins, as in VOC's kit.

    Args:
        extra: What is added to each side of a box.
        any_class: Let a detection meet objects of all classes.
    """

    def __init__(self, found: Results, truths: Truths, extra: float, *, any_class: bool = False) -> None:
        self._truths = truths
        self.order = np.argsort(-found.confidence, kind="stable")
        """The detections' rows by falling confidence."""
        self.nearest = np.zeros(len(found), np.int64)
        """Each detection's object, where it overlaps any."""
        self._iou, self._ignored_share = np.zeros(len(found)), np.zeros(len(found))

        keys = [one.image if any_class else one.image * truths.num_classes + one.class_id for one in (found, truths)]
        for rows, objects in pairs(*keys):
            iou = overlap(found.xyxy.take(rows, 0), truths.xyxy.take(objects, 0), extra)
            starts = np.flatnonzero(np.diff(rows, prepend=-1))
            self._iou[rows[starts]] = np.maximum.reduceat(iou, starts)
            best = np.where(iou == self._iou[rows], objects, len(truths))
            self.nearest[rows[starts]] = np.minimum.reduceat(best, starts)

        for rows, regions in pairs(found.image, truths.regions.image):
            region_class = truths.regions.class_id[regions]
            applies = (region_class == ANY_CLASS) | (region_class == found.class_id[rows])
            rows, regions = rows[applies], regions[applies]
            inside = overlap(found.xyxy[rows], truths.regions.xyxy[regions], extra, of_first=True)
            np.maximum.at(self._ignored_share, rows, inside)

    def judge(self, threshold: float) -> Verdicts:
        """An overlap of exactly `threshold`, which must be above 0, is a match."""
        close = self.order[self._iou[self.order] >= threshold]
        difficult = self._truths.difficult[self.nearest[close]]
        claims = close[~difficult]
        hit = np.zeros(len(self.order), bool)
        hit[claims[np.unique(self.nearest[claims], return_index=True)[1]]] = True
        false = ~hit & (self._ignored_share < threshold)
        false[close[difficult]] = False
        return Verdicts(hit, false)
