"""Padded truths, and their last check on the device."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from yolosdk.ops.arrays import as_float
from yolosdk.ops.coding import Boxes
from yolosdk.ops.protocol import ArrayOps, Tensor

MIN_SIDE_PX = 1e-6
MAX_COORDINATE_PX = 1e9


class PaddedTruths(NamedTuple):
    boxes: Tensor
    """[B, M, 4], xyxy in the input's pixels."""
    classes: Tensor
    """[B, M]"""
    valid: Tensor
    """[B, M], not 0 for a truth. Padding may hold anything."""
    weights: Tensor
    """[B, M] mixup weights."""


class CleanTruths(NamedTuple):
    """Padding and invalid rows are a box of one pixel, of class 0."""

    fields: Tensor
    """float32 [B, 6, M]: centre, size, class and weight."""
    valid: Tensor
    """[B, M] mask."""
    invalid: Tensor
    """[B]: the rows that were masked out."""
    clipped: Tensor
    """[B]: the valid rows that were clipped."""


def boxes_of(fields: Tensor) -> Boxes:
    return Boxes(fields[:, :2], fields[:, 2:4])


def clean_truths(ops: ArrayOps, truths: PaddedTruths, extent: Tensor, num_classes: int, clip: bool) -> CleanTruths:
    """Mask out each row that is not finite, has no area inside the input, or has a bad class or weight."""
    given = ops.permute_dims(as_float(ops, truths.boxes), (0, 2, 1))
    classes, weights = as_float(ops, truths.classes), as_float(ops, truths.weights)
    limits = ops.concat([extent, extent], 1)
    inside = ops.clip(given, limits * 0, limits)
    corners = inside if clip else given
    low, high = corners[:, :2], corners[:, 2:]

    # Each test is false for a NaN.
    finite = ops.sum(ops.abs(given), 1) < MAX_COORDINATE_PX
    sides = inside[:, 2:] - inside[:, :2]
    has_area = ops.logical_and(sides[:, 0] > MIN_SIDE_PX, sides[:, 1] > MIN_SIDE_PX)
    known = ops.floor(ops.clip(classes, 0, num_classes - 1)) == classes
    weighed = ops.logical_and(weights >= 0, weights < MAX_COORDINATE_PX)
    listed = as_float(ops, truths.valid) != 0
    valid = ops.logical_and(ops.logical_and(finite, has_area), ops.logical_and(known, ops.logical_and(weighed, listed)))

    kept = valid[:, None]
    box = ops.where(kept, ops.concat([(low + high) * 0.5, high - low], 1), 1.0)
    labels = ops.where(kept, ops.concat([classes[:, None], weights[:, None]], 1), 0.0)
    moved = ops.logical_and(valid, ops.sum(ops.abs(corners - given), 1) > 0)
    invalid = ops.sum(as_float(ops, listed) - as_float(ops, valid), 1)
    return CleanTruths(ops.concat([box, labels], 1), valid, invalid, ops.sum(as_float(ops, moved), 1))


def pad_truths(
    ops: ArrayOps,
    boxes: Tensor,
    classes: Tensor,
    valid: Tensor | None,
    weights: Tensor | None,
    bucket: Callable[[int], int],
) -> PaddedTruths:
    """Complete truths [B, M, ...] on their device, and pad M to its bucket if it is known."""
    batch, count = ops.shape(boxes)[:2]
    ones = ops.full((batch, count), 1, boxes)
    fields = [as_float(ops, boxes)] + [
        ones if field is None else ops.reshape(as_float(ops, field), (batch, count))
        for field in (classes, valid, weights)
    ]
    extra = bucket(count) - count if isinstance(count, int) else 1
    return PaddedTruths(*[ops.pad(field, 1, 0, extra) if extra else field for field in fields])


def stack_truths(
    ops: ArrayOps,
    boxes: Sequence[Tensor],
    classes: Sequence[Tensor],
    weights: Sequence[Tensor] | None,
    bucket: Callable[[int], int],
) -> PaddedTruths:
    """Pad one tensor [N, 4] for each image to a common length, on their device."""
    length = bucket(max([ops.shape(image)[0] for image in boxes]))
    images = [
        pad_truths(
            ops,
            image[None],
            ops.asarray(classes[index], image),
            None,
            None if weights is None else ops.asarray(weights[index], image),
            lambda _: length,
        )
        for index, image in enumerate(boxes)
    ]
    return PaddedTruths(*[ops.concat(field, 0) for field in zip(*images, strict=True)])
