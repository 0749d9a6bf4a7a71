"""Several workers, on `MultiWorkerMirroredStrategy`."""

import os
from functools import cache

import numpy as np

from yolosdk.backend import Cluster
from yolosdk.errors import BackendError, ConfigError
from yolosdk.ops import Tensor
from yolosdk_tf.framework import tf
from yolosdk_tf.tracing import Traced

TRAINING_JOBS = ("chief", "worker")


class Workers(Cluster):
    """All workers must make the same calls, with the same shapes, in the same order."""

    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        try:
            self._strategy = tf.distribute.MultiWorkerMirroredStrategy()
        except RuntimeError as cause:
            raise BackendError(
                f"cannot join the workers of TF_CONFIG ({cause}): start training before TensorFlow runs its first op"
            ) from cause
        self.summed = Traced(self._summed, jit=False)
        """Add up a list of float32 tensors over all workers, in one transfer."""

    def total(self, values: np.ndarray) -> np.ndarray:
        return self.summed([tf.constant(values, tf.float32)])[0].numpy()

    def _summed(self, tensors: list[Tensor]) -> list[Tensor]:
        flat = tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], 0)
        # The strategy has a replica on each GPU, but a worker counts once.
        local = len(self._strategy.extended.worker_devices)
        parts = self._strategy.experimental_distribute_values_from_function(
            lambda replica: tf.zeros_like(flat) if replica.replica_id_in_sync_group % local else flat
        )
        total = self._strategy.reduce("SUM", parts, None)
        pieces = tf.split(total, [tensor.shape.num_elements() for tensor in tensors])
        return [tf.reshape(piece, tensor.shape) for piece, tensor in zip(pieces, tensors, strict=True)]


def join_cluster() -> Cluster:
    """Join the workers that `TF_CONFIG` lists, and wait for them. Without it, this process is alone."""
    if not os.environ.get("TF_CONFIG"):
        return Cluster()
    try:
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        jobs = resolver.cluster_spec().as_dict()
        tasks = [(job, index) for job in TRAINING_JOBS for index in range(len(jobs.get(job, ())))]
        rank = tasks.index((resolver.task_type, resolver.task_id)) if jobs else 0
    except (ValueError, TypeError, AttributeError) as cause:
        raise ConfigError(
            f"TF_CONFIG does not name this process as a chief or a worker of its cluster ({cause}): use"
            ' {"cluster": {"worker": ["host0:2222", "host1:2222"]}, "task": {"type": "worker", "index": 0}}'
        ) from None
    return _workers(rank, len(tasks)) if len(tasks) > 1 else Cluster()


# A process can join only once.
_workers = cache(Workers)
