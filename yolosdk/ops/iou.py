"""Overlap of boxes. Tensors are float32 [B, fields, N]; x comes before y."""

from typing import NamedTuple

from yolosdk.ops.arrays import as_float, join, product
from yolosdk.ops.coding import Boxes
from yolosdk.ops.protocol import ArrayOps, Dim, Tensor

TINY = 1e-30


class Overlap(NamedTuple):
    iou: Tensor
    """[B, S]: each slot's highest IoU with a truth; 0 in an image without truths."""
    truth: Tensor | None
    """[B, S]: the first truth with that IoU, if asked for."""


def paired_iou(ops: ArrayOps, a: Boxes, b: Boxes) -> Tensor:
    """Give the IoU of each box with its partner, [B, 1, N]. Two boxes without area give 0."""
    (a_low, a_high), (b_low, b_high) = a.corners(), b.corners()
    shared = product(ops.maximum(ops.minimum(a_high, b_high) - ops.maximum(a_low, b_low), 0))
    return shared / ops.maximum(product(a.size) + product(b.size) - shared, TINY)


def shape_iou(ops: ArrayOps, sizes: Tensor, others: Tensor) -> Tensor:
    """Give the IoU of sizes [B, 2, M], all above 0, with others [B or 1, 2, T, M or 1], about one centre: [B, T, M]."""
    sizes = sizes[:, :, None]
    shared = product(ops.minimum(sizes, others))
    return (shared / (product(sizes) + product(others) - shared))[:, 0]


def best_overlap(ops: ArrayOps, boxes: Boxes, truths: Boxes, valid: Tensor, *, name_truth: bool = False) -> Overlap:
    """Compare boxes [B, 2, S] with truths [B, 2, M], of which `valid` [B, M] count.

    The S x M table is reduced as it is made: by the compiler, or in chunks that stay in the cache.
    """
    low, high = boxes.corners()
    truth_low, truth_high = truths.corners()
    # Padding is shrunk to a point but keeps its area, so that it meets nothing and divides safely.
    truth_high = ops.where(valid[:, None], truth_high, truth_low)
    if not name_truth and (kernel := getattr(ops, "highest_iou", None)):
        return Overlap(kernel(ops.concat([low, high], 1), ops.concat([truth_low, truth_high], 1)), None)
    own = [field[:, None] for field in (low[:, 0], low[:, 1], high[:, 0], high[:, 1], product(boxes.size)[:, 0])]
    # With a truth's fields side by side, a compiler vectorises over the many slots, and not over the few truths.
    other = ops.concat([ops.permute_dims(part, (0, 2, 1)) for part in (truth_low, truth_high, product(truths.size))], 2)
    others = [other[:, :, field : field + 1] for field in range(5)]

    (batch, _, slots), count = ops.shape(low), ops.shape(valid)[1]
    image_chunks, truth_chunks = _chunks(ops.chunk_size(low), batch, count, slots)
    shares, names = [], []
    for images in image_chunks:
        x1, y1, x2, y2, area = [field[images] for field in own]
        best = name = None
        for some in truth_chunks:
            left, top, right, bottom, truth_area = [field[images, some] for field in others]
            # With a negative height the share is 0 or less, so one clamp is enough.
            share = ops.maximum(_common_length(ops, x1, x2, left, right), 0)
            share *= _common_length(ops, y1, y2, top, bottom)
            # IoU rises with this share of the two areas, which takes one pass less to compute.
            share /= area + truth_area
            highest = ops.max(share, 1)
            if name_truth:
                found = as_float(ops, ops.argmax(share, 1)) + (some.start or 0)
                name = found if best is None else ops.where(highest > best, found, name)
            best = highest if best is None else ops.maximum(best, highest)
        shares.append(best)
        names.append(name)
    share = ops.maximum(join(ops, shares, 0), 0)
    return Overlap(share / (1 - share), join(ops, names, 0) if name_truth else None)


def _common_length(ops: ArrayOps, low: Tensor, high: Tensor, other_low: Tensor, other_high: Tensor) -> Tensor:
    """Work in place where the framework can, so that fewer temporaries compete for the cache."""
    length = ops.minimum(high, other_high)
    length -= ops.maximum(low, other_low)
    return length


def _chunks(elements: int | None, batch: Dim, truths: Dim, slots: Dim) -> tuple[list[slice], list[slice]]:
    if elements is None:
        return [slice(None)], [slice(None)]
    truth_step = min(truths, max(4, elements // slots))
    image_step = max(1, elements // (slots * truth_step))
    return (
        [slice(start, min(start + image_step, batch)) for start in range(0, batch, image_step)],
        [slice(start, min(start + truth_step, truths)) for start in range(0, truths, truth_step)],
    )
