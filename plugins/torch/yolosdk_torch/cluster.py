"""One process for each device: started by `torchrun`, or else here."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed

from yolosdk.backend import Backend, Cluster

type Job[Result] = Callable[[Any, Cluster], Result]
PATIENCE = timedelta(hours=2)
"""The other processes wait this long while the first one validates."""


class TorchCluster(Cluster):
    def __init__(self, device: str) -> None:
        self.rank, self.size, self._device = distributed.get_rank(), distributed.get_world_size(), device

    def total(self, values: np.ndarray) -> np.ndarray:
        tensor = torch.tensor(values, dtype=torch.float32, device=self._device)
        distributed.all_reduce(tensor)
        return tensor.cpu().numpy()


def launch[Result](backend: Backend, job: Job[Result]) -> Result:
    if distributed.is_available() and distributed.is_initialized():
        return job(backend, TorchCluster(backend.device))
    if distributed.is_available() and distributed.is_torchelastic_launched():
        place, named = int(os.environ["LOCAL_RANK"]), backend.config.devices
        device = named[place] if len(named) > 1 else f"{torch.device(backend.device).type}:{place}"
        return _join(backend, job, device, {})
    if len(backend.config.devices) < 2:
        return job(backend, Cluster())
    return _spawn(backend, job)


def _spawn[Result](backend: Backend, job: Job[Result]) -> Result:
    """Be the first process, and start the others. They do not import the caller's script, so it needs no guard."""
    devices, threads = backend.config.devices, torch.get_num_threads()
    share = max(1, threads // len(devices))
    if sys.platform == "linux":
        # All on one machine, so nothing needs to listen beyond loopback.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as folder:
        meeting = {"init_method": Path(folder, "store").as_uri(), "world_size": len(devices)}
        workers = []
        try:
            for rank in range(1, len(devices)):
                command = [sys.executable, "-P", "-m", __name__]
                environment = os.environ | {"OMP_NUM_THREADS": str(share)}
                # In a session of its own, so that Ctrl-C reaches this process alone, which stops all in good order.
                workers.append(
                    subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, start_new_session=True)
                )
                assert workers[-1].stdin is not None
                with workers[-1].stdin as pipe:
                    pickle.dump((backend, job, devices[rank], meeting | {"rank": rank}), pipe)
            torch.set_num_threads(share)
            return _join(backend, job, devices[0], meeting | {"rank": 0})
        finally:
            torch.set_num_threads(threads)
            for worker in workers:
                worker.kill()
                worker.wait()


def _join[Result](backend: Backend, job: Job[Result], device: str, meeting: dict[str, Any]) -> Result:
    own = type(backend)(replace(backend.config, device=device))
    on_gpu = own.device.startswith("cuda")
    if on_gpu:
        torch.cuda.set_device(own.device)
    distributed.init_process_group("nccl" if on_gpu else "gloo", timeout=PATIENCE, **meeting)
    try:
        return job(own, TorchCluster(own.device))
    finally:
        distributed.destroy_process_group()


if __name__ == "__main__":
    from yolosdk.errors import YoloSdkError

    try:
        _join(*pickle.load(sys.stdin.buffer))
    except (YoloSdkError, KeyboardInterrupt):
        sys.exit(2)  # The first process reports it.
