"""`ArrayOps` on JAX."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import Tracer


class JaxOps:
    float32: Any = jnp.float32
    index: Any = jnp.int32

    shape = staticmethod(jnp.shape)
    astype = staticmethod(jnp.astype)
    reshape = staticmethod(jnp.reshape)
    permute_dims = staticmethod(jnp.transpose)
    concat = staticmethod(jnp.concatenate)
    logical_and = staticmethod(jnp.logical_and)
    minimum = staticmethod(jnp.minimum)
    maximum = staticmethod(jnp.maximum)
    clip = staticmethod(jnp.clip)
    abs = staticmethod(jnp.abs)
    floor = staticmethod(jnp.floor)
    exp = staticmethod(jnp.exp)
    log = staticmethod(jnp.log)
    atan = staticmethod(jnp.atan)
    sigmoid = staticmethod(jax.nn.sigmoid)
    softplus = staticmethod(jax.nn.softplus)
    sum = staticmethod(jnp.sum)
    mean = staticmethod(jnp.mean)
    max = staticmethod(jnp.max)
    argmax = staticmethod(jnp.argmax)
    stop_gradient = staticmethod(jax.lax.stop_gradient)

    def __init__(self, device: Any) -> None:
        self._device = device

    def asarray(self, x: Any, like: Array | None = None) -> Array:
        # While JAX traces, it decides where things lie.
        if isinstance(x, Tracer) or isinstance(like, Tracer):
            return jnp.asarray(x)
        return jax.device_put(x, self._device if like is None else like.device, may_alias=isinstance(x, Array))

    def full(self, shape: Sequence[int], value: float, like: Array) -> Array:
        return jnp.full(shape, value, jnp.float32, device=_device(like))

    def arange(self, stop: int, like: Array) -> Array:
        return jnp.arange(stop, dtype=jnp.float32, device=_device(like))

    def pad(self, x: Array, axis: int, before: int, after: int) -> Array:
        return jnp.pad(x, [(before, after) if each == axis else (0, 0) for each in range(x.ndim)])

    def where(self, mask: Array, x: Array | float, y: Array | float) -> Array:
        # Two Python numbers would give float64 where a user has switched that on.
        return jnp.where(mask, x if isinstance(x, Array) or isinstance(y, Array) else jnp.float32(x), y)

    @staticmethod
    @jax.jit
    def take_along_axis(x: Array, indices: Array) -> Array:
        return x[_rows(x), indices]

    @staticmethod
    @jax.jit
    def scatter_add(x: Array, indices: Array, values: Array) -> Array:
        return x.at[_rows(x), indices].add(values)

    @staticmethod
    @jax.jit
    def scatter_max(x: Array, indices: Array, values: Array) -> Array:
        return x.at[_rows(x), indices].max(values)

    def custom_gradient(
        self, inputs: Sequence[Array], value: Array, saved: Any, backward: Callable[[Any, Array], list[Array]]
    ) -> Array:
        @jax.custom_vjp
        def tie(inputs: list[Array], value: Array, saved: Any) -> Array:
            return value

        # `value` and `saved` are arguments, because a rule must not close over what JAX traces.
        tie.defvjp(lambda _, value, saved: (value, saved), lambda saved, up: (list(backward(saved, up)), None, None))
        return tie(list(inputs), value, saved)

    def chunk_size(self, like: Array) -> int | None:
        return None if isinstance(like, Tracer) else 1 << 22


def _device(like: Array) -> Any:
    return None if isinstance(like, Tracer) else like.device


def _rows(x: Array) -> Array:
    return jnp.arange(len(x))[:, None]
