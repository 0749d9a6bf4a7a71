"""Decoding inputs in order, a little ahead of the network."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import groupby, islice, repeat

import numpy as np

from yolosdk.data import read_image
from yolosdk.errors import ImageError
from yolosdk.inference.frames import Frame
from yolosdk.inference.sources import Input

Batches = Generator[list[Frame] | ImageError, None, None]
"""An input that cannot be read takes its place in the order as an error."""


def read_batches(inputs: Iterable[Input], size: int, *, bgr: bool, exif: bool, ahead: bool) -> Batches:
    """Decode into batches of `size` at most. With `ahead`, threads decode the next batch while this one runs."""
    for still, run in groupby(inputs, key=lambda origin: origin.kind in ("pixels", "image")):
        if still:
            jobs = (partial(_read_still, origin, bgr, exif, copy=not ahead) for origin in run)
            workers = min(size, os.cpu_count() or 1)
            yield from _batched(_run_ahead(jobs, size, workers) if ahead else (job() for job in jobs), size)
        else:
            for origin in run:
                yield from _video_batches(origin, size)


def _read_still(origin: Input, bgr: bool, exif: bool, copy: bool) -> Frame | ImageError:
    read = partial(read_image, origin.target, exif=exif)
    try:
        if origin.kind == "image":
            return Frame(origin, read(), read)
        is_array = isinstance(origin.target, np.ndarray)
        pixels = read(bgr=bgr and is_array)
        # A camera loop may fill one buffer again and again.
        shared = copy and is_array and np.may_share_memory(pixels, origin.target)
        return Frame(origin, pixels.copy() if shared else pixels)
    except ImageError as error:
        return error if origin.kind == "image" else ImageError(f"{origin.name}: {error}")


def _video_batches(origin: Input, size: int) -> Batches:
    from yolosdk.inference.live import read_remote
    from yolosdk.inference.video import read_video

    if origin.kind != "video":
        # A frame that waited in a queue or for a batch would no longer be the newest.
        yield from _batched(_until_error(read_remote(origin)), 1)
        return
    with closing(_until_error(read_video(origin))) as frames:
        yield from _batched(_run_ahead(repeat(partial(next, frames, None)), size, workers=1), size)


def _until_error(frames: Iterator[Frame]) -> Generator[Frame | ImageError, None, None]:
    try:
        yield from frames
    except ImageError as error:
        yield error


def _run_ahead[Result](
    jobs: Iterator[Callable[[], Result | None]], depth: int, workers: int
) -> Generator[Result, None, None]:
    """Give the jobs' results in order, up to the first None, with `depth` more of them under way."""
    pool = ThreadPoolExecutor(workers, thread_name_prefix="yolosdk-read")
    try:
        pending = deque(map(pool.submit, islice(jobs, depth)))
        while pending and (result := pending.popleft().result()) is not None:
            pending.extend(map(pool.submit, islice(jobs, 1)))
            yield result
    finally:
        pool.shutdown(cancel_futures=True)


def _batched(items: Generator[Frame | ImageError, None, None], size: int) -> Batches:
    batch: list[Frame] = []
    with closing(items):
        for item in items:
            if isinstance(item, Frame):
                batch.append(item)
            if batch and (len(batch) == size or isinstance(item, ImageError)):
                yield batch
                batch = []
            if isinstance(item, ImageError):
                yield item
    if batch:
        yield batch
