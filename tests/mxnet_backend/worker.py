"""The job that each process of the distributed test runs."""

import sys
from pathlib import Path

import numpy as np

import yolosdk
from tests.parity.five_steps import batch, start
from yolosdk.backend import Optimizer, Truths
from yolosdk_mxnet.framework import nd

OPTIONS = {"optimizer": Optimizer("sgd", decay=0.01, clip_norm=50), "fixed_statistics": True}


def one_update(backend, cluster):
    """Share two batches of two images among the processes. It is done twice, as after a trial of the memory."""
    for _ in range(2):
        network, step = start(backend, cluster=cluster, **OPTIONS)
        for part in range(2):
            images, truths = batch(part)
            own = slice(cluster.rank, None, cluster.size)
            losses = step.accumulate(
                images[own], Truths(*[each[own] for each in truths]), seen=0, weight=0.25, last=part == 1
            )
            losses = cluster.total(losses)
        step.update(0.01, 1, 0.5)
    return network.weights() | step.state() | {"losses": losses}


def first_exchange(cluster):
    """Do what a new `Trainer` does: hand out the first rank's weight, and at once sum a gradient under its key."""
    store, weight, gradient = cluster.share(1), nd.full(1, 1 + cluster.rank), nd.full(1, 10)
    store.broadcast(0, weight, [weight])
    store.pushpull(0, [gradient])
    return weight.asscalar(), gradient.asscalar()


def save(backend, cluster):
    np.savez(Path(sys.argv[1], f"{cluster.rank}.npz"), **one_update(backend, cluster))
    np.save(Path(sys.argv[1], f"exchanges-{cluster.rank}.npy"), [first_exchange(cluster) for _ in range(200)])


if __name__ == "__main__":
    yolosdk.get_backend("mxnet", device="cpu").launch(save)
