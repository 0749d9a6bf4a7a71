"""The box term of each claim. Tensors are float32 [B, fields, N]; x comes before y."""

import math

from yolosdk.ops.arrays import as_float, product
from yolosdk.ops.coding import Boxes, decode_boxes, encode_boxes, size_factor, small_box_boost
from yolosdk.ops.protocol import ArrayOps, Tensor
from yolosdk.ops.terms import Term, distance_term, probability_term
from yolosdk.spec import Head

SMALLEST_SIDE = 1e-12
CIOU_EPSILON = 1e-6


def box_term(
    ops: ArrayOps, head: Head, raw: Tensor, slots: Tensor, truth: Boxes, extent: Tensor, weight: Tensor | float
) -> Term:
    """Give the weighted value [B, 1, N], and its gradient [B, 4, N]."""
    rules, coding = head.loss.box, head.coding
    if rules.form == "coordinates":
        boost = small_box_boost(truth, extent) * weight if rules.small_box_boost else weight
        return _coordinates(ops, head, raw, encode_boxes(ops, head, truth, slots)).times(boost)

    box = decode_boxes(ops, coding, raw, slots)
    if rules.overlap_gradient == "darknet":
        fractions = [Boxes(each.centre / extent, each.size / extent) for each in (box, truth)]
        value, slope = overlap_loss(ops, rules.form, fractions[0], fractions[1], darknet=True)
        by_size = slope.size if coding.new_coords else slope.size * size_factor(ops, coding, raw[:, 2:4])
        gradient = ops.concat([slope.centre, by_size], 1) * weight
        gradient = ops.where(ops.abs(gradient) < math.inf, gradient, 0.0)
        return Term(
            value * weight, ops.clip(gradient, -rules.max_delta, rules.max_delta) if rules.max_delta else gradient
        )

    value, slope = overlap_loss(ops, rules.form, box, truth, darknet=False)
    by_centre = slope.centre * slots[:, 4:] * coding.scale_x_y
    if coding.new_coords:
        by_size = slope.size * slots[:, 2:4] * raw[:, 2:4] * 8
    else:
        p = ops.sigmoid(raw[:, :2])
        by_centre, by_size = by_centre * p * (1 - p), slope.size * box.size
    return Term(value, ops.concat([by_centre, by_size], 1)).times(weight)


def overlap_loss(ops: ArrayOps, form: str, box: Boxes, truth: Boxes, *, darknet: bool) -> tuple[Tensor, Boxes]:
    """Give 1 - IoU, GIoU, DIoU or CIoU [B, 1, N], and its slope by the box's centre and size.

    With `darknet` the value is the same, but the slope is AlexeyAB's rule: the intersection is not clamped, the size
    parts of IoU and GIoU are doubled, one sign in DIoU is turned, and CIoU's aspect part is simplified.
    """
    size = ops.maximum(box.size, SMALLEST_SIDE)
    (low, high), (truth_low, truth_high) = box.corners(), truth.corners()
    lengths = ops.minimum(high, truth_high) - ops.maximum(low, truth_low)
    areas = product(size) + product(truth.size)
    true_shared = product(ops.maximum(lengths, 0))
    iou, meets = true_shared / (areas - true_shared), as_float(ops, true_shared > 0)

    # Slopes are [B, 4, N]: by centre, then by size.
    shared = product(lengths) if darknet else true_shared
    union = areas - shared
    d_lengths = _edge_slopes(ops, low > truth_low, high < truth_high)
    d_shared = _swapped(ops, lengths) * (d_lengths if darknet else d_lengths * meets)
    d_union = ops.concat([size * 0, size[:, 1:], size[:, :1]], 1) - d_shared
    d_iou = ops.where(union > 0, (d_shared - shared / union * d_union) / union, 0.0)
    measure, slope = iou, d_iou * meets if darknet and form != "iou" else d_iou

    if form != "iou":
        hull = ops.maximum(high, truth_high) - ops.minimum(low, truth_low)
        d_hull = _edge_slopes(ops, low < truth_low, high > truth_high)
    if form == "giou":
        hull_area = product(hull)
        measure = iou + (areas - true_shared) / hull_area - 1
        slope = slope + (d_union - union / hull_area * _swapped(ops, hull) * d_hull) / hull_area
    by_centre, by_size = slope[:, :2], slope[:, 2:] * 2 if darknet else slope[:, 2:]

    if form in ("diou", "ciou"):
        apart, diagonal = box.centre - truth.centre, ops.sum(hull * hull, 1)[:, None]
        penalty = ops.sum(apart * apart, 1)[:, None] / diagonal
        measure, growth = iou - penalty, hull * (2 * penalty / diagonal)
        by_centre = by_centre - 2 * apart / diagonal + (-growth if darknet else growth) * d_hull[:, :2]
        by_size = by_size + growth * d_hull[:, 2:]
    if form == "ciou":
        angle = ops.atan(truth.size[:, :1] / truth.size[:, 1:]) - ops.atan(size[:, :1] / size[:, 1:])
        mismatch = angle * angle * (4 / math.pi**2)
        alpha = mismatch / (1 - iou + mismatch + CIOU_EPSILON)
        measure = measure - alpha * mismatch
        turn = ops.concat([size[:, 1:], -size[:, :1]], 1) * angle * (8 / math.pi**2)
        if darknet:
            by_size = by_size + turn * mismatch / (1 - shared / union + mismatch + CIOU_EPSILON)
        else:
            through_alpha = d_iou * alpha * alpha
            by_centre = by_centre - through_alpha[:, :2]
            by_size = by_size - through_alpha[:, 2:] + turn * alpha * (2 - alpha) / ops.sum(size * size, 1)[:, None]
    return 1 - measure, Boxes(-by_centre, -by_size)


def _coordinates(ops: ArrayOps, head: Head, raw: Tensor, target: Boxes) -> Term:
    rules, scale = head.loss.box, head.coding.scale_x_y
    aim = target.centre if scale == 1 else (target.centre + (scale - 1) / 2) / scale
    centre = probability_term(ops, rules.centre, raw[:, :2], aim, activated=head.coding.new_coords).times(scale)
    size = distance_term(ops, rules.size, raw[:, 2:4] - target.size)
    return Term(ops.sum(centre.value + size.value, 1)[:, None], ops.concat([centre.gradient, size.gradient], 1))


def _edge_slopes(ops: ArrayOps, low_counts: Tensor, high_counts: Tensor) -> Tensor:
    """Give the slope of a length by centre and size, [B, 4, N], from which of the box's own edges bound it."""
    low, high = as_float(ops, low_counts), as_float(ops, high_counts)
    return ops.concat([high - low, (high + low) * 0.5], 1)


def _swapped(ops: ArrayOps, pairs: Tensor) -> Tensor:
    """Give (y, x, y, x): for each of the four slopes, the length on the other axis."""
    return ops.concat([pairs[:, 1:], pairs, pairs[:, :1]], 1)
