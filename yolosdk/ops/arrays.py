"""Small conveniences made of the primitives."""

from collections.abc import Sequence

from yolosdk.ops.protocol import ArrayOps, Tensor


def as_float(ops: ArrayOps, x: Tensor) -> Tensor:
    return ops.astype(x, ops.float32)


def as_index(ops: ArrayOps, x: Tensor) -> Tensor:
    return ops.astype(x, ops.index)


def join(ops: ArrayOps, parts: Sequence[Tensor], axis: int) -> Tensor:
    """Concatenate, without a copy if there is one part."""
    return parts[0] if len(parts) == 1 else ops.concat(parts, axis)


def flatten(ops: ArrayOps, x: Tensor) -> Tensor:
    """[B, ...] to [B, the rest]."""
    return ops.reshape(x, (ops.shape(x)[0], -1))


def product(pairs: Tensor) -> Tensor:
    """Multiply the two members of [B, 2, ...], giving [B, 1, ...]."""
    return pairs[:, :1] * pairs[:, 1:]


def lookup(ops: ArrayOps, table: Tensor, positions: Tensor) -> Tensor:
    """Read a table [1, F, S] that all images share, at positions [B, N] (float32), giving [B, F, N]."""
    (_, fields, length), (batch, count) = ops.shape(table), ops.shape(positions)
    indices = as_index(ops, ops.reshape(positions, (1, -1)) + ops.full((fields, 1), 0, positions))
    values = ops.take_along_axis(ops.reshape(table, (fields, length)), indices)
    return ops.permute_dims(ops.reshape(values, (fields, batch, count)), (1, 0, 2))


def gather(ops: ArrayOps, x: Tensor, indices: Tensor) -> Tensor:
    """Read each image's flattened `x` at indices [B, ...], keeping their shape."""
    return ops.reshape(ops.take_along_axis(flatten(ops, x), flatten(ops, indices)), ops.shape(indices))


def scatter_add(ops: ArrayOps, x: Tensor, indices: Tensor, values: Tensor) -> Tensor:
    """Add values [B, ...] into each image's flattened `x`, which may be overwritten, keeping its shape."""
    return ops.reshape(ops.scatter_add(flatten(ops, x), flatten(ops, indices), flatten(ops, values)), ops.shape(x))
