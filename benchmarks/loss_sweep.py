"""The loss at sizes far from the usual one, beside a peer. One backend serves them all, as in a real run."""

from collections.abc import Iterator
from dataclasses import replace

import yolosdk
from benchmarks.harness import Row, Settings, installed_backends, measure, run
from benchmarks.loss import darknet
from benchmarks.loss_work import Work, check, ours, pytorchyolo

CHANGES = [
    {"batch": 1},
    {"batch": 64},
    {"size": (320, 320)},
    {"size": (352, 608)},
    {"size": (1280, 1280), "batch": 4},
    {"boxes": 0},
    {"boxes": 300},
    {"boxes": 1000, "batch": 4},
    {"classes": 1},
    {"classes": 20},
    {"classes": 1200, "batch": 2},
    {"preset": "yolov4"},
    {"preset": "yolov2", "size": (608, 608)},
]


def rows(settings: Settings) -> Iterator[Row]:
    backends = {"torch eager": yolosdk.get_backend("torch", device="cpu", compile=False)}
    for name in installed_backends("torch", "tf"):
        backends[f"{name} compiled"] = yolosdk.get_backend(name, device="cpu", compile=not settings.quick)
    for change in CHANGES[:1] if settings.quick else CHANGES:
        work = replace(Work(), **change)
        expected, peer = ours(yolosdk.get_backend("numpy"), work)(), pytorchyolo(work)
        if work.preset == "yolov2":
            peer_name, peer_ms = "Darknet's C", darknet(work, settings)[1]
        else:
            peer_name, peer_ms = "pytorchyolo", peer and measure(peer, settings, seconds=0.3).ms
        for way, backend in backends.items():
            step = ours(backend, work)
            timing = measure(step, settings, seconds=0.3)
            check(backend, step(), expected)
            yield Row(f"Loss, {way}: {work}", timing, peer_name, peer_ms, 1)


if __name__ == "__main__":
    run(rows)
