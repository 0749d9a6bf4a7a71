"""Ties a finished value to its inputs in MXNet's autograd.

`autograd.Function` makes the same C call, but it loses every gradient whose `grad_req` is `add`, and all that come
after an input that needs none.
"""

import ctypes
import traceback
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from yolosdk_mxnet.framework import NDArray, mx

Rule = Callable[[NDArray, list[NDArray | None]], list[NDArray]]
"""Gives each input's gradient from the upstream one. It may build a gradient in the array that it is offered."""

SKIP, ADD = 0, 3
"""Two of MXNet's requests for a gradient. The others overwrite it."""

_rules: dict[int, Rule] = {}
_keys = count(1)


def tie(inputs: Sequence[NDArray], value: NDArray, rule: Rule) -> None:
    """Record `value` as a function of `inputs`. The rule is kept until MXNet frees that part of its graph."""
    key = next(_keys)
    _rules[key] = rule
    # MXNet keeps pointers into this list until it calls `_forget`.
    _lists[key] = mx.base.MXCallbackList(2, _CALLBACKS, (ctypes.c_void_p * 2)(key, key))
    handles = mx.base.c_handle_array
    mx.base.check_call(
        mx.base._LIB.MXCustomFunctionRecord(
            len(inputs), handles(inputs), 1, handles([value]), ctypes.byref(_lists[key])
        )
    )


def _backward(_: int, inputs: int, handles: Any, requests: Any, training: int, key: int) -> bool:
    try:
        upstream, *targets = [NDArray(ctypes.c_void_p(handle)) for handle in handles[: 1 + inputs]]
        wanted = list(zip(targets, requests[:inputs], strict=True))
        gradients = _rules[key](upstream, [None if request in (SKIP, ADD) else target for target, request in wanted])
        for (target, request), gradient in zip(wanted, gradients, strict=True):
            if request == ADD:
                target += gradient
            elif request != SKIP:
                gradient.copyto(target)  # MXNet skips this where the two share their memory.
    except Exception:
        # No exception can cross the C call. MXNet raises its own when the gradient is read.
        traceback.print_exc()
        return False
    return True


def _forget(key: int) -> bool:
    del _rules[key], _lists[key]
    return True


_lists: dict[int, Any] = {}
_functions = (mx.autograd.Function._bwd_functype(_backward), mx.autograd.Function._del_functype(_forget))
_Callback = ctypes.CFUNCTYPE(ctypes.c_int)
_CALLBACKS = (_Callback * 2)(*[ctypes.cast(function, _Callback) for function in _functions])
