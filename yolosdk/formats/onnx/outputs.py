"""Decoding and NMS inside an exported graph, always in float32."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from yolosdk.formats.onnx.builder import Builder, Value
from yolosdk.ops.coding import class_probability, decode_boxes, probability
from yolosdk.spec import DetectionSpec, Head, Size, Suppression

MAX_CANDIDATES = 4096


def decode(builder: Builder, spec: DetectionSpec, heads: Sequence[Value], size: Size | None) -> tuple[Value, Value]:
    """Give boxes [B, S, 4] and scores [B, S, K], with slots in the order head, anchor, row, column."""
    ops: Any = builder
    boxes, scores, width = [], [], 5 + spec.num_classes
    for head, raw in zip(spec.heads, heads, strict=True):
        fields = raw.reshape([0, len(head.anchors.mask), width, -1]).transpose(0, 2, 1, 3).reshape([0, width, -1])
        grid = raw.shape()[2:] if size is None else builder.constant([side // head.stride for side in size])
        boxes.append(builder.concat(decode_boxes(ops, head.coding, fields, _slots(builder, head, grid)).corners(), 1))
        scores.append(probability(ops, head.coding, fields[:, 4:5]) * class_probability(ops, head, fields[:, 5:]))
    return builder.concat(boxes, 2).transpose(0, 2, 1), builder.concat(scores, 2).transpose(0, 2, 1)


def _slots(builder: Builder, head: Head, grid: Value) -> Value:
    """Make `Tables.slots` for a grid whose size is a tensor."""
    rows, columns = (
        builder.node("Range", 0, grid[axis : axis + 1].cast(np.float32).reshape([]), 1) for axis in range(2)
    )
    unit, fixed = np.eye(5, dtype=np.float32)[:, :, None, None, None], np.zeros((5, len(head.anchors.mask), 1, 1))
    fixed[2:4, :, 0, 0], fixed[4] = np.transpose(head.anchors.own_px), head.stride
    return (columns * unit[0] + rows[:, None] * unit[1] + fixed.astype(np.float32)).reshape([1, 5, -1])


def suppress(
    builder: Builder,
    boxes: Value,
    scores: Value,
    extent: Value,
    *,
    num_classes: int,
    rules: Suppression,
    conf: float,
    agnostic: bool,
) -> tuple[Value, Value]:
    """Give the rows [B, max_detections, 6] of x1, y1, x2, y2, score and class, best first, and their counts [B].

    Args:
        extent: The input's width and height.
    """
    node, most = builder.node, rules.max_detections or 0
    flat = scores.reshape([0, -1])
    passing = builder.max(builder.sum((flat > conf).cast(np.float32), 1), 0)
    count = builder.clip(passing, 1, rules.max_candidates or MAX_CANDIDATES).cast(np.int64).reshape([1])
    best, places = builder.nodes("TopK", 2, flat, count)
    slots = places / [num_classes]
    classes, boxes = (places - slots * [num_classes]).cast(np.float32), _rows(builder, boxes, slots, 4)
    groups = classes * 0 if agnostic else classes
    if rules.distance_exponent is None:
        kept = _kept_by_overlap(builder, boxes, best, groups, 1 if agnostic else num_classes, rules, conf)
    else:
        kept = _kept_by_distance(builder, boxes / builder.concat([extent, extent], 0), groups, rules) & (best > conf)
    table = builder.concat([boxes, best[:, :, None], classes[:, :, None]], 2)
    table = node("Pad", table, [0, 0, 0, 0, most, 0])
    ranked, order = builder.nodes("TopK", 2, node("Pad", node("Where", kept, best, 0), [0, 0, 0, most]), [most])
    filler = np.array([0, 0, 0, 0, 0, -1], np.float32)
    detections = node("Where", ranked[:, :, None] > 0, _rows(builder, table, order, 6), filler)
    return detections, builder.sum((ranked > 0).cast(np.float32), 1).cast(np.int64)


def _rows(builder: Builder, table: Value, rows: Value, width: int) -> Value:
    return builder.node("GatherElements", table, builder.node("Expand", rows[:, :, None], [1, 1, width]), axis=1)


def _kept_by_overlap(
    builder: Builder, boxes: Value, scores: Value, groups: Value, count: int, rules: Suppression, conf: float
) -> Value:
    node = builder.node
    own = node("Equal", groups[:, None], np.arange(count, dtype=np.float32)[:, None])
    limits = [rules.max_detections], np.full(1, rules.iou, np.float32), np.full(1, conf, np.float32)
    chosen = node("NonMaxSuppression", boxes, node("Where", own, scores[:, None], -1), *limits)
    marks = node("Expand", 1, chosen.shape()[:1])
    return node("ScatterND", node("Expand", 0, scores.shape()), node("Gather", chosen, [0, 2], axis=1), marks) > 0


def _kept_by_distance(builder: Builder, boxes: Value, groups: Value, rules: Suppression) -> Value:
    """ONNX's operator has no distance term, so a loop applies the table of who beats whom until nothing changes."""
    node = builder.node

    def with_each(operator: str, x: Value) -> Value:
        return node(operator, x[:, :, :, None], x[:, :, None])

    fields = boxes.transpose(0, 2, 1)
    low, high = fields[:, :2], fields[:, 2:]
    sides, size = node("Relu", with_each("Min", high) - with_each("Max", low)), high - low
    shared = sides[:, :1] * sides[:, 1:]
    overlap = shared / (with_each("Add", size[:, :1] * size[:, 1:]) - shared)
    gap, enclosing = with_each("Sub", (low + high) * 0.5), with_each("Max", high) - with_each("Min", low)
    distance = builder.sum(gap * gap, 1) / builder.sum(enclosing * enclosing, 1)
    close = overlap - node("Pow", distance[:, None], rules.distance_exponent) > rules.iou
    everyone = node("Expand", 1, groups.shape())[:, None]
    earlier = with_each("Less", node("CumSum", everyone, np.int64(2)))
    beats = builder.sum((close & with_each("Equal", groups[:, None]) & earlier).cast(np.float32), 1)
    with builder.body("settle") as body:
        builder.input("round", np.int64, [])
        builder.input("changing", np.bool_, [])
        before = builder.input("kept_before", np.float32, [None, 1, None])
        after = node("Less", node("MatMul", before, beats), 0.5).cast(np.float32)
        builder.output("changed", node("ReduceSum", node("Abs", after - before), keepdims=0) > 0, np.bool_, [])
        builder.output("kept_after", after, np.float32, [None, 1, None])
    return builder.sum(node("Loop", None, np.True_, everyone, body=body), 1) > 0
