"""Reorg: Darknet's order, both space-to-depth orders, and their inverses."""

from typing import get_args

from yolosdk.errors import SpecError, suggest
from yolosdk.ops.protocol import ArrayOps, Tensor
from yolosdk.spec.graph import Shape, reorg_shape
from yolosdk.spec.layers import ReorgMode

REORG_AXES: dict[ReorgMode, tuple[int, ...]] = {
    "darknet": (0, 3, 5, 1, 2, 4),
    "offset_major": (0, 3, 5, 1, 2, 4),
    "channel_major": (0, 1, 3, 5, 2, 4),
}
"""How each mode permutes (batch, channel, block row, row in block, block column, column in block)."""


def reorg(
    ops: ArrayOps,
    x: Tensor,
    stride: int,
    mode: ReorgMode = "darknet",
    inverse: bool = False,
    channels_last: bool = False,
) -> Tensor:
    """Move values from [B, C, H, W] to [B, C * stride^2, H / stride, W / stride], or back. The dtype is kept."""
    if mode not in get_args(ReorgMode):
        raise SpecError(f"unknown reorg mode {mode!r}: {suggest(str(mode), get_args(ReorgMode))}")
    if len(ops.shape(x)) != 4:
        raise SpecError(f"reorg needs a tensor with 4 axes, but found the shape {tuple(ops.shape(x))}")
    if channels_last:
        return ops.permute_dims(reorg(ops, ops.permute_dims(x, (0, 3, 1, 2)), stride, mode, inverse), (0, 2, 3, 1))

    batch, *given = ops.shape(x)
    # Lengths that are unknown while tracing cannot be checked, so one that always fits stands in for them.
    reorg_shape(Shape(*(n if isinstance(n, int) else stride**4 for n in given)), stride, mode, inverse)
    area = stride * stride
    channels, height, width = (given[0] // area, given[1] * stride, given[2] * stride) if inverse else given
    # Darknet reads its input as if it had the shape that depth-to-space would give it.
    depth, rows, columns = (
        (channels // area, height, width) if mode == "darknet" else (channels, height // stride, width // stride)
    )
    blocks, axes = (batch, depth, rows, stride, columns, stride), REORG_AXES[mode]
    if inverse:
        moved = ops.reshape(x, [blocks[axis] for axis in axes])
        return ops.reshape(
            ops.permute_dims(moved, [axes.index(axis) for axis in range(6)]), (batch, channels, height, width)
        )
    moved = ops.permute_dims(ops.reshape(x, blocks), axes)
    return ops.reshape(moved, (batch, channels * area, height // stride, width // stride))
