"""Reorg, one value at a time."""

from itertools import product

import numpy as np

from yolosdk.spec import ReorgMode


def reorg(x: np.ndarray, stride: int, mode: ReorgMode, inverse: bool = False) -> np.ndarray:
    """Move [B, C, H, W] to [B, C * stride^2, H / stride, W / stride], or back."""
    batch, channels, height, width = x.shape
    if inverse:
        shape = channels // stride**2, height * stride, width * stride
        moved = np.empty((batch, x[0].size), x.dtype)
        moved[:, _sources(*shape, stride, mode)] = x.reshape(batch, -1)
        return moved.reshape(batch, *shape)
    moved = x.reshape(batch, -1)[:, _sources(channels, height, width, stride, mode)]
    return moved.reshape(batch, channels * stride**2, height // stride, width // stride)


def _sources(channels: int, height: int, width: int, stride: int, mode: ReorgMode) -> list[int]:
    """Give, for each value of the output, its flat place in the input."""
    if mode == "darknet":
        # Darknet reads its input as if it had a stride^2-th of the channels, and sides stride times as long.
        channels, height, width = channels // stride**2, height * stride, width * stride
    sources = []
    for plane, row, column in product(range(channels * stride**2), range(height // stride), range(width // stride)):
        if mode == "channel_major":
            channel, offset = divmod(plane, stride**2)
        else:
            offset, channel = divmod(plane, channels)
        down, across = divmod(offset, stride)
        sources.append((channel * height + row * stride + down) * width + column * stride + across)
    return sources
