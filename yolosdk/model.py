"""What users call: `load`, and the `Model` that it gives."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from yolosdk.backend import Backend, Capability, Network, Weights, get_backend
from yolosdk.files import StrPath
from yolosdk.formats import StoredModel, read_model, write_model
from yolosdk.spec import ModelSpec, Size

if TYPE_CHECKING:
    from yolosdk.evaluation import Scores
    from yolosdk.inference import Detections, Detector


def load(
    source: StrPath | ModelSpec,
    weights: StrPath | Mapping[str, np.ndarray] | None = None,
    *,
    names: StrPath | Sequence[str] | None = None,
    dialect: str | None = None,
    imgsz: Size | int | None = None,
    backend: str | Backend | None = None,
    device: str | None = None,
    compile: bool | Literal["auto"] | None = None,
    config: StrPath | None = None,
) -> "Model":
    """Open a cfg, a checkpoint, a spec file, an export or a built-in name.

    Args:
        weights: A file, or arrays by name. Beside a cfg, weights and names are found by its stem.
        imgsz: Another input size: one side, or (height, width).
        backend: By default the config file's, else `YOLOSDK_BACKEND`, else the best one installed for each job.
    """
    stored = read_model(source, weights=weights, names=names, dialect=dialect)
    if imgsz is not None:
        stored = replace(stored, spec=stored.spec.resized(imgsz))
    return Model(stored, backend=backend, device=device, compile=compile, config=config)


class Model:
    """A detector with its weights. A framework is imported only when a job needs one."""

    def __init__(self, stored: StoredModel, *, backend: str | Backend | None = None, **backend_options: Any) -> None:
        self._stored, self._backend, self._backend_options = stored, backend, backend_options
        self._live: Network | None = None
        self._detector: Detector | None = None
        self._lock = Lock()

    @property
    def spec(self) -> ModelSpec:
        return self._stored.spec

    @property
    def names(self) -> tuple[str, ...]:
        return self.spec.class_names

    @property
    def stored(self) -> StoredModel:
        """The description with the present weights, including any change made through `native`."""
        return self._stored if self._live is None else replace(self._stored, weights=self._live.weights())

    @property
    def weights(self) -> Weights:
        return self.stored.weights

    def backend(self, needs: Capability = "network") -> Backend:
        """Give the backend that does this job."""
        if isinstance(self._backend, Backend):
            return self._backend
        return get_backend(self._backend, needs=needs, **self._backend_options)

    def detector(self) -> "Detector":
        from yolosdk.inference import Detector

        with self._lock:
            if self._detector is None:
                self._detector = Detector.build(self._stored.complete(), self.backend())
            return self._detector

    def predict(
        self, source: Any, *, stream: bool = False, **options: Any
    ) -> "list[Detections] | Iterator[Detections]":
        from yolosdk.inference import predict

        results = predict(self.detector(), source, **options)
        return results if stream else list(results)

    def evaluate(self, data: Any, **options: Any) -> "Scores":
        from yolosdk.data import open_dataset
        from yolosdk.evaluation import evaluate

        return evaluate(self.detector(), open_dataset(data), **options)

    def export(self, path: StrPath, **options: Any) -> list[Path]:
        return write_model(self.stored.complete(), path, **options)
