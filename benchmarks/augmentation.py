"""Loading and augmenting 640x480 JPEGs to 416x416, on one thread and with no cache.

Times are for one image. GluonCV's rows need MXNet's environment, and `OMP_NUM_THREADS=1` for equal work. Its transform
also converts to normalised floats, so ours is timed with that conversion in its rows.
"""

from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.util import find_spec
from itertools import count

import cv2
import numpy as np

from benchmarks.harness import SHARED, Row, Settings, Timing, measure, run
from yolosdk.data import Sample, open_dataset
from yolosdk.data.augment import Augmentation
from yolosdk.data.loader import Batch, BatchRequest, Loader
from yolosdk.spec import ModelSpec

SIZE = (416, 416)


def photos(settings: Settings) -> list[Sample]:
    samples = open_dataset(SHARED / "data/datasets/tiny-coco").split("all")
    return [sample for sample in samples if sample.size == (480, 640) and len(sample.boxes)][
        : 2 if settings.quick else None
    ]


def per_image(work: Callable[[], object], samples: list[Sample], settings: Settings) -> Timing:
    timing = measure(work, settings, seconds=3)
    return Timing(timing.ms / len(samples), timing.first_ms / len(samples))


def ours(samples: list[Sample], preset: str, settings: Settings, finish: Callable[[Batch], object] = id) -> Timing:
    config = Augmentation.from_cfg(ModelSpec.preset(preset))
    with Loader(samples, seed=0, workers=0, cache_bytes=0) as loader:
        batches = loader.batches(BatchRequest(start, len(samples), SIZE, config) for start in count(0, len(samples)))
        first = next(batches)
        boxes = np.concatenate(first.boxes)
        assert first.images.shape == (len(samples), *SIZE, 3) and first.images.std() > 10
        assert len(boxes) and boxes.min() >= 0 and boxes.max() <= SIZE[0]
        return per_image(lambda: finish(next(batches)), samples, settings)


def gluoncv_rows(samples: list[Sample], settings: Settings) -> Iterator[Row]:
    import_module("yolosdk_mxnet.framework")
    import mxnet as mx
    from gluoncv.data.transforms.presets.yolo import YOLO3DefaultTrainTransform

    transform = YOLO3DefaultTrainTransform(*SIZE)
    labels = [np.column_stack([sample.boxes, sample.classes]) for sample in samples]

    def peer() -> None:
        for sample, label in zip(samples, labels, strict=True):
            image, _ = transform(mx.image.imread(str(sample.image)), label)
            image.wait_to_read()
            assert image.shape == (3, *SIZE)

    factors, offsets = np.float32(ModelSpec.preset("yolo3_darknet53").preprocessing.affine(3))[..., None, None]

    def normalised(batch: Batch) -> None:
        for image in batch.images:
            planes = np.stack(cv2.split(image)) * factors
            planes += offsets

    peer_ms = per_image(peer, samples, settings).ms
    for preset, recipe in (("yolo3_darknet53", "GluonCV's recipe"), ("yolov3", "Darknet's recipe")):
        timing = ours(samples, preset, settings, normalised)
        yield Row(f"Load, augment and normalise, {recipe}", timing, "GluonCV's transform", peer_ms, target=5)


def rows(settings: Settings) -> Iterator[Row]:
    cv2.setNumThreads(1)
    samples = photos(settings)
    if find_spec("gluoncv"):
        yield from gluoncv_rows(samples, settings)
        return
    decoding_ms = per_image(lambda: [sample.read() for sample in samples], samples, settings).ms
    for preset, recipe in (("yolov3", "pjreddie's"), ("yolov4-tiny", "AlexeyAB's"), ("yolo3_darknet53", "GluonCV's")):
        timing = ours(samples, preset, settings)
        yield Row(f"Load and augment, {recipe} recipe", timing, "decoding alone", decoding_ms, target=1 / 2.5)


if __name__ == "__main__":
    run(rows)
