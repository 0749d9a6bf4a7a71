"""`predict`: from any source to detections, one result at a time and in constant memory."""

import warnings
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from yolosdk.errors import ConfigError, ImageError, YoloSdkWarning, suggest
from yolosdk.inference.detections import Detections
from yolosdk.inference.detector import Detector
from yolosdk.inference.frames import Frame, Recall
from yolosdk.inference.options import DetectOptions
from yolosdk.inference.reading import Batches, read_batches
from yolosdk.inference.sources import Input, find_inputs, is_lazy
from yolosdk.inference.tiles import Tiling, detect_tiled
from yolosdk.spec import Size

OnError = Literal["raise", "skip"] | Callable[[ImageError], None]
MAX_BATCH = 1024


def predict(detector: Detector, source: Any, **options: Any) -> Generator[Detections, None, None]:
    """Detect in every image or frame of a source, in order. The options are those of `detect_frames`.

    Closing the iterator, or dropping it, releases its threads and files.
    """
    # The generator's own `_` holds each frame while its result is in use, so `plot()` need not read it again.
    return (found for _, found in detect_frames(detector, source, **options))


def detect_frames(
    detector: Detector,
    source: Any,
    *,
    bgr: bool = False,
    exif: bool = True,
    batch: int | None = None,
    tile: Size | int | bool | None = None,
    overlap: float = 0.2,
    on_error: OnError = "raise",
    **detect_options: Any,
) -> Generator[tuple[Frame, Detections], None, None]:
    """Give each decoded frame with its detections. Options are checked, and folders listed, before this returns.

    Args:
        source: A file, folder, glob, list file, address, camera number, array (one image, or a batch), PIL image, or
            a list or iterator of those.
        bgr: Whether arrays are in OpenCV's order. Files and PIL images are not affected.
        batch: The images, or tiles, that go through the network at once. By default, one.
        tile: Detect in tiles of this side or (height, width); True for the network's input size.
        on_error: For an input that cannot be read: raise, skip it and warn with a count, or call this function.
        detect_options: The fields of `DetectOptions`.
    """
    options, size = _checked_options(detect_options), 1 if batch is None else batch
    if not isinstance(size, int) or not 1 <= size <= MAX_BATCH:
        raise ConfigError(f"batch is {batch!r}: give a whole number from 1 to {MAX_BATCH}")
    if not callable(on_error) and on_error not in ("raise", "skip"):
        raise ConfigError(f"on_error is {on_error!r}: give 'raise', 'skip' or a function")
    options.class_ids(detector.spec.class_names)
    if tile is True:
        tile = options.imgsz or detector.spec.input_size
    tiling = Tiling(tile if isinstance(tile, Sequence) else (tile, tile), overlap) if tile else None

    inputs: Iterable[Input] = find_inputs(source)
    ahead = alone = False
    if not is_lazy(source):
        inputs = list(inputs)
        ahead, alone = len(inputs) > 1, len(inputs) == 1 and inputs[0].kind != "video"
    batches = read_batches(inputs, 1 if tiling else size, bgr=bgr, exif=exif, ahead=ahead)

    detect = partial(detector.detect, options=options)

    def results() -> Generator[tuple[Frame, Detections], None, None]:
        with closing(_readable(batches, on_error)) as readable:
            for frames in readable:
                if tiling:
                    limit = options.max_detections or detector.spec.suppression.max_detections
                    found = [detect_tiled(detect, frames[0].pixels, tiling, size, limit)]
                else:
                    found = detect([frame.pixels for frame in frames])
                for frame, each in zip(frames, found, strict=True):
                    yield frame, _with_origin(each, frame, keep_pixels=alone)

    return results()


def _checked_options(given: dict[str, Any]) -> DetectOptions:
    known = [*DetectOptions.__annotations__, *(detect_frames.__kwdefaults__ or ())]
    for name in given.keys() - set(known):
        raise ConfigError(f"predict has no option {name!r}: {suggest(name, known)}")
    return DetectOptions(**given)


def _with_origin(found: Detections, frame: Frame, keep_pixels: bool) -> Detections:
    image = frame.pixels if keep_pixels or frame.read_again is None else Recall(frame.read_again, frame.pixels)
    return replace(
        found, source=frame.origin.name, frame=frame.number, time=frame.time, skipped=frame.skipped, image=image
    )


def _readable(batches: Batches, on_error: OnError) -> Generator[list[Frame], None, None]:
    skipped: list[str] = []
    try:
        for batch in batches:
            if not isinstance(batch, ImageError):
                yield batch
            elif callable(on_error):
                on_error(batch)
            elif on_error == "skip":
                skipped.append(str(batch))
            else:
                raise batch
    finally:
        batches.close()
        if skipped:
            message = f"skipped {len(skipped)} of the inputs, which could not be read:"
            warnings.warn("\n  ".join([message, *skipped]), YoloSdkWarning, stacklevel=2)
