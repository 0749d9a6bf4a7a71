"""The features that have no peer, in Python and as commands, on each backend that is installed."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

import yolosdk
from benchmarks.harness import SHARED, Row, Settings, installed_backends, measure, run
from yolosdk.formats import initial_weights
from yolosdk.spec import ModelSpec

TINY = SHARED / "data/models/yolov3-tiny/yolov3-tiny.cfg"
BCCD, VOC100 = SHARED / "data/datasets/bccd", SHARED / "data/datasets/voc100"
PHOTO = next((VOC100 / "JPEGImages").glob("*.jpg"), None)
START_UP_MS = 500


def rows(settings: Settings) -> Iterator[Row]:
    backends = installed_backends("onnx", "torch", "tf", "mxnet")
    with tempfile.TemporaryDirectory() as scratch:
        if "mxnet" not in backends:
            yield from _start_up(settings)
            yield from _files(Path(scratch), settings)
            yield from _data(Path(scratch), settings)
        for name in backends:
            yield from _detection(name, settings)


def _start_up(settings: Settings) -> Iterator[Row]:
    for label, arguments in (
        ("import yolosdk", ["-c", "import yolosdk"]),
        ("yolosdk --help", ["-m", "yolosdk", "--help"]),
    ):
        yield Row(f"`{label}`", measure(lambda each=arguments: _python(*each), settings), "the limit", START_UP_MS, 1)


def _files(folder: Path, settings: Settings) -> Iterator[Row]:
    large = ModelSpec.preset("yolov4", num_classes=80, width=0.125 if settings.quick else 1)
    for name, model in (
        ("yolov3-tiny", yolosdk.load(TINY)),
        ("yolov4", yolosdk.load(large, initial_weights(large.graph))),
    ):
        for suffix in (".weights", ".safetensors", ".onnx"):
            path = folder / f"{name}{suffix}"
            yield Row(f"Export {name} to {suffix}", measure(lambda m=model, p=path: m.export(p), settings, seconds=0.2))
            source = path.with_suffix(".cfg") if suffix == ".weights" else path
            if suffix != ".onnx":
                found = yolosdk.load(source).weights
                assert all(np.array_equal(found[key], tensor) for key, tensor in model.weights.items())
            yield Row(f"Load {name} from {suffix}", measure(lambda s=source: yolosdk.load(s), settings, seconds=0.2))
        yield _command(f"export {name} to .onnx", settings, "export", folder / f"{name}.cfg", folder / "command.onnx")


def _data(folder: Path, settings: Settings) -> Iterator[Row]:
    yield _command("data check, BCCD", settings, "data", "check", BCCD)
    yield _command("data anchors, BCCD", settings, "data", "anchors", BCCD)
    yield _command(
        "data convert, BCCD to COCO", settings, "data", "convert", BCCD, "--out", folder / "coco", "--to", "coco"
    )


def _detection(backend: str, settings: Settings) -> Iterator[Row]:
    model, once = yolosdk.load(TINY, backend=backend, device=settings.device), replace(settings, quick=True)
    yield Row(f"Predict, {backend}: yolov3-tiny, one JPEG", measure(lambda: model.predict(PHOTO), settings))

    def evaluate() -> None:
        assert model.evaluate(VOC100, protocol="voc", quiet=True).map50 > 0.45

    yield Row(f"Evaluate, {backend}: yolov3-tiny, voc100", measure(evaluate, once))
    chosen = ["--backend", backend, "--device", settings.device]
    yield _command(f"predict, {backend}: yolov3-tiny, one JPEG", settings, "predict", TINY, PHOTO, "--json", *chosen)
    yield _command(f"eval, {backend}: yolov3-tiny, voc100", settings, "eval", TINY, VOC100, *chosen)


def _command(label: str, settings: Settings, *arguments: object) -> Row:
    """Time one run, in a new process."""
    timing = measure(lambda: _python("-m", "yolosdk", *arguments), replace(settings, quick=True))
    return Row(f"Command: {label}", timing)


def _python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


if __name__ == "__main__":
    run(rows)
