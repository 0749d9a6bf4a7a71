"""One training step on PyTorch, with DistributedDataParallel where there are several processes."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from yolosdk.backend import Backend, StepConfig, TrainStep, Truths, Weights
from yolosdk.spec import Dropout
from yolosdk_torch.network import TorchNetwork, from_host, full_float32, to_host

MOMENTS = {"sgd": {"m": "momentum_buffer"}, "adamw": {"m": "exp_avg", "v": "exp_avg_sq"}}


class TorchStep(TrainStep):
    def __init__(self, backend: Backend, network: TorchNetwork, config: StepConfig) -> None:
        self._backend, self._config, self._module = backend, config, network.native
        self._device = torch.device(backend.device)
        self._has_dropout = any(isinstance(layer, Dropout) for layer in network.graph.layers)
        self._affine = [
            torch.tensor(values, device=self._device)[:, None, None]
            for values in config.preprocessing.affine(network.graph.input_shape[0])
        ]
        trained = config.trained(network.graph)
        self._trained = {name: self._module.get_parameter(name) for name in trained}
        for name, parameter in self._module.named_parameters():
            parameter.requires_grad_(name in trained)
        self._module.train()
        for index, tensors in self._module.named_children():
            tensors.train(config.measures_statistics(int(index)))

        # The fused optimisers copy every tensor that is not contiguous, which took a fifth of a step.
        self._dense = {name: _as_stored(parameter.detach()) for name, parameter in self._trained.items()}
        self._optimizer, self._number = self._build_optimizer(trained), 0
        self._live = self._module.state_dict()
        self._average = {name: tensor.clone() for name, tensor in self._live.items()} if config.keeps_average else {}
        self._parallel = None
        if config.cluster.size > 1:
            with warnings.catch_warnings():
                # Its successor is missing from the oldest PyTorch that we support.
                warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
                self._parallel = DistributedDataParallel(
                    self._module, broadcast_buffers=False, find_unused_parameters=True
                )

    def accumulate(self, images: np.ndarray, truths: Truths, *, seen: int, weight: float, last: bool) -> np.ndarray:
        config, (factor, offset) = self._config, self._affine
        pixels = torch.from_numpy(images).to(self._device, non_blocking=True).permute(0, 3, 1, 2)
        holding_back = self._parallel.no_sync() if self._parallel and not last else nullcontext()
        with holding_back, self._seeded(seen), full_float32(self._device):
            with torch.autocast(self._device.type, torch.bfloat16, enabled=config.bfloat16):
                heads = (self._parallel or self._module)(torch.addcmul(offset, pixels, factor))
            loss = self._backend.region_loss(config.detection, heads, truths, input_size=images.shape[1:3], seen=seen)
            # DistributedDataParallel takes the mean over the processes, and the contract asks for the sum.
            (loss.per_image.sum() * (weight * config.cluster.size)).backward()
        return self._backend.to_numpy(loss.summary[:3]) * len(images)

    @torch.no_grad()
    def update(self, rate: float, number: int, average_share: float) -> None:
        settings = self._config.optimizer
        if settings.clip_norm is not None:
            torch.nn.utils.clip_grad_norm_(self._trained.values(), settings.clip_norm, foreach=True)
        for group in self._optimizer.param_groups:
            group["lr"] = rate * group["scale"]
        if settings.kind == "adamw" and number != self._number + 1:
            for state in self._optimizer.state.values():
                state["step"].fill_(number - 1)
        self._number = number
        for name, parameter in self._trained.items():
            self._dense[name].grad = None if parameter.grad is None else _as_stored(parameter.grad)
        self._module.zero_grad()
        self._optimizer.step()
        self._optimizer.zero_grad()
        if self._average and average_share:
            torch._foreach_lerp_(list(self._average.values()), list(self._live.values()), average_share)

    def state(self) -> Weights:
        return {name: to_host(tensor) for name, tensor in self._state().items()}

    def restore(self, state: Weights) -> None:
        for name, tensor in self._state().items():
            tensor.copy_(from_host(state[name]))
        self._module.zero_grad()

    def _state(self) -> dict[str, Tensor]:
        moments = {
            f"{prefix}/{name}": _as_named(self._optimizer.state[parameter][key])
            for prefix, key in MOMENTS[self._config.optimizer.kind].items()
            for name, parameter in self._dense.items()
        }
        return moments | {f"average/{name}": tensor for name, tensor in self._average.items()}

    def _build_optimizer(self, trained: dict[str, tuple[float, float]]) -> torch.optim.Optimizer:
        settings, alike = self._config.optimizer, defaultdict(list)
        for name, factors in trained.items():
            alike[factors].append(self._dense[name])
        groups = [
            {"params": tensors, "scale": scale, "weight_decay": decay} for (scale, decay), tensors in alike.items()
        ]
        optimizer: torch.optim.Optimizer
        if settings.kind == "sgd":
            optimizer = torch.optim.SGD(groups, momentum=settings.momentum, fused=True)
        else:
            optimizer = torch.optim.AdamW(
                groups, betas=(settings.momentum, settings.beta2), eps=settings.epsilon, fused=True
            )
        # Made now, so that `state` is whole before the first update, and the memory check counts it.
        for parameter in self._dense.values():
            optimizer.state[parameter] = {key: torch.zeros_like(parameter) for key in MOMENTS[settings.kind].values()}
            optimizer.state[parameter]["step"] = torch.zeros((), device=self._device)
        return optimizer

    @contextmanager
    def _seeded(self, seen: int) -> Iterator[None]:
        """Seed dropout for one batch, and leave the caller's random state as it was."""
        if not self._has_dropout:
            yield
            return
        seed = np.random.SeedSequence([self._config.seed, self._config.cluster.rank, seen]).generate_state(1)[0]
        with torch.random.fork_rng([] if self._device.type == "cpu" else [self._device], device_type=self._device.type):
            torch.manual_seed(int(seed))
            yield


def _as_stored(tensor: Tensor) -> Tensor:
    """View a kernel with its axes in the order of its memory."""
    return tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor


def _as_named(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 3, 1, 2) if tensor.ndim == 4 else tensor
