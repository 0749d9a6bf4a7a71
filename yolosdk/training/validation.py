"""Scoring a run's model on `val`, and keeping the best."""

from yolosdk.backend import Backend
from yolosdk.data import Dataset, contact_sheet
from yolosdk.data.drawing import TILE_PX
from yolosdk.evaluation import evaluate
from yolosdk.files import replacing
from yolosdk.formats import StoredModel, fold_batch_norm, read_model
from yolosdk.inference import Detector
from yolosdk.training.folder import RunFolder

PICTURES = 9
MAX_DETECTIONS = 1000
"""For each image. A network that has hardly trained finds many more."""


class Validator:
    def __init__(self, backend: Backend, dataset: Dataset, folder: RunFolder) -> None:
        self._backend, self._dataset, self._folder = backend, dataset, folder
        self._detector: Detector | None = None
        self.best_score = folder.best_score()

    def judge(self, model: StoredModel) -> float:
        """Give the all-point AP50. Of equal models the later becomes `best`."""
        score = evaluate(
            self._running(model), self._dataset, split="val", protocol="voc", max_detections=MAX_DETECTIONS, quiet=True
        ).map50
        if score >= self.best_score:
            self._folder.write_best(model, score)
            self.best_score = score
        return score

    def finish(self) -> StoredModel:
        """Draw what the best model finds in a few of the images, and give that model."""
        model, samples = read_model(self._folder.best), self._dataset.split("val")
        images = [
            samples[index].read(model.spec.channels)
            for index in range(0, len(samples), max(1, len(samples) // PICTURES))[:PICTURES]
        ]
        pictures = [
            found.plot(image, side=TILE_PX)
            for found, image in zip(self._running(model).detect(images), images, strict=True)
        ]
        with replacing(self._folder.path / "detections.jpg") as path:
            contact_sheet(pictures).save(path, quality=90)
        return model

    def _running(self, model: StoredModel) -> Detector:
        """One network serves all validations, so that a framework traces it once."""
        if self._detector is None:
            self._detector = Detector.build(model, self._backend)
        else:
            self._detector.network.assign(fold_batch_norm(model.spec.graph, model.weights)[1])
        return self._detector
