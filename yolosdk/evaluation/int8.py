"""Quantising a model on a user's images, and measuring what that costs."""

import os
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolosdk.backend import get_backend
from yolosdk.data import Dataset, open_dataset, read_image
from yolosdk.errors import ConfigError, DataError, YoloSdkWarning
from yolosdk.evaluation.run import evaluate
from yolosdk.evaluation.scores import Scores
from yolosdk.files import StrPath
from yolosdk.formats import StoredModel
from yolosdk.formats.onnx import require
from yolosdk.formats.quantized import QuantizedModel
from yolosdk.inference import Detector
from yolosdk.inference.preprocess import place, preprocess
from yolosdk.inference.sources import find_inputs
from yolosdk.progress import note, track
from yolosdk.spec import ModelSpec

CALIBRATION_IMAGES = 128
NOTABLE_LOSS = 0.02
Reader = Callable[..., np.ndarray]


class Int8Report(NamedTuple):
    before: Scores
    after: Scores

    def __str__(self) -> str:
        before, after = self.before.map50 * 100, self.after.map50 * 100
        return f"AP50 on {self.after.images} images: {before:.1f} before, {after:.1f} in INT8 ({after - before:+.1f})"


def quantize_and_score(stored: StoredModel, data: Any, path: StrPath) -> tuple[QuantizedModel, Int8Report | None]:
    """Calibrate on a dataset or on bare images, for an export to `path`. Where there are labels, report the loss."""
    if Path(path).suffix.lower() != ".onnx":
        raise ConfigError(f"{path}: only .onnx can hold INT8: use that suffix, or leave out --int8")
    stored.protect_sources(Path(path))
    dataset, readers = _opened(data)
    quantized = quantize(stored, readers)
    if dataset is None:
        return quantized, None
    backend = get_backend("onnx", device="cpu")
    try:
        report = Int8Report(*(evaluate(Detector.build(model, backend), dataset) for model in (stored, quantized)))
    except DataError as cause:
        note(f"The mAP lost in INT8 is not measured. {cause}")
        return quantized, None
    note(str(report))
    if report.before.map50 - report.after.map50 > NOTABLE_LOSS:
        warnings.warn("this network loses much in INT8: prefer float32 or --half", YoloSdkWarning, stacklevel=2)
    return quantized, report


def quantize(stored: StoredModel, readers: Sequence[Reader]) -> QuantizedModel:
    """Calibrate on images spread evenly over those given. Each reader takes `channels`, and gives the pixels."""
    require("onnx", "onnxruntime")
    from yolosdk.formats.onnx import calibration

    chosen = np.linspace(0, len(readers) - 1, min(len(readers), CALIBRATION_IMAGES)).round().astype(int)
    batches = (_as_input(stored.spec, readers[index]) for index in track(chosen, "Calibrating", len(chosen)))
    return calibration.quantize(stored, batches)


def _as_input(spec: ModelSpec, read: Reader) -> np.ndarray:
    pixels, rules = read(channels=spec.channels), spec.preprocessing
    return preprocess([pixels], [place(pixels.shape[:2], spec.input_size, rules.fit)], rules)


def _opened(data: Any) -> tuple[Dataset | None, list[Reader]]:
    if isinstance(data, list | tuple | np.ndarray):
        return None, _images(data)
    try:
        dataset = open_dataset(data)
    except DataError as cause:
        try:
            images = _images(data) if isinstance(data, str | os.PathLike) else []
        except DataError:
            images = []
        if not images:
            raise
        note(f"Calibrating on images alone, so the mAP lost is not measured. {cause}")
        return None, images
    return dataset, [sample.read for sample in dataset.splits.get("train") or dataset.split("all")]


def _images(source: Any) -> list[Reader]:
    inputs = [each for each in find_inputs(source) if each.kind in ("image", "pixels")]
    return [partial(read_image, each.target) for each in inputs]
