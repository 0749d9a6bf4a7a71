"""The result of an evaluation."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from yolosdk.data import Dataset, Sample
from yolosdk.errors import DataError
from yolosdk.evaluation import diagnostics
from yolosdk.evaluation.coco import measure_coco
from yolosdk.evaluation.protocol import Protocol
from yolosdk.evaluation.tables import Results, Truths
from yolosdk.evaluation.voc import measure_voc
from yolosdk.files import StrPath


class Scores:
    """Scores run from 0 to 1. A class without objects has None, and is left out of every mean.

    Attributes:
        map: The protocol's own figure: COCO's mean over ten IoU thresholds, or VOC's AP at one.
        map50: The mean AP at IoU 0.5, whatever threshold was asked for.
        per_class: What `map` is the mean of, by class name.
        summary: COCO's further figures, such as `map75` and `map_small`.
        conf: The detector's confidence threshold, where it is known.
    """

    def __init__(
        self,
        results: Results,
        dataset: Dataset,
        split: str,
        samples: Sequence[Sample],
        rules: Protocol,
        conf: float | None = None,
    ) -> None:
        self.results, self.dataset, self.split, self.samples = results, dataset, split, samples
        self.rules, self.protocol, self.images, self.conf = rules, rules.name, len(samples), conf
        self._truths = Truths.of([sample.as_stated for sample in samples], len(dataset.names))
        if self._truths.difficult.all():
            raise DataError(f"{dataset.source}: split {split!r} has no objects to find: score a split that has labels")
        if rules.name == "coco":
            measured = measure_coco(results, self._truths, rules, [sample.id for sample in samples])
        else:
            measured = measure_voc(results, self._truths, rules)
        self.objects: dict[str, int] = self._by_name(self._truths.counts().tolist())
        self.per_class: dict[str, float | None] = self._by_name(measured.ap)
        self.per_class50: dict[str, float | None] = self._by_name(measured.ap50)
        self.curves, self.summary = self._by_name(measured.curves), measured.summary
        self.map = fmean(ap for ap in measured.ap if ap is not None)
        self.map50 = fmean(ap for ap in measured.ap50 if ap is not None)

    def _by_name(self, values: Sequence[Any]) -> dict[str, Any]:
        """A class whose name an earlier one has is told apart by its number."""
        named: dict[str, Any] = {}
        for index, (name, value) in enumerate(zip(self.dataset.names, values, strict=True)):
            named[f"{name} ({index})" if name in named else name] = value
        return named

    def __repr__(self) -> str:
        return f"Scores(protocol={self.protocol!r}, images={self.images}, map50={self.map50:.4f}, map={self.map:.4f})"

    @cached_property
    def best_f1(self) -> diagnostics.OperatingPoint | None:
        """The confidence threshold with the best F1 over all classes, or None where nothing is hit."""
        return diagnostics.best_f1(self.results, self._truths, self.rules)

    def confusion(self, conf: float | None = None) -> np.ndarray:
        """Count by [true class, detected class], with the background last. `conf` defaults to that of the best F1."""
        if conf is None:
            conf = self.best_f1.confidence if self.best_f1 else -np.inf
        return diagnostics.confusion(self.results, self._truths, self.rules, conf)

    def rows(self) -> list[dict[str, Any]]:
        """Give the per-class table. Precision and recall are those at the threshold of the best F1."""
        nothing = [0] * len(self.objects)
        point = self.best_f1
        hits, false = (point.hits.tolist(), point.false_positives.tolist()) if point else (nothing, nothing)
        return [
            {
                "class": name,
                "objects": objects,
                "precision": right / (right + wrong) if right + wrong else None,
                "recall": right / objects if objects else None,
                "ap50": self.per_class50[name],
                "ap": self.per_class[name],
            }
            for (name, objects), right, wrong in zip(self.objects.items(), hits, false, strict=True)
        ]

    def to_json(self) -> dict[str, Any]:
        point = self.best_f1
        return {
            "protocol": self.protocol,
            "images": self.images,
            "map50": self.map50,
            "map": self.map,
            "per_class": self.per_class,
            "per_class50": self.per_class50,
            **self.summary,
            "split": self.split,
            "iou_thresholds": [round(threshold, 6) for threshold in self.rules.iou_thresholds],
            "conf": self.conf,
            "best_f1": point and {key: getattr(point, key) for key in ("confidence", "f1", "precision", "recall")},
        }

    def save(self, folder: StrPath) -> list[Path]:
        """Write the scores, the per-class table, the curves and the confusion matrix into a folder."""
        from yolosdk.evaluation.report import write_report

        return write_report(self, Path(folder))
