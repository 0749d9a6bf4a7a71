"""Scattering that adds or keeps the maximum. MXNet can only overwrite, and does not say which repeat wins.

So each function first settles what a place must hold, and then every write to that place carries the same value.
"""

from functools import lru_cache

import numpy as np

from yolosdk_mxnet.framework import NDArray, mx, nd

EXACT_IN_FLOAT32 = 1 << 24
FEW_ELEMENTS = 1 << 16


def flat_places(indices: NDArray, length: int) -> NDArray:
    """Turn indices [B, N] into rows of `length` to places in the flattened rows, [1, B * N]."""
    batch = indices.shape[0]
    if batch == 1:
        return indices
    return nd.broadcast_add(indices, _row_starts(batch, length, indices.dtype, indices.context)).reshape((1, -1))


def read(x: NDArray, places: NDArray) -> NDArray:
    return nd.gather_nd(x.reshape((-1,)), places)


def scatter_add(x: NDArray, indices: NDArray, values: NDArray) -> NDArray:
    shape, flat, values = x.shape, x.reshape((-1,)), values.reshape((-1,))
    places, size, count = flat_places(indices, shape[1]), x.size, values.size
    if size <= max(FEW_ELEMENTS, 8 * count):
        return nd.elemwise_add(flat, _sums(values, places, size)).reshape(shape)
    # A pass over x would cost more than all else. So the repeats of a place elect one of their number, by writing
    # their numbers there and reading back the winner, and add up under that.
    before = nd.gather_nd(flat, places)
    fits = x.dtype == np.float32 and count <= EXACT_IN_FLOAT32
    ballot = flat if fits else nd.empty(size, x.context, np.int32)
    _write(ballot, places, _row_starts(count, 1, ballot.dtype, x.context).reshape((-1,)))
    winners = nd.gather_nd(ballot, places).reshape((1, -1))
    _write(flat, places, nd.elemwise_add(before, nd.gather_nd(_sums(values, winners, count), winners)))
    return x


def scatter_max(x: NDArray, indices: NDArray, values: NDArray) -> NDArray:
    (batch, count), size = indices.shape, x.size
    # MXNet's sort is not stable, so the key holds both the index and the value's rank.
    by_value = flat_places(nd.argsort(values, axis=1, dtype=np.int32), count)
    keys = read(indices, by_value).astype(np.float64).reshape((batch, count)) * count
    keys = nd.broadcast_add(keys, _row_starts(count, 1, np.float64, x.context).reshape((1, -1)))
    order = read(by_value, flat_places(nd.argsort(keys, axis=1, dtype=np.int32), count)).reshape((1, -1))
    places, sorted_values = read(flat_places(indices, x.shape[1]), order), read(values, order)
    # The last of each run is its largest. The others go to a spare place at the end.
    spare = nd.full(batch * count + 1, size, x.context, places.dtype)
    is_last = places != nd.concat(places, spare[:1], dim=0)[1:]
    largest = nd.broadcast_maximum(sorted_values, read(x, places.reshape((1, -1))))
    extended = nd.concat(x.reshape((-1,)), largest[:1], dim=0)
    _write(extended, nd.where(is_last, places, spare[1:]).reshape((1, -1)), largest)
    return extended[:size].reshape(x.shape)


def _sums(values: NDArray, places: NDArray, size: int) -> NDArray:
    return nd._internal._backward_gather_nd(values, places, shape=(size,))


def _write(flat: NDArray, places: NDArray, values: NDArray) -> None:
    nd._internal._scatter_set_nd(lhs=flat, rhs=values, indices=places, shape=flat.shape, out=flat)


@lru_cache(64)
def _row_starts(rows: int, length: int, dtype: type, context: mx.Context) -> NDArray:
    with mx.autograd.pause():
        return (nd.arange(rows, ctx=context, dtype=dtype) * length).reshape((-1, 1))
