"""Training batches that depend on the seed and the position alone."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from threading import Lock
from typing import Self

import numpy as np

from yolosdk.data import Sample
from yolosdk.data.augment import Augmentation
from yolosdk.errors import DataError, TrainingError
from yolosdk.files import MIB
from yolosdk.spec import Size

try:
    import cv2

    from yolosdk.data.augment.compose import Labels, Source, compose
except ImportError as cause:
    raise TrainingError(f'augmentation needs OpenCV ({cause}): pip install ".[train]"') from cause

PREFETCH = 2
"""How many requests are under way beyond the batch that is handed out."""
HEADROOM = 1.5
"""A large image is halved for as long as it keeps this many pixels for each one of the input, along both axes."""
SHUFFLE, AUGMENT = range(2)


@dataclass(frozen=True)
class BatchRequest:
    """Positions `start` to `start + count` in the endless stream of shuffled epochs."""

    start: int
    count: int
    size: Size
    augmentation: Augmentation = field(default_factory=Augmentation)


@dataclass(frozen=True)
class Batch:
    request: BatchRequest
    images: np.ndarray
    """uint8 [B, H, W, C]"""
    boxes: list[np.ndarray]
    """float32 [N, 4] for each image: xyxy in its pixels, clipped and with area."""
    classes: list[np.ndarray]
    weights: list[np.ndarray]
    """1, or under mixup the share of the box's own picture."""
    ids: list[str]
    """The sample at each position. Mosaic and mixup add others to it."""


class Loader:
    """Decodes and augments in threads. It holds no position, so a run resumes exactly by asking for the next one.

    Args:
        workers: Threads. 0 works in the caller's; by default there is one for each two cores, and at most 16.
        cache_bytes: Decoded images are kept until they take this much.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        *,
        seed: int,
        channels: int = 3,
        workers: int | None = None,
        cache_bytes: int = 1024 * MIB,
    ) -> None:
        if not len(samples):
            raise DataError("there are no images to train on: check the dataset's training split")
        self._samples, self._seed, self._channels = samples, seed % 2**64, channels
        workers = _default_workers() if workers is None else workers
        self._pool = ThreadPoolExecutor(workers, "yolosdk-loader") if workers else None
        self._order = lru_cache(maxsize=4)(self._shuffled)
        self._cache: dict[tuple[int, int], Source] = {}
        self._free_bytes, self._lock = cache_bytes, Lock()

    def __enter__(self) -> Self:
        # Images are spread over threads already, and OpenCV's own would only take cores from the framework.
        self._opencv_threads = cv2.getNumThreads()
        cv2.setNumThreads(1)
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
        self._cache.clear()
        cv2.setNumThreads(self._opencv_threads)

    def batches(self, requests: Iterable[BatchRequest]) -> Iterator[Batch]:
        """Give a batch for each request. Requests are pulled in the caller's thread, at most `PREFETCH` early."""
        pending: deque[tuple[BatchRequest, np.ndarray, list[Future[Labels]]]] = deque()
        try:
            for request in requests:
                images = np.empty((request.count, *request.size, self._channels), np.uint8)
                jobs = [(position, out, request) for position, out in enumerate(images, request.start)]
                if self._pool is None:
                    yield self._batch(request, images, [self._paint(*job) for job in jobs])
                    continue
                pending.append((request, images, [self._pool.submit(self._paint, *job) for job in jobs]))
                if len(pending) > PREFETCH:
                    yield self._finished(*pending.popleft())
            while pending:
                yield self._finished(*pending.popleft())
        finally:
            for *_, futures in pending:
                for future in futures:
                    future.cancel()

    def _finished(self, request: BatchRequest, images: np.ndarray, futures: list[Future[Labels]]) -> Batch:
        return self._batch(request, images, [future.result() for future in futures])

    def _batch(self, request: BatchRequest, images: np.ndarray, labels: list[Labels]) -> Batch:
        boxes, classes, weights = ([one[column] for one in labels] for column in range(3))
        ids = [self._samples[self._index(request.start + offset)].id for offset in range(request.count)]
        return Batch(request, images, boxes, classes, weights, ids)

    def _rng(self, purpose: int, number: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=(purpose, number)))

    def _shuffled(self, epoch: int) -> np.ndarray:
        return self._rng(SHUFFLE, epoch).permutation(len(self._samples))

    def _index(self, position: int) -> int:
        epoch, offset = divmod(position, len(self._samples))
        return int(self._order(epoch)[offset])

    def _paint(self, position: int, out: np.ndarray, request: BatchRequest) -> Labels:
        rng = self._rng(AUGMENT, position)

        def sources() -> Iterator[Source]:
            yield self._source(self._index(position), request.size)
            while True:
                yield self._source(int(rng.integers(len(self._samples))), request.size)

        return compose(sources(), out, request.augmentation, rng)

    def _source(self, index: int, size: Size) -> Source:
        sample = self._samples[index]
        spare = min(sample.size[0] / size[0], sample.size[1] / size[1]) / HEADROOM
        halvings = max(int(spare).bit_length() - 1, 0)
        source = self._cache.get((index, halvings))
        if source is None:
            source = _decoded(sample, self._channels, halvings)
            # Every image comes once an epoch, so evicting one for another would gain nothing.
            with self._lock:
                if source.pixels.nbytes <= self._free_bytes and (index, halvings) not in self._cache:
                    self._cache[index, halvings] = source
                    self._free_bytes -= source.pixels.nbytes
        return source


def _decoded(sample: Sample, channels: int, halvings: int) -> Source:
    pixels = sample.read(channels)
    boxes = np.asarray(sample.boxes, np.float64).reshape(-1, 4)
    if halvings:
        height, width = pixels.shape[:2]
        rows, columns = max(height >> halvings, 1), max(width >> halvings, 1)
        pixels = cv2.resize(pixels, (columns, rows), interpolation=cv2.INTER_AREA).reshape(rows, columns, channels)
        boxes = boxes * ([columns / width, rows / height] * 2)
    return Source(pixels, boxes, np.asarray(sample.classes, np.int64))


def _default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(max(cores // 2, 1), 16)
