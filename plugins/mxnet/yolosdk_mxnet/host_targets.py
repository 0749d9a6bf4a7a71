"""Targets for cpu(0), from truths that came as host arrays.

Targets are some 250 operations on small arrays, and calling one of MXNet's operators costs far more than its work.
So the same `ops` run on NumPy, where the truths still are, and MXNet takes over the results.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from yolosdk.backend import Backend, Targets, Truths, get_backend
from yolosdk.ops import DenseTargets
from yolosdk.spec import DetectionSpec
from yolosdk_mxnet.framework import from_host, mx
from yolosdk_mxnet.primitives import adopt


@dataclass(frozen=True)
class HostTargets(Targets):
    on_host: Targets

    def dense(self) -> DenseTargets:
        return DenseTargets(*map(adopt, self.on_host.dense()))


def targets_from_host(backend: Backend, spec: DetectionSpec, truths: Truths, **options: Any) -> Targets:
    assert truths.host is not None
    arrays = Truths(*truths.host.truths)
    arrays.host = truths.host
    on_host = _numpy().build_targets(spec, arrays, **options)
    return HostTargets(backend, spec, on_host.input_size, _tensors(on_host.sparse), on_host)


def _tensors(nest: Any) -> Any:
    if isinstance(nest, np.ndarray):
        return from_host(nest, mx.cpu(0), np.float32)
    return getattr(nest, "_make", tuple)(map(_tensors, nest))


@cache
def _numpy() -> Backend:
    return get_backend("numpy")
