"""What is worked out on the host, once for a spec and an input size.

Heads that differ only in stride and mask form a *group*, and are computed together. A group's S slots are numbered
by head, anchor, row and column. A *lane* is one way in which a truth may claim a slot; with R lanes and M truths
a group has N = R * M *claims*, most of them inactive. Tensors over slots or claims are [B, fields, S or N].
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from yolosdk.errors import SpecError
from yolosdk.ops.protocol import Tensor
from yolosdk.spec import DetectionSpec, Head, Size

MAX_SLOTS = 1 << 24
"""Slots are numbered in float32, which counts exactly up to here."""
NEIGHBOUR_STEPS = ((1, 0), (0, 1), (0, 0))


@dataclass(frozen=True)
class Group:
    """The part of a plan that compiled code is specialised on. It holds nothing that depends on the input size."""

    members: tuple[int, ...]
    """The heads' places in the spec."""
    anchor_counts: tuple[int, ...]
    lane_counts: tuple[int, ...]
    rules: Head
    """The first head, whose coding, assignment and loss all members share."""
    num_classes: int


class Tables(NamedTuple):
    """A group's constants, as float32 tensors on the device."""

    slots: Tensor
    """[1, 5, S]: column, row, anchor width and height in pixels, stride."""
    lanes: Tensor
    """[1, 9, R, 1]: columns, rows, the step to a neighbour (x, y), stride, the head's first slot, where the head
    starts in `places`, and the lane's own anchor: its number among all anchors, and in its head."""
    places: Tensor
    """[1, 1, heads * T]: where each of all T anchors stands in each head, or -1."""
    anchors: Tensor
    """[1, 2, T, 1]: all anchors' widths and heights."""
    extent: Tensor
    """[1, 2, 1]: the input's width and height."""
    balance: Tensor
    """[1, 1, K]: each class's factor."""
    dense_rows: Tensor
    """[1, 1, S]: each slot's row in dense targets."""


def group_heads(spec: DetectionSpec) -> tuple[Group, ...]:
    members: dict[object, list[int]] = {}
    for index, head in enumerate(spec.heads):
        shared = (head.anchors.sizes_px, head.coding, head.class_activation, head.assignment, head.loss)
        members.setdefault(index if head.assignment.needs_predictions else shared, []).append(index)
    return tuple(
        Group(
            members=tuple(indices),
            anchor_counts=tuple(len(spec.heads[index].anchors.mask) for index in indices),
            lane_counts=tuple(len(_lanes(spec.heads[index])) for index in indices),
            rules=spec.heads[indices[0]],
            num_classes=spec.num_classes,
        )
        for indices in members.values()
    )


def host_tables(spec: DetectionSpec, group: Group, input_size: Size) -> Tables:
    """Make a group's tables as NumPy arrays."""
    grids, dense_rows = spec.grid_sizes(input_size), _dense_rows(spec, input_size)
    sizes = group.rules.anchors.sizes_px
    slots, lanes, places, first_slot = [], [], [], 0
    for position, index in enumerate(group.members):
        head, (rows, columns) = spec.heads[index], grids[index]
        mask = head.anchors.mask
        anchor, row, column = np.indices((len(mask), rows, columns)).reshape(3, -1)
        slots.append(np.vstack([column, row, np.array(head.anchors.own_px)[anchor].T, np.full(len(row), head.stride)]))
        lanes += [
            (columns, rows, *step, head.stride, first_slot, position * len(sizes), mask[own], own)
            for own, step in _lanes(head)
        ]
        places += [mask.index(number) if number in mask else -1 for number in range(len(sizes))]
        first_slot += len(row)
    balance = group.rules.loss.balance
    tables = (
        np.hstack(slots)[None],
        np.array(lanes).T[None, :, :, None],
        np.array(places)[None, None],
        np.array(sizes).T[None, :, :, None],
        np.array(input_size[::-1])[None, :, None],
        np.array(balance.factors if balance else [1] * spec.num_classes)[None, None],
        np.concatenate([dense_rows[index] for index in group.members])[None, None],
    )
    return Tables(*(np.ascontiguousarray(table, dtype=np.float32) for table in tables))


def _lanes(head: Head) -> list[tuple[int, tuple[int, int]]]:
    """List a head's lanes as (anchor, step). Without extra anchors, one lane serves whichever anchor is best."""
    anchors = len(head.anchors.mask) if head.assignment.extra_anchor_iou is not None else 1
    steps = NEIGHBOUR_STEPS if head.assignment.neighbour_cells else NEIGHBOUR_STEPS[-1:]
    return [(anchor, step) for anchor in range(anchors) for step in steps]


def _dense_rows(spec: DetectionSpec, input_size: Size) -> dict[int, np.ndarray]:
    sign = {"spec": 0, "coarse_first": -1, "fine_first": 1}[spec.layout.head_order]
    grids, rows, start = spec.grid_sizes(input_size), {}, 0
    for index, head in sorted(enumerate(spec.heads), key=lambda entry: sign * entry[1].stride):
        anchors = len(head.anchors.mask)
        stop = start + anchors * grids[index][0] * grids[index][1]
        if stop > MAX_SLOTS:
            raise SpecError(f"an input of {input_size} has more than {MAX_SLOTS:,} slots: use a smaller one")
        numbers = np.arange(start, stop)
        rows[index] = (
            numbers.reshape(-1, anchors).T.ravel() if spec.layout.slot_order == "row_column_anchor" else numbers
        )
        start = stop
    return rows
