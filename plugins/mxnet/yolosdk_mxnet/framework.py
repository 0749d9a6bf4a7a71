"""Imports MXNet 1.9.1, which needs `numpy.bool` while it loads. Afterwards a plain `import mxnet` works too."""

import os
import warnings

import numpy as np

_lacks_bool = "bool" not in vars(np)
vars(np).setdefault("bool", bool)
try:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        import mxnet as mx
finally:
    if _lacks_bool:
        del vars(np)["bool"]

from mxnet import autograd, gluon, nd  # noqa: E402
from mxnet.ndarray import NDArray  # noqa: E402

# `nd.array` first asks SciPy, by a deprecated name, whether its argument is sparse.
from mxnet.ndarray.ndarray import array as from_host  # noqa: E402

__all__ = ["NDArray", "autograd", "from_host", "gluon", "mx", "nd"]


def _finish_queued_work() -> None:
    """A fork joins MXNet's threads while it holds the GIL, which they need to run a gradient or release a buffer."""
    nd.waitall()
    nd.zeros(1).wait_to_read()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_finish_queued_work)
