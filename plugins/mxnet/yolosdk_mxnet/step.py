"""One training step on MXNet. Gluon's `Trainer` sums the gradients of all devices and processes in a KVStore."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from yolosdk.backend import Backend, StepConfig, TrainStep, Truths, Weights
from yolosdk.errors import BackendError
from yolosdk.spec import STATISTICS, Dropout, Shape, split_name
from yolosdk_mxnet.cluster import MxnetCluster
from yolosdk_mxnet.framework import NDArray, autograd, from_host, gluon, mx, nd
from yolosdk_mxnet.network import MxnetNetwork, to_host
from yolosdk_mxnet.training_block import TrainingBlock, batch_norms, layers_run

MOMENTS = {"sgd": "m", "adamw": "mv"}


class MxnetStep(TrainStep):
    def __init__(self, backend: Backend, network: MxnetNetwork, config: StepConfig, contexts: list[mx.Context]) -> None:
        if config.bfloat16:
            raise BackendError("the backend 'mxnet' cannot train in bfloat16: turn it off, or use torch or tf")
        self._backend, self._config, self._contexts = backend, config, contexts
        self._graph, self._native, self._parameters = network.graph, network.native, network.native.params
        self._trained, self._norms = config.trained(network.graph), batch_norms(network.graph)
        self._shapes = lru_cache(256)(network.graph.shapes)
        self._blocks: dict[tuple[int, ...], TrainingBlock] = {}
        for name, parameter in self._parameters.items():
            if parameter.list_ctx() != contexts:
                parameter.reset_ctx(contexts)
            if split_name(name)[1] not in STATISTICS:
                parameter.grad_req = "add" if name in self._trained else "null"
        # The cached graph remembers which parameters have gradients.
        self._native.hybridize()
        self._trainer = self._build_trainer()
        self._state = {
            f"{moment}/{name}": [nd.zeros_like(tensor) for tensor in self._parameters[name].list_data()]
            for moment in MOMENTS[config.optimizer.kind]
            for name in self._trained
        }
        if config.keeps_average:
            for name, parameter in self._parameters.items():
                self._state[f"average/{name}"] = [parameter.data(contexts[0]).copy()]
        self._clear_gradients()

    def accumulate(self, images: np.ndarray, truths: Truths, *, seen: int, weight: float, last: bool) -> np.ndarray:
        size = (images.shape[1], images.shape[2])
        shapes = self._shapes(size)
        ends = [-(-len(images) * place // len(self._contexts)) for place in range(len(self._contexts) + 1)]
        shares = {
            context: slice(start, stop)
            for context, start, stop in zip(self._contexts, ends, ends[1:], strict=False)
            if stop > start
        }
        counts = {context: share.stop - share.start for context, share in shares.items()}
        # One value has no variance.
        measured = tuple(
            index
            for index, owner in self._norms.items()
            if self._config.measures_statistics(owner) and min(counts.values()) * math.prod(shapes[index][1:]) > 1
        )
        if measured not in self._blocks:
            self._blocks[measured] = TrainingBlock(self._native, measured, self._contexts)
        block, masks, losses = self._blocks[measured], self._dropout_masks(len(images), shapes, seen), []
        for context, share in shares.items():
            inputs = [self._normalised(images[share], context), *[from_host(mask[share], context) for mask in masks]]
            own = Truths(*[field[share] for field in truths])
            with autograd.record():
                heads = block(*inputs)
                losses.append(self._backend.region_loss(self._config.detection, heads, own, input_size=size, seen=seen))
            losses[-1].per_image.backward(nd.full(counts[context], weight, context))
        for index in measured:
            self._keep_statistics(block, index, counts, math.prod(shapes[index][1:]))
        if last:
            self._trainer.allreduce_grads()
        return np.sum([to_host(loss.summary)[:3] * n for loss, n in zip(losses, counts.values(), strict=True)], 0)

    def update(self, rate: float, number: int, average_share: float) -> None:
        settings, clip = self._config.optimizer, self._clip_factor()
        first, second = 1 - settings.momentum**number, math.sqrt(1 - settings.beta2**number)
        for name, (scale, decay) in self._trained.items():
            parameter = self._parameters[name]
            moments = [self._state[f"{moment}/{name}"] for moment in MOMENTS[settings.kind]]
            for w, g, m, *v in zip(parameter.list_data(), parameter.list_grad(), *moments, strict=True):
                if settings.kind == "sgd":
                    _blend(m, settings.momentum, g, clip)
                    if decay:
                        _blend(m, 1, w, decay)
                    _blend(w, 1, m, -rate * scale)
                else:
                    if decay:
                        w *= 1 - rate * scale * decay
                    # MXNet's operator knows nothing of the moments' bias, so its rate and epsilon make up for that.
                    corrected = {"lr": rate * scale * second / first, "epsilon": settings.epsilon * second}
                    betas = {"beta1": settings.momentum, "beta2": settings.beta2}
                    nd.adam_update(w, g, m, *v, **corrected, **betas, rescale_grad=clip, out=w)
        self._clear_gradients()
        if self._config.keeps_average and average_share:
            for name, parameter in self._parameters.items():
                _blend(self._state[f"average/{name}"][0], 1 - average_share, parameter.list_data()[0], average_share)

    def state(self) -> Weights:
        return {name: to_host(copies[0]) for name, copies in self._state.items()}

    def restore(self, state: Weights) -> None:
        for name, copies in self._state.items():
            for tensor in copies:
                from_host(state[name]).copyto(tensor)
        self._clear_gradients()

    def _build_trainer(self) -> gluon.Trainer:
        cluster, trained = self._config.cluster, [self._parameters[name] for name in self._trained]
        local = "device" if all(context.device_type == "gpu" for context in self._contexts) else "local"
        store = cluster.share(len(trained)) if isinstance(cluster, MxnetCluster) else local
        # Its optimiser never runs: none of MXNet's has the contract's mathematics.
        return gluon.Trainer(trained, "sgd", kvstore=store, update_on_kvstore=False)

    def _normalised(self, images: np.ndarray, context: mx.Context) -> NDArray:
        rules, channels = self._config.preprocessing, images.shape[3]
        shares = nd.image.to_tensor(from_host(images, context, np.uint8))
        return nd.image.normalize(shares, rules.mean[:channels], rules.std[:channels])

    def _dropout_masks(self, batch: int, shapes: dict[int, Shape], seen: int) -> list[np.ndarray]:
        random = np.random.default_rng([self._config.seed, self._config.cluster.rank, seen])
        return [
            (random.random((batch, *shapes[index]), np.float32) >= layer.probability)
            * np.float32(1 / (1 - layer.probability))
            for index in layers_run(self._graph)
            if isinstance(layer := self._graph.layers[index], Dropout)
        ]

    def _keep_statistics(self, block: TrainingBlock, index: int, counts: dict[mx.Context, int], pixels: int) -> None:
        """Move a layer's running statistics towards the mean of what the devices saw."""
        momentum, batch = self._graph.batch_norm.momentum, sum(counts.values())
        for role in STATISTICS:
            running, *copies = self._parameters[f"{self._norms[index]}.{role}"].list_data()
            for place, (context, count) in enumerate(counts.items()):
                share = momentum * count / batch
                if role == "variance" and context.device_type != "gpu":  # cuDNN's is unbiased already.
                    share *= count * pixels / (count * pixels - 1)
                found = block.statistic(index, role, context).as_in_context(running.context)
                _blend(running, 1 if place else 1 - momentum, found, share)
            for copy in copies:
                running.copyto(copy)

    def _clip_factor(self) -> float:
        limit = self._config.optimizer.clip_norm
        if limit is None:
            return 1
        flat = [gradients[0].reshape((-1,)) for gradients in self._gradients()]
        return min(1, limit / (math.sqrt(nd.add_n(*[nd.dot(each, each) for each in flat]).asscalar()) + 1e-6))

    def _gradients(self) -> list[Sequence[NDArray]]:
        return [self._parameters[name].list_grad() for name in self._trained]

    def _clear_gradients(self) -> None:
        for copies in zip(*self._gradients(), strict=True):
            nd.reset_arrays(*copies, num_arrays=len(copies))


def _blend(x: NDArray, own: float, y: NDArray, other: float) -> None:
    """Set x to own * x + other * y, in one pass. Only an optimiser's operator does that."""
    nd.sgd_update(x, y, lr=1, wd=1 - own, rescale_grad=-other, out=x)
