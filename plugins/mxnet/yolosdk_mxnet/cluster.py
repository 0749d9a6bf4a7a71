"""Several processes, as MXNet's `launch.py` starts them, joined by a `dist_sync` KVStore.

The scheduler and the servers never get here: they serve from within `import mxnet`, and exit.
"""

import os
from functools import cache
from typing import Any

import numpy as np

from yolosdk.backend import Cluster
from yolosdk_mxnet.framework import from_host, mx, nd


class MxnetCluster(Cluster):
    def __init__(self) -> None:
        self._store = mx.kv.create("dist_sync")
        self.rank, self.size = self._store.rank, self._store.num_workers
        self._keys_taken = 0
        self._totals: dict[int, StoreShare] = {}

    def total(self, values: np.ndarray) -> np.ndarray:
        tensor = from_host(values)
        if values.size not in self._totals:
            self._totals[values.size] = self.share(1)
            self._totals[values.size].broadcast(0, tensor, nd.empty(tensor.shape))
        self._totals[values.size].pushpull(0, tensor)
        return tensor.asnumpy()

    def share(self, keys: int) -> "StoreShare":
        """Set so many keys aside. All processes must ask in the same order."""
        self._keys_taken += keys
        return StoreShare(self._store, self._keys_taken - keys)


class StoreShare(mx.kv.KVStoreBase):
    """A range of a store's keys. Every `Trainer` numbers its tensors from 0, but a server takes each key only once."""

    type = "dist_sync"

    def __init__(self, store: Any, first_key: int) -> None:
        self._store, self._first_key = store, first_key

    def broadcast(self, key: int, value: Any, out: Any, priority: int = 0) -> None:
        self._store.broadcast(self._first_key + key, value, out, priority)
        # A server does not keep requests in order, so a sum sent now could become the answer to this one.
        nd.waitall()

    def pushpull(self, key: int, value: Any, out: Any = None, priority: int = 0) -> None:
        self._store.pushpull(self._first_key + key, value, out, priority)

    @staticmethod
    def is_capable(capability: str) -> bool:
        return False


@cache
def own_cluster() -> Cluster:
    """Give the cluster that this process belongs to. It can join only once."""
    return MxnetCluster() if os.environ.get("DMLC_ROLE") == "worker" else Cluster()
