"""Which truths count, which slots they claim, and the dense arrays."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from yolosdk.spec import DetectionSpec, Head, Size
from yolosdk_conformance.reference.boxes import Box, iou, shape_iou
from yolosdk_conformance.reference.heads import Raw, Slot, all_slots, decode_box, encode_box, slots_of
from yolosdk_conformance.reference.judge import Judge


class Label(NamedTuple):
    """A truth as a caller gives it: corners in pixels, class and mixup weight."""

    left: float
    top: float
    right: float
    bottom: float
    class_id: float = 0
    weight: float = 1


class Truth(NamedTuple):
    box: Box
    class_id: int
    weight: float


class Claim(NamedTuple):
    truth: Truth
    by_overlap: bool = False
    """Made by `truth_iou`."""


def usable_truths(spec: DetectionSpec, size: Size, labels: Sequence[Label]) -> list[Truth]:
    """Drop the boxes that lie outside the input, and clip the others if the spec says so."""
    truths = []
    for label in labels:
        inside = Box.from_corners(
            max(label.left, 0), max(label.top, 0), min(label.right, size[1]), min(label.bottom, size[0])
        )
        if inside.width > 0 and inside.height > 0:
            box = inside if spec.clip_truths else Box.from_corners(*label[:4])
            truths.append(Truth(box, int(label.class_id), label.weight))
    return truths


def claims_by_slot(
    judge: Judge, spec: DetectionSpec, size: Size, truths: Sequence[Truth], raws: Mapping[Slot, Raw]
) -> dict[Slot, list[Claim]]:
    """Give each slot's claims in the order in which they are made. The last one owns the slot."""
    claims: dict[Slot, list[Claim]] = {slot: [] for slot in all_slots(spec, size)}
    for index, head in enumerate(spec.heads):
        if head.assignment.truth_iou is not None and truths:
            for slot in slots_of(spec, size, index):
                overlaps = [iou(decode_box(head, slot, raws[slot]), truth.box) for truth in truths]
                if judge.above(max(overlaps), head.assignment.truth_iou):
                    claims[slot].append(Claim(truths[judge.first_best(overlaps)], by_overlap=True))
        for turn in ("beside", "above or below", "own") if head.assignment.neighbour_cells else ("own",):
            for truth in truths:
                x, y = truth.box.x / head.stride, truth.box.y / head.stride
                column = min(max(judge.floor(x), 0), size[1] // head.stride - 1)
                row = min(max(judge.floor(y), 0), size[0] // head.stride - 1)
                anchors = _chosen_anchors(judge, head, Slot(index, 0, row, column), truth.box, raws)
                if turn == "beside":
                    column += -1 if judge.above(0.5, x - column) else 1
                elif turn == "above or below":
                    row += -1 if judge.above(0.5, y - row) else 1
                for anchor in anchors:
                    if (slot := Slot(index, anchor, row, column)) in claims:
                        claims[slot].append(Claim(truth))
    return claims


def _chosen_anchors(judge: Judge, head: Head, cell: Slot, box: Box, raws: Mapping[Slot, Raw]) -> list[int]:
    numbers: Sequence[int] = head.anchors.mask
    sizes: Sequence[tuple[float, float]] = head.anchors.sizes_px
    if head.assignment.match_on == "predictions":
        numbers = range(len(numbers))
        slots = [cell._replace(anchor=anchor) for anchor in numbers]
        sizes = [decode_box(head, slot, raws[slot])[2:] for slot in slots]
    fits = [shape_iou(size, box) for size in sizes]
    best, extra = judge.first_best(fits), head.assignment.extra_anchor_iou
    return [
        anchor
        for anchor, number in enumerate(numbers)
        if number == best or (extra is not None and judge.above(fits[number], extra))
    ]


def claimed_classes(head: Head, claims: list[Claim]) -> set[int]:
    return {claim.truth.class_id for claim in (claims if head.assignment.class_collision == "union" else claims[-1:])}


def small_box_boost(head: Head, size: Size, box: Box) -> float:
    return 2 - box.area / (size[0] * size[1]) if head.loss.box.small_box_boost else 1


def dense_order(spec: DetectionSpec, size: Size) -> list[Slot]:
    """Give the slot of each row of the dense arrays."""
    stride_sign = {"spec": 0, "coarse_first": -1, "fine_first": 1}[spec.layout.head_order]

    def rank(slot: Slot) -> tuple[int, ...]:
        anchor_last = spec.layout.slot_order == "row_column_anchor"
        within = (slot.row, slot.column, slot.anchor) if anchor_last else (slot.anchor, slot.row, slot.column)
        return stride_sign * spec.heads[slot.head].stride, slot.head, *within

    return sorted(all_slots(spec, size), key=rank)


def dense_rows(spec: DetectionSpec, size: Size, claims: Mapping[Slot, list[Claim]]) -> np.ndarray:
    """Give one image's [S, 7 + K]: objectness, centre, scale, weights and classes."""
    rows = []
    for slot in dense_order(spec, size):
        head = spec.heads[slot.head]
        if not claims[slot]:
            rows.append([0, *[spec.layout.box_fill] * 4, 0, 0, *[spec.layout.class_fill] * spec.num_classes])
            continue
        owner = claims[slot][-1].truth
        named = claimed_classes(head, claims[slot])
        boost = small_box_boost(head, size, owner.box)
        classes = [float(class_id in named) for class_id in range(spec.num_classes)]
        rows.append([owner.weight, *encode_box(head, slot, owner.box), boost, boost, *classes])
    return np.array(rows, np.float64)
