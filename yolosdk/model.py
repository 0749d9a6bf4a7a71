"""What users call: `load`, and the `Model` that it gives."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from yolosdk.backend import Backend, Capability, Network, Weights, get_backend
from yolosdk.errors import BackendError
from yolosdk.files import StrPath
from yolosdk.formats import StoredModel, read_model, write_model
from yolosdk.spec import ModelSpec, Size

if TYPE_CHECKING:
    from yolosdk.evaluation import Scores
    from yolosdk.inference import Detections, Detector
    from yolosdk.training import Callback, Outcome, Recipe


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
    return Model(stored, imgsz=imgsz, backend=backend, device=device, compile=compile, config=config)


class Model:
    """A detector with its weights. A framework is imported only when a job needs one."""

    def __init__(
        self,
        stored: StoredModel,
        *,
        imgsz: Size | int | None = None,
        backend: str | Backend | None = None,
        **backend_options: Any,
    ) -> None:
        self._stored = stored if imgsz is None else replace(stored, spec=stored.spec.resized(imgsz))
        self._imgsz, self._backend, self._backend_options = imgsz, backend, backend_options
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
            if self._detector is None and self._live is not None:
                self._detector = Detector(self.spec, self._live)
            if self._detector is None:
                self._stored = self._stored.complete()
                self._detector = Detector.build(self._stored, self.backend())
            return self._detector

    @property
    def native(self) -> Any:
        """The framework's own module. From here on it holds the weights: what changes it changes this model."""
        with self._lock:
            if self._live is None:
                try:
                    backend = self.backend("train")
                except BackendError:  # One that only runs networks was chosen, or is all there is.
                    backend = self.backend()
                self._live, self._detector = (
                    backend.build_network(self.spec.graph, self._stored.complete().weights),
                    None,
                )
            return self._live.native

    @overload
    def predict(self, source: Any, *, stream: Literal[False] = False, **options: Any) -> "list[Detections]": ...
    @overload
    def predict(self, source: Any, *, stream: Literal[True], **options: Any) -> "Iterator[Detections]": ...
    def predict(
        self, source: Any, *, stream: bool = False, **options: Any
    ) -> "list[Detections] | Iterator[Detections]":
        """Detect in files, folders, globs, arrays, PIL images or video, giving a result for each image or frame.

        Args:
            stream: Yield the results one by one, in constant memory, in place of a list.
            options: `conf`, `iou`, `agnostic`, `classes`, `imgsz`, `rect`, `max_detections`, `bgr`, `batch`, `tile`,
                `overlap`, `exif` and `on_error`.
        """
        from yolosdk.inference import predict

        results = predict(self.detector(), source, **options)
        return results if stream else list(results)

    def train(
        self,
        data: Any = None,
        *,
        epochs: float | None = None,
        time: float | None = None,
        out: StrPath | None = None,
        imgsz: Size | int | None = None,
        batch: int | None = None,
        lr: float | None = None,
        freeze: int | None = None,
        recipe: "str | Recipe | None" = None,
        overrides: Mapping[str, Any] | None = None,
        seed: int | None = None,
        scratch: bool = False,
        keep_classes: bool = False,
        resume: bool = False,
        callbacks: "Sequence[Callback]" = (),
        tensorboard: bool = False,
        quiet: bool = False,
    ) -> "Outcome":
        """Train on a dataset's `train` split. This model then becomes the one that scored best on `val`.

        Args:
            epochs: The budget, to which the schedule is fitted. Or give `time`, in seconds.
            out: The run's folder. By default, a new one under `runs`.
            freeze: The layers before this number do not train.
            recipe: `tuned` (the default), `cfg`, or a `Recipe`.
            overrides: Any values of the recipe, as in `{"augmentation.mosaic": 0, "patience": 5}`.
            scratch: Start from random weights.
            keep_classes: Add the dataset's classes to the model's own, which the model labels in the new images.
            resume: Go on with the run in `out`, or with the latest one. If there is none, start it.
        """
        from yolosdk.training import train

        outcome = train(
            self.stored,
            data,
            self.backend("train"),
            epochs=epochs,
            time=time,
            out=out,
            imgsz=imgsz or self._imgsz,
            batch=batch,
            lr=lr,
            freeze=freeze,
            recipe=recipe,
            overrides=overrides,
            seed=seed,
            scratch=scratch,
            keep_classes=keep_classes,
            resume=resume,
            callbacks=callbacks,
            tensorboard=tensorboard,
            quiet=quiet,
        )
        with self._lock:
            self._stored, self._live, self._detector = outcome.model, None, None
        return outcome

    def evaluate(self, data: Any, *, split: str | None = None, protocol: str | None = None, **options: Any) -> "Scores":
        """Score one split under `voc07`, `voc` or `coco`. `yolosdk.evaluation.evaluate` has the further options."""
        from yolosdk.data import open_dataset
        from yolosdk.evaluation import evaluate

        dataset = open_dataset(data)
        return evaluate(self.detector(), dataset, split=split, protocol=protocol, **options)

    def export(self, path: StrPath, *, int8: Any = None, **options: Any) -> list[Path]:
        """Write the model in the format that the suffix names, and give the files that were written.

        Args:
            int8: For `.onnx`: a dataset or images on which to calibrate 8-bit convolutions.
        """
        stored = self.stored
        if int8 is not None:
            from yolosdk.evaluation.int8 import quantize_and_score

            stored, _ = quantize_and_score(stored.complete(), int8, path)
        return write_model(stored, path, **options)
