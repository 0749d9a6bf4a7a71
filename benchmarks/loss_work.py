"""Targets, loss and gradient from raw heads and boxes: the work, and each way of doing it."""

import sys
import types
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from unittest.mock import MagicMock

import numpy as np

from yolosdk.backend import Backend
from yolosdk.spec import DetectionSpec, ModelSpec, Size


@dataclass(frozen=True)
class Work:
    preset: str = "yolov3"
    dialect: str | None = None
    classes: int = 80
    batch: int = 16
    size: Size = (416, 416)
    boxes: int = 8

    def __str__(self) -> str:
        name = f"{self.preset} ({self.dialect})" if self.dialect else self.preset
        return f"{name}, batch {self.batch}, {self.size[1]}x{self.size[0]}, {self.classes} classes, {self.boxes} boxes"

    @cached_property
    def model(self) -> ModelSpec:
        return ModelSpec.preset(self.preset, num_classes=self.classes, dialect=self.dialect).resized(self.size)

    @property
    def spec(self) -> DetectionSpec:
        return self.model.detection

    @cached_property
    def heads(self) -> list[np.ndarray]:
        random = np.random.default_rng(0)
        return [random.standard_normal((self.batch, *shape), np.float32) for shape in self.spec.head_shapes(self.size)]

    @cached_property
    def truths(self) -> tuple[np.ndarray, np.ndarray]:
        random = np.random.default_rng(1)
        shape = (self.batch, self.boxes)
        return random_boxes(random, shape, self.size), random.integers(self.classes, size=shape)


def random_boxes(random: np.random.Generator, shape: tuple[int, int], size: Size) -> np.ndarray:
    """Give boxes [B, M, 4] inside the input, with sides from 2 pixels to nearly all of it."""
    extent = np.array(size[::-1])
    sides = np.exp(random.uniform(np.log(2), np.log(0.95 * extent), (*shape, 2)))
    low = random.random((*shape, 2)) * (extent - sides)
    return np.concatenate([low, low + sides], -1).astype(np.float32)


def ours(backend: Backend, work: Work) -> Callable[[], list]:
    """Give the gradients of the loss summed over the images. Checking and padding the boxes is part of the work."""
    heads, (boxes, classes) = [backend.ops.asarray(head) for head in work.heads], map(list, work.truths)
    ones = backend.ops.asarray(np.ones(work.batch, np.float32))

    def per_image(tensors: list) -> object:
        return backend.region_loss(work.spec, tensors, backend.truths(boxes, classes), input_size=work.size).per_image

    return lambda: backend.vjp(per_image, heads, ones)[1]


def check(backend: Backend, found: list, expected: list[np.ndarray]) -> None:
    """Gradients agree, apart from the odd slot whose IoU lies within rounding of the ignore threshold."""
    for gradient, wanted in zip(found, expected, strict=True):
        differing = np.count_nonzero(~np.isclose(backend.to_numpy(gradient), wanted, rtol=1e-4, atol=1e-4))
        assert differing <= wanted.size // 10**7, f"{differing} values of a gradient differ"


def pytorchyolo(work: Work) -> Callable[[], object] | None:
    """Give pytorchyolo's loss and gradient, if it is installed. It has no ignore rule, and no region loss."""
    if find_spec("pytorchyolo") is None or work.preset == "yolov2":
        return None
    import torch

    compute_loss = import_pytorchyolo("utils.loss").compute_loss
    layers = [
        types.SimpleNamespace(anchors=torch.tensor(head.anchors.own_px), stride=head.stride) for head in work.spec.heads
    ]
    model, heads = (
        types.SimpleNamespace(yolo_layers=layers),
        [torch.tensor(head, requires_grad=True) for head in work.heads],
    )
    targets = torch.from_numpy(yolo_rows(*work.truths, work.size))

    def run() -> object:
        # As its YOLO layer hands them to its loss.
        shaped = [
            head.view(work.batch, -1, 5 + work.classes, *head.shape[2:]).permute(0, 1, 3, 4, 2).contiguous()
            for head in heads
        ]
        return torch.autograd.grad(compute_loss(shaped, targets, model)[0], heads)

    assert all(gradient.isfinite().all() and gradient.any() for gradient in run())
    return run


def import_pytorchyolo(module: str) -> types.ModuleType:
    """It imports packages that neither its network nor its loss uses."""
    unused = {name: MagicMock() for name in ("imgaug", "torchvision") if name not in sys.modules}
    sys.modules.update(unused)
    try:
        return import_module(f"pytorchyolo.{module}")
    finally:
        for name in unused:
            del sys.modules[name]


def yolo_rows(boxes, classes, size: Size) -> np.ndarray:
    """Give rows of (image, class, cx, cy, w, h), in fractions of the input."""
    rows = [
        np.column_stack(
            [
                np.full(len(ids), image),
                ids,
                (xyxy[:, :2] + xyxy[:, 2:]) / 2 / size[::-1],
                (xyxy[:, 2:] - xyxy[:, :2]) / size[::-1],
            ]
        )
        for image, (xyxy, ids) in enumerate(zip(boxes, classes, strict=True))
    ]
    return np.concatenate(rows).astype(np.float32)
