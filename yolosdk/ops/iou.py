"""Overlap of boxes. Tensors are float32 [B, fields, N]; x comes before y."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from yolosdk.ops.arrays import as_float, join, product
from yolosdk.ops.coding import Boxes
from yolosdk.ops.protocol import ArrayOps, Dim, Tensor

TINY = 1e-30
CROWD = 128
"""From so many truths in an image, sorting the slots costs less than it saves."""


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


def best_overlap(
    ops: ArrayOps, boxes: Boxes, truths: Boxes, valid: Tensor, *, name_truth: bool = False, above: float = 0
) -> Overlap:
    """Compare boxes [B, 2, S] with truths [B, 2, M], of which `valid` [B, M] count.

    The S x M table is reduced as it is made: by the compiler, or in chunks that stay in the cache. An IoU that is
    not `above` the given one may come out too low.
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
    view = getattr(ops, "host_view", None)
    if above > 0 and not name_truth and view is not None and view(low) is not None and count >= CROWD:
        crowds = zip(ops.concat(own, 1), view(other), view(valid), strict=True)
        share = ops.asarray(np.stack([_best_share(ops, each, rows[real], above) for each, rows, real in crowds]), low)
        return Overlap(share / (1 - share), None)

    image_chunks, truth_chunks = _chunks(ops.chunk_size(low), batch, count, slots)
    shares, names = [], []
    for images in image_chunks:
        chunk = [field[images] for field in own]
        best = name = None
        for some in truth_chunks:
            share = _share(ops, chunk, [field[images, some] for field in others])
            highest = ops.max(share, 1)
            if name_truth:
                found = as_float(ops, ops.argmax(share, 1)) + (some.start or 0)
                name = found if best is None else ops.where(highest > best, found, name)
            best = highest if best is None else ops.maximum(best, highest)
        shares.append(best)
        names.append(name)
    share = ops.maximum(join(ops, shares, 0), 0)
    return Overlap(share / (1 - share), join(ops, names, 0) if name_truth else None)


def _best_share(ops: Any, boxes: Tensor, truths: np.ndarray, above: float) -> np.ndarray:
    """Compare one image's boxes [5, S] with those of its truths [M, 5] that are about as large, on the host.

    No IoU exceeds the ratio of the two areas, so in the order of area each truth has one band of boxes to try.
    """
    order, truths = ops.host_view(boxes)[4].argsort(), truths[truths[:, 4].argsort()]
    by_area, ratio = ops.host_view(boxes).take(order, 1), above * 0.99
    starts, stops = by_area[4].searchsorted([truths[:, 4] * ratio, truths[:, 4] / ratio]).tolist()
    own, others = list(ops.asarray(by_area, boxes)), list(ops.asarray(truths.T[:, :, None], boxes))
    best, step = np.zeros(len(order), np.float32), max(32, len(truths) // 16)
    for first in range(0, len(truths), step):
        some = slice(first, first + step)
        band = slice(starts[first], stops[some][-1])
        share = _share(ops, [field[band] for field in own], [field[some] for field in others])
        np.maximum(best[band], ops.host_view(ops.max(share, 0)), out=best[band])
    best[order] = best.copy()
    return best


def _share(ops: ArrayOps, boxes: Sequence[Tensor], truths: Sequence[Tensor]) -> Tensor:
    """Divide each intersection by the sum of the two areas. IoU rises with that, and takes one pass more."""
    (x1, y1, x2, y2, area), (left, top, right, bottom, truth_area) = boxes, truths
    # With a negative height the share is 0 or less, so one clamp is enough.
    share = ops.maximum(_common_length(ops, x1, x2, left, right), 0)
    share *= _common_length(ops, y1, y2, top, bottom)
    share /= area + truth_area
    return share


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
