"""One process's network and train step, fed with whole batches."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from yolosdk.backend import Backend, Cluster, Optimizer, StepConfig, Truths, Weights
from yolosdk.backend.truths import pad_on_host
from yolosdk.errors import TrainingError
from yolosdk.formats import StoredModel
from yolosdk.spec import Graph, Size
from yolosdk.training.plan import Plan
from yolosdk.training.recipe import Recipe

if TYPE_CHECKING:
    from yolosdk.data.loader import Batch

AVERAGE_EVERY = 4
"""The running average takes in every so many updates, which costs that much less."""
RAW, AVERAGE = "raw/", "average/"


class Learner:
    def __init__(self, backend: Backend, cluster: Cluster, plan: Plan, model: StoredModel, state: Weights) -> None:
        """`state` is what `self.state` gave in an earlier process, or has no tensors of the step at all."""
        recipe, spec = plan.recipe, model.spec
        self._backend, self._cluster, self._recipe, self._model = backend, cluster, recipe, model
        self._network = backend.build_network(spec.graph, _under(RAW, state) or model.weights)
        config = StepConfig(
            detection=spec.detection,
            preprocessing=spec.preprocessing,
            optimizer=Optimizer(
                recipe.optimizer, recipe.momentum, recipe.beta2, decay=recipe.decay, clip_norm=recipe.clip_norm
            ),
            rate_scales=rate_scales(recipe, spec.graph),
            fixed_statistics=recipe.fixed_statistics,
            bfloat16=recipe.precision == "bfloat16" or (recipe.precision == "auto" and backend.has_fast_bfloat16()),
            keeps_average=recipe.average_share > 0,
            seed=plan.seed,
            cluster=cluster,
        )
        self._step = backend.build_step(self._network, config)
        if any(name.startswith("m/") for name in state):
            self._step.restore(state | {AVERAGE + name: tensor for name, tensor in model.weights.items()})
        shares = np.linspace(0, recipe.batch, cluster.size + 1).astype(int).tolist()
        self.first, self.count = shares[cluster.rank], shares[cluster.rank + 1] - shares[cluster.rank]
        """This process's part of each batch."""

    def passes_that_fit(self, size: Size, boxes: int) -> int:
        """Try the largest input, and double the subdivisions until it fits in memory. Nothing is learnt from it."""
        weights, state = self._network.weights(), self._step.state()
        most = self._recipe.batch // self._cluster.size
        passes, largest = min(self._recipe.subdivisions, most), math.ceil(self._recipe.batch / self._cluster.size)
        while not self._fits(math.ceil(largest / passes), size, boxes):
            if passes == most:
                raise TrainingError(f"one image of {size[1]}x{size[0]} does not fit in memory: use a smaller --imgsz")
            passes = min(2 * passes, most)
        self._network.assign(weights)
        self._step.restore(state)
        return passes

    def accumulate(self, batch: "Batch", passes: int, seen_before: int) -> np.ndarray:
        """Take the gradient of this process's part of a batch, and give its three terms, summed over the images."""
        terms, edges = np.zeros(3, np.float32), np.linspace(0, self.count, passes + 1).astype(int).tolist()
        for start, stop in pairwise(edges):
            part = slice(start, stop)
            truths = Truths(
                *pad_on_host(batch.boxes[part], batch.classes[part], batch.weights[part], self._backend.bucket)
            )
            seen = seen_before + stop * self._recipe.batch // self.count
            terms += self._step.accumulate(
                batch.images[part], truths, seen=seen, weight=1 / self._recipe.batch, last=stop == self.count
            )
        return terms

    def update(self, rate: float, number: int) -> None:
        span = self._recipe.average_share * number
        every = AVERAGE_EVERY if span > AVERAGE_EVERY else 1
        self._step.update(rate, number, min(1, every / span) if span and number % every == 0 else 0)

    def state(self, updates: int) -> tuple[StoredModel, Weights]:
        """Give the model as users get it, and the tensors that resuming needs besides."""
        weights, state = self._network.weights(), self._step.state()
        if average := _under(AVERAGE, state):
            moments = {name: tensor for name, tensor in state.items() if not name.startswith(AVERAGE)}
            weights, state = average, moments | {RAW + name: tensor for name, tensor in weights.items()}
        return replace(self._model, weights=weights, seen=updates * self._recipe.batch), state

    def _fits(self, count: int, size: Size, boxes: int) -> bool:
        images = np.random.default_rng(0).integers(0, 256, (count, *size, self._model.spec.channels), np.uint8)
        truths = pad_on_host([[(0, 0, 8, 8)] * boxes] * count, [[0] * boxes] * count, None, self._backend.bucket)
        try:
            self._step.accumulate(images, Truths(*truths), seen=0, weight=0, last=False)
            failures = 0
        except Exception as error:
            if not self._backend.is_out_of_memory(error):
                raise
            failures = 1
        return not self._cluster.total(np.array([failures], np.float32))[0]


def rate_scales(recipe: Recipe, graph: Graph) -> dict[int, float]:
    layers = list(enumerate(graph.layers)) if recipe.layer_keys else []
    frozen = max([recipe.freeze, *(index + 1 for index, layer in layers if layer.stop_backward)])
    if frozen >= max(graph.outputs):
        raise TrainingError(
            f"freezing {frozen} layers leaves nothing to train: use --freeze {max(graph.outputs) - 1} at most"
        )
    return {index: layer.rate_scale for index, layer in layers} | dict.fromkeys(range(frozen), 0)


def _under(prefix: str, tensors: Weights) -> Weights:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
