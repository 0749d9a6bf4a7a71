"""Targets, loss and gradient, and reorg, on the CPU: beside pytorchyolo, Darknet's C and the cost of a copy."""

import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

import yolosdk
from benchmarks import darknet_library
from benchmarks.harness import Row, Settings, installed_backends, measure, run, side_by_side
from benchmarks.loss_work import Work, check, ours, pytorchyolo
from yolosdk.spec.cfg import cfg_text

WAYS = [("torch", True, 15), ("torch", False, 5), ("tf", True, 10), ("numpy", False, None)]
"""Backend, whether compiled, and the target."""


def rows(settings: Settings) -> Iterator[Row]:
    base = Work(batch=2, size=(96, 128)) if settings.quick else Work()
    for boxes in (8, 50):
        work = replace(base, boxes=boxes)
        expected, darknet_ms = darknet(work, settings)
        for name, compiled, target in WAYS:
            if installed_backends(name):
                yield row(work, name, compiled, expected, darknet_ms, target, settings)
        work = replace(work, dialect="alexeyab")
        yield row(work, "torch", True, ours(yolosdk.get_backend("numpy"), work)(), darknet_ms, 7, settings)
    for boxes in (8, 30):
        work = replace(base, preset="yolov2", classes=20, boxes=boxes)
        yield row(work, "torch", True, *darknet(work, settings), 5, settings)
    yield from reorg_rows(settings)


def row(work: Work, name: str, compiled: bool, expected, darknet_ms: float, target, settings: Settings) -> Row:
    """The peer is the faster of Darknet and pytorchyolo, which has no region loss."""
    backend = yolosdk.get_backend(name, device="cpu", compile=compiled and not settings.quick)
    step, peers = ours(backend, work), {"Darknet's C": darknet_ms}
    first = measure(lambda: check(backend, step(), expected), replace(settings, quick=True))
    if peer := pytorchyolo(work):
        timing, peers["pytorchyolo"] = side_by_side(step, peer, settings, seconds=0.25)
    else:
        timing = measure(step, settings)
    zeros = [np.zeros_like(head) for head in work.heads]
    floor = measure(lambda: [array.fill(0) for array in zeros], settings, seconds=0.1)
    label, fastest = f"Loss, {name} {'compiled' if compiled else 'eager'}: {work}", min(peers, key=peers.get)
    return Row(label, replace(timing, first_ms=first.first_ms), fastest, peers[fastest], target, floor.ms)


def darknet(work: Work, settings: Settings) -> tuple[list[np.ndarray], float]:
    """Give Darknet's gradients and its time."""
    truths = darknet_library.darknet_truths(*work.truths, work.size)
    with tempfile.TemporaryDirectory() as folder:
        cfg = Path(folder, "model.cfg")
        narrow = type(work.model).preset(work.preset, num_classes=work.classes, width=0.125).resized(work.size)
        cfg.write_text(cfg_text(narrow).text)
        times = darknet_library.time_heads(cfg, work.heads, truths, 1 if settings.quick else 7)
        return darknet_library.head_gradients(cfg, work.heads, truths), statistics.median(times)


def reorg_rows(settings: Settings) -> Iterator[Row]:
    values = np.random.default_rng(0).standard_normal((16, 64, 26, 26), np.float32)
    expected, floor = darknet_library.reorg(values, 2), measure(values.copy, settings, seconds=0.2)
    for name in installed_backends("torch", "numpy", "tf"):
        backend = yolosdk.get_backend(name, device="cpu")
        x = backend.ops.asarray(values)
        np.testing.assert_array_equal(backend.to_numpy(backend.reorg(x, 2)), expected)
        timing = measure(lambda backend=backend, x=x: backend.reorg(x, 2), settings, seconds=0.3)
        yield Row(f"Reorg, {name}: 16x64x26x26", timing, "a copy", floor.ms, 0.5)


if __name__ == "__main__":
    run(rows)
