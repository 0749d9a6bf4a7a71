"""A train step of yolov3-tiny on BCCD under the default recipe, and what the loader and the loss take of it."""

import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator

import numpy as np

import yolosdk
from benchmarks.harness import SHARED, Row, Settings, Timing, installed_backends, measure, run
from yolosdk.data import open_dataset
from yolosdk.data.loader import BatchRequest, Loader
from yolosdk.training import Callback


class Stopwatch(Callback):
    def on_start(self, plan, folder):
        self.recipe, self.moments = plan.recipe, [time.perf_counter()]

    def on_update(self, update):
        self.moments.append(time.perf_counter())


def rows(settings: Settings) -> Iterator[Row]:
    dataset = open_dataset(SHARED / "data/datasets/bccd")
    samples = dataset.split("train")[:24]
    small = type(dataset)(dataset.names, {"train": samples, "val": samples[:2]})
    for name in installed_backends("torch", "tf", "mxnet"):
        backend, watch = yolosdk.get_backend(name, device=settings.device), Stopwatch()
        model = yolosdk.load(SHARED / "data/models/yolov3-tiny/yolov3-tiny.cfg", backend=backend)
        with tempfile.TemporaryDirectory() as folder:
            model.train(small, epochs=0.5 if settings.quick else 6, out=folder, callbacks=[watch], quiet=True)
        times = np.diff(watch.moments) * 1000
        step = Timing(statistics.median(times[1:]), times[0])
        yield Row(f"Train step, {name}: yolov3-tiny, batch {watch.recipe.batch}", step)
        if name == "torch":
            share = _loader_and_loss(model, backend, samples, watch.recipe, settings)
            yield Row(f"Its loader and loss, {name}", share, "the whole step", step.ms, 10)


def _loader_and_loss(model, backend, samples, recipe, settings: Settings) -> Timing:
    """The loader works in this thread, so that none of its time hides behind the network."""
    spec, size, ops = model.spec.detection, model.spec.input_size, backend.ops
    random, ones = np.random.default_rng(0), ops.asarray(np.ones(recipe.batch, np.float32))
    heads = [
        ops.asarray(random.standard_normal((recipe.batch, *shape), np.float32)) for shape in spec.head_shapes(size)
    ]
    with Loader(samples, seed=0, workers=0) as loader:
        starts = itertools.count(0, recipe.batch)
        batches = loader.batches(BatchRequest(start, recipe.batch, size, recipe.augmentation) for start in starts)

        def work() -> None:
            batch = next(batches)
            truths = backend.truths(batch.boxes, batch.classes)
            backend.vjp(lambda tensors: backend.region_loss(spec, tensors, truths).per_image, heads, ones)

        return measure(work, settings)


if __name__ == "__main__":
    run(rows)
