"""Dense targets, and targets with loss and gradient, beside GluonCV's. It runs in MXNet's environment."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

import yolosdk
from benchmarks.harness import Row, Settings, measure, run
from benchmarks.loss_work import random_boxes
from yolosdk.backend import Backend, Truths
from yolosdk.gluoncv import YOLOV3PrefetchTargetGenerator
from yolosdk.spec import DetectionSpec
from yolosdk_mxnet.framework import NDArray, autograd, mx, nd

CLASSES = 80


@dataclass
class Batch:
    """Boxes and raw heads, with the arguments that GluonCV's network hands to its generator."""

    spec: DetectionSpec
    size: tuple[int, int]
    boxes: np.ndarray
    """[B, M, 4], padded with -1."""
    classes: np.ndarray
    mixup: np.ndarray | None = None
    context: mx.Context = mx.cpu()  # noqa: RUF009

    def __post_init__(self) -> None:
        grids = self.spec.grid_sizes(self.size)
        self.anchors = [self.array(head.anchors.own_px).reshape((1, 1, -1, 2)) for head in self.spec.heads]
        self.offsets = [self.array(np.indices(grid)[::-1].reshape(2, -1).T[None, :, None]) for grid in grids]
        image, *maps = [nd.zeros((1, 1, *sides), self.context) for sides in (self.size, *grids)]
        self.gt_boxes = self.array(self.boxes)
        labels = [None if each is None else self.array(each[..., None]) for each in (self.classes, self.mixup)]
        self.arguments = (image, maps, self.anchors, self.offsets, self.gt_boxes, *labels)

    def array(self, values: object) -> NDArray:
        return nd.array(values, self.context)

    def heads(self, random: np.random.Generator) -> list[NDArray]:
        shapes = self.spec.head_shapes(self.size)
        heads = [self.array(random.standard_normal((len(self.boxes), *shape), np.float32)) for shape in shapes]
        for head in heads:
            head.attach_grad()
        return heads

    def truths(self, backend: Backend) -> Truths:
        return backend.truths(self.boxes, self.classes, valid=self.classes >= 0, weights=self.mixup)

    def predictions(self, heads: list[NDArray]) -> list[NDArray]:
        """Give boxes, objectness, centres, scales and classes, [B, N, ...], in the order of GluonCV's rows."""
        parts = []
        for raw, head, anchors, offsets in zip(heads, self.spec.heads, self.anchors, self.offsets, strict=True):
            rows = raw.reshape((0, 0, -1)).transpose((0, 2, 1)).reshape((0, 0, len(head.anchors.mask), -1))
            centre, scale, objectness, classes = [
                rows.slice_axis(3, *ends) for ends in ((0, 2), (2, 4), (4, 5), (5, None))
            ]
            middle, half = (centre.sigmoid() + offsets) * head.stride, scale.exp() * anchors / 2
            boxes = nd.concat(middle - half, middle + half, dim=3)
            parts.append([field.reshape((0, -3, -1)) for field in (boxes, objectness, centre, scale, classes)])
        return [nd.concat(*fields, dim=1) for fields in zip(*parts, strict=True)]


def rows(settings: Settings) -> Iterator[Row]:
    for count in (8, 50):
        yield from _rows(settings, count)


def _rows(settings: Settings, count: int) -> Iterator[Row]:
    from gluoncv.loss import YOLOV3Loss
    from gluoncv.model_zoo.yolo import yolo_target

    images, size = (2, (96, 128)) if settings.quick else (16, (416, 416))
    backend, random = yolosdk.get_backend("mxnet", device=settings.device), np.random.default_rng(count)
    spec = DetectionSpec.preset("yolo3_darknet53", num_classes=CLASSES)
    boxes, classes = random_boxes(random, (images, count), size), random.integers(CLASSES, size=(images, count))
    batch = Batch(spec, size, boxes, classes, context=backend.contexts[0])
    heads = batch.heads(random)
    theirs, ours = yolo_target.YOLOV3PrefetchTargetGenerator(CLASSES), YOLOV3PrefetchTargetGenerator(CLASSES)
    merger, criterion = yolo_target.YOLOV3TargetMerger(CLASSES, 0.7), YOLOV3Loss()
    merger.hybridize()
    criterion.hybridize()

    def their_loss() -> list[NDArray]:
        targets = theirs(*batch.arguments)
        with autograd.record():
            predicted, *raw = batch.predictions(heads)
            per_image = nd.add_n(*criterion(*raw, *merger(predicted, batch.gt_boxes, *targets)))
        per_image.backward()
        return [per_image, *[head.grad for head in heads]]

    def our_loss() -> list[NDArray]:
        with autograd.record():
            per_image = backend.region_loss(spec, heads, batch.truths(backend), input_size=size).per_image
        per_image.backward()
        return [per_image, *[head.grad for head in heads]]

    def timed(work):
        return measure(lambda: (work(), nd.waitall()), settings)

    def check(work, expected: list[np.ndarray]) -> None:
        for found, wanted in zip(work(), expected, strict=True):
            np.testing.assert_allclose(found.asnumpy(), wanted, rtol=1e-4, atol=1e-4)

    dense = [array.asnumpy() for array in theirs(*batch.arguments)]
    peer_ms = timed(lambda: theirs(*batch.arguments)).ms
    floor_ms = timed(lambda: [np.full(array.shape, -1, np.float32) for array in dense]).ms
    ways = {
        "the backend": lambda: backend.build_targets(spec, batch.truths(backend), input_size=size).dense(),
        "the drop-in": lambda: ours(*batch.arguments),
    }
    for way, work in ways.items():
        check(work, dense)
        yield Row(f"Dense targets through {way}, mxnet, {count} boxes", timed(work), "GluonCV", peer_ms, 50, floor_ms)

    check(our_loss, [array.asnumpy() for array in their_loss()])
    yield Row(f"Targets, loss and gradient, mxnet, {count} boxes", timed(our_loss), "GluonCV", timed(their_loss).ms, 20)


if __name__ == "__main__":
    run(rows)
