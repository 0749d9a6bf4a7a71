"""Targets, loss and gradient on a GPU: beside a dense eager PyTorch loss, and the card's bandwidth."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch

import yolosdk
from benchmarks.dense_loss import dense_loss
from benchmarks.harness import Row, Settings, Timing, measure, run
from benchmarks.loss_work import Work, check

CALLS = 20
"""Calls between two waits for the device. A training loop does not wait after its loss either."""


def rows(settings: Settings) -> Iterator[Row]:
    source = torch.rand(1 << (16 if settings.quick else 28), device=settings.device)
    target = torch.empty_like(source)
    bytes_per_ms = 2 * source.nbytes / timed(lambda: target.copy_(source), settings).ms
    for boxes in (8, 50):
        work = Work(batch=2, size=(96, 128), boxes=boxes) if settings.quick else Work(batch=64, boxes=boxes)
        yield from _rows(work, bytes_per_ms, settings)


def _rows(work: Work, bytes_per_ms: float, settings: Settings) -> Iterator[Row]:
    heads = [torch.tensor(head, device=settings.device, requires_grad=True) for head in work.heads]
    boxes, classes = (torch.tensor(array, device=settings.device) for array in work.truths)

    def peer() -> tuple:
        return torch.autograd.grad(dense_loss(work.spec, heads, boxes, classes, work.size) * work.batch, heads)

    expected, peer_ms = [gradient.cpu().numpy() for gradient in peer()], timed(peer, settings).ms
    floor_ms = sum(head.nbytes for head in heads) * (1 + 5 / (5 + work.classes)) / bytes_per_ms
    for compiled in (False,) if settings.quick else (False, True):
        backend = yolosdk.get_backend("torch", device=settings.device, compile=compiled)
        truths = backend.truths(boxes, classes)

        def step(backend=backend, truths=truths) -> tuple:
            return torch.autograd.grad(backend.region_loss(work.spec, heads, truths).per_image.sum(), heads)

        first = measure(
            lambda backend=backend, step=step: check(backend, step(), expected), replace(settings, quick=True)
        )
        label = f"Loss, torch {'compiled' if compiled else 'eager'} on {settings.device}: {work}"
        timing = replace(timed(_without_waiting(step, settings), settings), first_ms=first.first_ms)
        yield Row(label, timing, "dense PyTorch", peer_ms, 10 if compiled else None, floor_ms)
        if compiled and settings.device != "cpu":
            graph, gradients = _captured(step)
            graph.replay()
            check(backend, gradients, expected)
            yield Row(
                f"{label}, in a CUDA graph", timed(graph.replay, settings), "dense PyTorch", peer_ms, 10, floor_ms
            )


def timed(work: Callable[[], object], settings: Settings) -> Timing:
    def burst() -> None:
        for _ in range(CALLS):
            work()
        if settings.device != "cpu":
            torch.cuda.synchronize(settings.device)

    timing = measure(burst, settings, seconds=0.5)
    return Timing(timing.ms / CALLS, timing.first_ms / CALLS)


def _without_waiting(step: Callable[[], object], settings: Settings) -> Callable[[], object]:
    """Prove that a step never waits for the device."""
    if settings.device != "cpu":
        torch.cuda.set_sync_debug_mode("error")
        step()
        torch.cuda.set_sync_debug_mode("default")
    return step


def _captured(step: Callable[[], tuple]) -> tuple[torch.cuda.CUDAGraph, tuple]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        gradients = step()
    return graph, gradients


if __name__ == "__main__":
    run(rows)
