"""GluonCV's YOLOv3 target generators, with its names and arguments, on the tensors of any backend.

The backend and the device are those of the boxes that are passed. The generators hold no tensors, so they can be
pickled for a loader's workers.
"""

import warnings
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any

import numpy as np

from yolosdk.backend import Backend, Truths, get_backend, list_backends
from yolosdk.errors import SpecError, TruthError, YoloSdkWarning
from yolosdk.ops import ArrayOps, Boxes, DenseTargets, Tensor, best_overlap
from yolosdk.ops.arrays import as_float
from yolosdk.spec import AnchorSet, DetectionSpec, Size, checked_input_size

__all__ = ["YOLOV3DynamicTargetGeneratorSimple", "YOLOV3PrefetchTargetGenerator", "YOLOV3TargetMerger"]

PADDING = IGNORED = -1.0
MAX_SMOOTHING = 1 / 40


class _Generator:
    """`prefix` and `params` name and share the parameters of a Gluon block. There are none, so they do nothing."""

    def __init__(self, num_class: int, *, prefix: str | None = None, params: Any = None) -> None:
        if num_class < 1:
            raise SpecError(f"num_class is {num_class}: give the number of foreground classes, 1 at least")
        self._num_class = int(num_class)


class YOLOV3PrefetchTargetGenerator(_Generator):
    """Makes the targets that need no predictions."""

    def forward(
        self,
        img: Tensor,
        xs: Sequence[Tensor],
        anchors: Sequence[Tensor],
        offsets: Sequence[Tensor],
        gt_boxes: Tensor,
        gt_ids: Tensor,
        gt_mixratio: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        """Give objectness [B, N, 1], centres, scales and weights [B, N, 2], and classes [B, N, K], in float32.

        Args:
            img: Any tensor [_, _, height, width].
            xs: For each head, any tensor [_, _, rows, columns].
            anchors: For each head, its widths and heights in pixels, in any shape.
            offsets: One for each head. They follow from `xs`, and are not read.
            gt_boxes: [B, M, 4], xyxy in pixels. A row of -1 is padding, wherever it stands.
            gt_ids: [B, M, 1] classes.
            gt_mixratio: [B, M, 1] mixup weights.
        """
        if not len(xs) == len(anchors) == len(offsets) > 0:
            raise SpecError(
                f"there are {len(xs)} feature maps, {len(anchors)} sets of anchors and {len(offsets)} of offsets:"
                " give lists with one of each for every head"
            )
        size, backend = _sides(img, "img"), _backend_of(gt_boxes)
        grids = tuple(_sides(x, "a feature map") for x in xs)
        spec = _spec(self._num_class, size, grids, tuple(tuple(_on_host(each).ravel().tolist()) for each in anchors))
        with backend.without_autodiff():
            truths = _truths(backend, gt_boxes, gt_ids, gt_mixratio)
            return tuple(backend.build_targets(spec, truths, input_size=size).dense())

    __call__ = forward


class YOLOV3DynamicTargetGeneratorSimple(_Generator):
    """Marks the slots whose predicted box overlaps a truth too well to be trained as background."""

    def __init__(self, num_class: int, ignore_iou_thresh: float, **kwargs: Any) -> None:
        super().__init__(num_class, **kwargs)
        self._ignore_iou_thresh = ignore_iou_thresh

    def forward(self, box_preds: Tensor, gt_boxes: Tensor) -> tuple[Tensor, ...]:
        """Give the five arrays for predictions [B, ..., 4] and truths [B, M, 4], both xyxy in pixels.

        Objectness is -1 where a slot is ignored, classes are -1, and all else is 0.
        """
        backend = _backend_of(box_preds)
        with backend.without_autodiff():
            objectness = _ignored(backend.ops, box_preds, gt_boxes, self._ignore_iou_thresh)
            rows = backend.ops.shape(objectness)[:2]
            fills = [(2, 0.0)] * 3 + [(self._num_class, IGNORED)]
            return objectness, *[backend.ops.full((*rows, width), fill, objectness) for width, fill in fills]

    __call__ = forward


class YOLOV3TargetMerger(_Generator):
    """Lays the prefetched targets over the dynamic ones. As in GluonCV, `_label_smooth = True` turns on smoothing."""

    def __init__(self, num_class: int, ignore_iou_thresh: float, **kwargs: Any) -> None:
        super().__init__(num_class, **kwargs)
        self._ignore_iou_thresh, self._label_smooth = ignore_iou_thresh, False

    def forward(
        self,
        box_preds: Tensor,
        gt_boxes: Tensor,
        obj_t: Tensor,
        centers_t: Tensor,
        scales_t: Tensor,
        weights_t: Tensor,
        clas_t: Tensor,
    ) -> list[Tensor]:
        """Give the five merged arrays, and a mask [B, N, K] that is 1 where a class is trained."""
        backend = _backend_of(box_preds)
        ops = backend.ops
        with backend.without_autodiff():
            ignored = _ignored(ops, box_preds, gt_boxes, self._ignore_iou_thresh)
            given = DenseTargets(*[_constant(ops, x, ignored) for x in (obj_t, centers_t, scales_t, weights_t, clas_t)])
            expected, found = ops.shape(ignored)[1], ops.shape(given.objectness)[1]
            if isinstance(expected, int) and isinstance(found, int) and expected != found:
                raise SpecError(f"there are {expected} predictions for {found} targets: make both for one input size")
            positive, classes = given.objectness > 0, given.classes
            if self._label_smooth:
                smoothing = min(1 / self._num_class, MAX_SMOOTHING)
                classes = ops.where(classes > 0.5, classes - smoothing, ops.where(classes < -0.5, classes, smoothing))
            classes = ops.where(positive, classes, IGNORED)
            boxes = [ops.where(positive, field, 0.0) for field in (given.centre, given.scale, given.weights)]
            return [ops.where(positive, given.objectness, ignored), *boxes, classes, as_float(ops, classes >= 0)]

    __call__ = forward


@lru_cache(256)
def _spec(classes: int, size: Size, grids: tuple[Size, ...], anchors: tuple[tuple[float, ...], ...]) -> DetectionSpec:
    """Give GluonCV's rules with these heads. The anchors keep the caller's order, which settles ties."""
    if not all(own and len(own) % 2 == 0 and all(0 < side < np.inf for side in own) for own in anchors):
        raise SpecError(f"the anchors are {anchors}: give each head pairs of a width and a height above 0")
    preset = DetectionSpec.preset("yolo3_darknet53", num_classes=classes)
    sizes = tuple(pair for own in anchors for pair in zip(own[::2], own[1::2], strict=True))
    heads, stops = [], accumulate(len(own) // 2 for own in anchors)
    for (rows, columns), own, stop in zip(grids, anchors, stops, strict=True):
        stride = size[0] // rows
        if (rows * stride, columns * stride) != size:
            checked_input_size(size, preset.stride)
            raise SpecError(f"a feature map of {rows}x{columns} does not divide an img of {size}: give both as NCHW")
        mask = tuple(range(stop - len(own) // 2, stop))
        heads.append(preset.heads[0].replace(stride=stride, anchors=AnchorSet(sizes_px=sizes, mask=mask)))
    return preset.replace(heads=tuple(heads), layout=preset.layout.replace(head_order="spec"), clip_truths=False)


def _truths(backend: Backend, boxes: Tensor, classes: Tensor, weights: Tensor | None) -> Truths:
    """Clip on the left and at the top alone: GluonCV trains a box that overhangs the other two edges as it is."""
    if not (backend.device_of(boxes) or "cpu").startswith("cpu"):
        # Padding has no area, so the backend masks it out with the invalid rows.
        return backend.truths(backend.ops.maximum(as_float(backend.ops, boxes), 0), classes, weights=weights)
    boxes = _on_host(boxes)
    if boxes.ndim != 3 or boxes.shape[2] != 4:
        raise TruthError(f"gt_boxes has the shape {boxes.shape}: give [B, M, 4], padded with -1")
    valid = (boxes != PADDING).any(-1)
    negative = (boxes < 0) & np.isfinite(boxes)
    if count := int((valid & negative.any(-1)).sum()):
        warnings.warn(f"{count} of the boxes reaches past the input: clipped", YoloSdkWarning, stacklevel=3)
    mixup = None if weights is None else _on_host(weights)
    return backend.truths(np.where(negative, 0, boxes), _on_host(classes), valid=valid, weights=mixup)


def _ignored(ops: ArrayOps, box_preds: Tensor, gt_boxes: Tensor, limit: float) -> Tensor:
    """Give [B, N, 1]: -1 for a prediction whose IoU with some truth is above the limit, and else 0."""
    predicted = _constant(ops, box_preds, box_preds)
    predicted = ops.reshape(predicted, (ops.shape(predicted)[0], -1, 4))
    if ops.shape(gt_boxes)[1] == 0:
        return ops.full((*ops.shape(predicted)[:2], 1), 0, predicted)
    truths = _boxes(ops, _constant(ops, gt_boxes, predicted))
    valid = ops.logical_and(truths.size[:, 0] > 0, truths.size[:, 1] > 0)
    truths = Boxes(*[ops.where(valid[:, None], field, 1.0) for field in truths])
    return ops.where(best_overlap(ops, _boxes(ops, predicted), truths, valid).iou > limit, IGNORED, 0.0)[:, :, None]


def _boxes(ops: ArrayOps, corners: Tensor) -> Boxes:
    fields = ops.permute_dims(corners, (0, 2, 1))
    low, high = fields[:, :2], fields[:, 2:]
    return Boxes((low + high) * 0.5, high - low)


def _constant(ops: ArrayOps, x: Tensor, like: Tensor) -> Tensor:
    return as_float(ops, ops.stop_gradient(ops.asarray(x, like)))


def _sides(x: Tensor, what: str) -> Size:
    shape = tuple(x.shape)
    if len(shape) != 4 or not all(shape[2:]):
        raise SpecError(f"{what} has the shape {shape}: give [B, C, H, W], with a known height and width")
    return int(shape[2]), int(shape[3])


def _on_host(x: Any) -> np.ndarray:
    return np.asarray(_backend(_framework(x.__class__), "cpu").to_numpy(x), np.float32)


def _backend_of(x: Any) -> Backend:
    name = _framework(x.__class__)
    device = _backend(name, "cpu").device_of(x)
    return _backend(name, "cpu" if device in (None, "traced") else device)


@cache
def _framework(kind: type) -> str:
    """Name the backend whose framework defines a type. No other framework is imported to find out."""
    modules = [base.__module__ for base in kind.__mro__]
    owners = [info for info in list_backends() if "ops" in info.capabilities]
    return next((info.name for info in owners if any(module.startswith(info.requires) for module in modules)), "numpy")


@cache
def _backend(name: str, device: str) -> Backend:
    return get_backend(name, device=device, compile=False)
