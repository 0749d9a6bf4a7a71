"""Functions that are traced once for each set of shapes."""

import threading
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from yolosdk_tf.framework import tf

_for_xla = ContextVar("for_xla", default=False)


def tracing_for_xla() -> bool:
    """Say whether a `Traced` function that XLA will compile is being traced."""
    return _for_xla.get()


class Traced:
    """A `tf.function` over nests of tensors and None, without AutoGraph and without warnings about retracing.

    It is not for functions that autodiff must see through.

    Args:
        jit: Compile with XLA.
        eager_calls: How often to run eagerly on each set of shapes, before tracing it. In a graph it is traced at once.
    """

    def __init__(self, function: Callable[..., Any], *, jit: bool, eager_calls: int = 0) -> None:
        self._function, self._jit, self._eager_calls = function, jit, eager_calls
        self._calls: Counter[Any] = Counter()
        self._lock = threading.RLock()
        self._traces: dict[Any, Any] = {}

    def __call__(self, *arguments: Any) -> Any:
        leaves = tf.nest.flatten(arguments)
        key = tuple([None if leaf is None else (leaf.dtype, *leaf.shape.as_list()) for leaf in leaves])
        trace = self._traces.get(key)
        if trace is None:
            self._calls[key] += 1
            if tf.executing_eagerly() and self._calls[key] <= self._eager_calls:
                return self._function(*arguments)
            with self._lock:
                trace = self._traces[key] = self._traces.get(key) or self._trace(arguments)
        tensors = [leaf for leaf in leaves if leaf is not None]
        if not tf.executing_eagerly():
            return trace(*tensors)
        # The key has checked the arguments, and TensorFlow's own check takes longer than a small loss.
        return trace.inference_fn.call_preflattened([*map(tf.convert_to_tensor, tensors), *trace.captured_inputs])

    def _trace(self, arguments: Any) -> Any:
        specs = tf.nest.map_structure(lambda x: None if x is None else tf.TensorSpec(x.shape, x.dtype), arguments)
        leaves = tf.nest.flatten(specs)

        def stage(*tensors: Any) -> Any:
            given = iter(tensors)
            return self._function(*tf.nest.pack_sequence_as(specs, [leaf and next(given) for leaf in leaves]))

        function = tf.function(stage, autograph=False, jit_compile=self._jit or None)
        token = _for_xla.set(self._jit)
        try:
            return function.get_concrete_function(*[leaf for leaf in leaves if leaf is not None])
        finally:
            _for_xla.reset(token)
