"""From a JPEG file to boxes, one image at a time, beside OpenCV 4's `dnn` module."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import yolosdk
from benchmarks.harness import SHARED, Row, Settings, measure, run, side_by_side
from yolosdk.spec import Size

MODELS = SHARED / "data/models"
FASTEST, TINY = MODELS / "yolo-fastest/yolo-fastest-1.1.cfg", MODELS / "yolov3-tiny/yolov3-tiny.cfg"
VOC100 = SHARED / "data/datasets/voc100"
CONF, IOU, PEER = 0.25, 0.45, "OpenCV DNN"


class OpenCvDetector:
    """The usual code around OpenCV's importer, with no Python loop over rows."""

    def __init__(self, cfg: Path, size: Size) -> None:
        self._net, self._size = cv2.dnn.readNetFromDarknet(str(cfg), str(cfg.with_suffix(".weights"))), size[::-1]
        self._outputs = self._net.getUnconnectedOutLayersNames()

    def detect(self, path: Path) -> np.ndarray:
        """Give rows of x1, y1, x2, y2, score and class, best first."""
        image = cv2.imread(str(path))
        self._net.setInput(cv2.dnn.blobFromImage(image, 1 / 255, self._size, swapRB=True))
        rows = np.concatenate([head[head[:, 4] > CONF] for head in self._net.forward(self._outputs)])
        slots, classes = np.nonzero(rows[:, 5:] > CONF)
        scores, boxes = rows[slots, 5 + classes], rows[slots, :4] * np.tile(image.shape[1::-1], 2)
        boxes[:, :2] -= boxes[:, 2:] / 2
        kept = np.array(cv2.dnn.NMSBoxesBatched(boxes.tolist(), scores.tolist(), classes.tolist(), CONF, IOU), int)
        boxes[:, 2:] += boxes[:, :2]
        return np.column_stack([boxes, scores, classes])[kept]


def row(
    work: str,
    model: yolosdk.Model,
    peer: OpenCvDetector,
    photos: list[Path],
    target: float,
    settings: Settings,
    **options: Any,
) -> Row:
    timing, peer_ms = side_by_side(
        lambda: [model.predict(photo, **options) for photo in photos], lambda: list(map(peer.detect, photos)), settings
    )
    return Row(work, replace(timing, ms=timing.ms / len(photos)), PEER, peer_ms / len(photos), target)


def check(model: yolosdk.Model, peer: OpenCvDetector, photos: list[Path]) -> None:
    for photo in photos:
        [found], rows = model.predict(photo), peer.detect(photo)
        np.testing.assert_array_equal(found.class_id, rows[:, 5])
        np.testing.assert_allclose(found.confidence, rows[:, 4], atol=1e-3)
        np.testing.assert_allclose(found.xyxy, rows[:, :4].clip(0, [found.width, found.height] * 2), atol=0.1)


def int8_rows(photos: list[Path], devices: list[str], peer: OpenCvDetector, settings: Settings) -> Iterator[Row]:
    """Calibration uses COCO photos, so that none of the scored images takes part."""
    others = sorted((SHARED / "data/datasets/tiny-coco").rglob("*.jpg"))
    original = yolosdk.load(TINY, backend="onnx", device=settings.device)
    before = None if settings.quick else original.evaluate(VOC100, protocol="voc").map50
    with tempfile.TemporaryDirectory() as folder:
        [path] = original.export(Path(folder, "int8.onnx"), int8=others[:2] if settings.quick else others)
        for device in devices:
            model, work = (
                yolosdk.load(path, backend="onnx", device=device),
                f"File to boxes: {TINY.stem}, {device}, INT8, rectangular",
            )
            if before is not None:
                after = model.evaluate(VOC100, protocol="voc", rect=True).map50
                work += f" (AP50 on voc100 {before:.3f} to {after:.3f})"
                assert after >= before - 0.01, work
            yield row(work, model, peer, photos, 2, settings, rect=True)


def rows(settings: Settings) -> Iterator[Row]:
    photos = sorted((VOC100 / "JPEGImages").glob("*.jpg"))[: 2 if settings.quick else 12]
    devices = [settings.device, *(["openvino"] if settings.device == "cpu" and find_spec("openvino") else [])]
    for cfg, target in ((FASTEST, 2), (TINY, 1.25)):
        peer = OpenCvDetector(cfg, yolosdk.load(cfg).spec.input_size)
        for device in devices:
            for dialect in ("opencv", "alexeyab"):
                model = yolosdk.load(cfg, dialect=dialect, backend="onnx", device=device)
                if dialect == "opencv":
                    check(model, peer, photos)
                yield row(f"File to boxes: {cfg.stem}, {device}, {dialect}", model, peer, photos, target, settings)
    yield from int8_rows(photos, devices, peer, settings)
    for device in devices:
        command = [sys.executable, "-m", "yolosdk", "predict", str(TINY), str(photos[0]), "--json", "--device", device]
        start = measure(lambda command=command: subprocess.run(command, check=True, capture_output=True), settings)
        yield Row(f"{TINY.stem}, {device}, a new process to its first result", start, "the limit", 1500, 1)


if __name__ == "__main__":
    run(rows)
