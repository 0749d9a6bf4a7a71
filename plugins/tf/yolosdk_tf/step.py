"""One training step on TensorFlow, with `MirroredStrategy` where there are several devices.

The weights and the optimiser live on the first device. Replicas read them and only compute gradients, so a network
can be built, run and saved without a strategy's scope, and by one worker alone.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from yolosdk.backend import Backend, StepConfig, TrainStep, Truths, Weights
from yolosdk.ops import Tensor
from yolosdk.spec import STATISTICS, split_name
from yolosdk_tf.cluster import Workers
from yolosdk_tf.devices import to_native
from yolosdk_tf.framework import tf
from yolosdk_tf.layers import TensorFlowLayers
from yolosdk_tf.network import TensorFlowNetwork, from_host, to_host
from yolosdk_tf.optimizer import Updater
from yolosdk_tf.tracing import Traced


class Batch(NamedTuple):
    images: Tensor
    truths: Truths
    seen: Tensor
    weight: Tensor
    seed: Tensor
    """int64 [2]"""


class Pass(NamedTuple):
    """What some images give. Passes add up over replicas."""

    terms: Tensor
    gradients: list[Tensor]
    statistics: dict[str, Tensor]
    """The new running statistics, times these images' share of the batch."""


class TensorFlowStep(TrainStep):
    """It is traced once for each shape of the images. Only the loss is compiled for each bucket of box counts."""

    def __init__(
        self, backend: Backend, network: TensorFlowNetwork, config: StepConfig, devices: Sequence[str]
    ) -> None:
        self._backend, self._network, self._config = backend, network, config
        self._variables, self._trained = network.variables, list(config.trained(network.graph))
        self._device = to_native(network.device)
        self._workers = config.cluster if isinstance(config.cluster, Workers) else None
        self._strategy = None
        if len(devices) > 1:
            self._strategy = tf.distribute.MirroredStrategy(
                [to_native(device) for device in devices], tf.distribute.ReductionToOneDevice(self._device)
            )
        with tf.device(self._device):
            self._share(list(self._variables), 1.0 if config.cluster.rank == 0 else 0.0)
            self._updater = Updater(network.graph, self._variables, config, jit=backend.config.compile is not False)
        self._gradients: list[Tensor] | None = None
        self._add = Traced(lambda old, new: tf.nest.map_structure(tf.add, old, new), jit=False)
        self.traces: dict[tuple[int, ...], Any] = {}

    def accumulate(self, images: np.ndarray, truths: Truths, *, seen: int, weight: float, last: bool) -> np.ndarray:
        config = self._config
        seed = np.random.SeedSequence([config.seed, config.cluster.rank, seen]).generate_state(2).astype(np.int64)
        with tf.device(self._device):
            fields = Truths(*[tf.cast(field, tf.float32) for field in truths])
            batch = Batch(
                tf.constant(images), fields, tf.constant(float(seen)), tf.constant(float(weight)), tf.constant(seed)
            )
            terms, gradients = self._traced(batch)(batch)
            self._gradients = gradients if self._gradients is None else self._add(self._gradients, gradients)
            if last and self._workers:
                self._gradients = self._gradients and self._workers.summed(self._gradients)
                self._share(self._measured(), 1 / self._workers.size)
        return terms.numpy()

    def update(self, rate: float, number: int, average_share: float) -> None:
        with tf.device(self._device):
            gradients = self._gradients or [tf.zeros_like(self._variables[name]) for name in self._trained]
            self._updater(gradients, rate, number, average_share)
        self._gradients = None

    def state(self) -> Weights:
        return {name: to_host(variable) for name, variable in self._updater.state.items()}

    def restore(self, state: Weights) -> None:
        for name, variable in self._updater.state.items():
            variable.assign(from_host(state[name]))
        self._gradients = None

    def _traced(self, batch: Batch) -> Any:
        shape = tuple(batch.images.shape)
        if shape not in self.traces:
            specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, batch)
            truths = Truths(*[tf.TensorSpec((shape[0], None, *field.shape[2:])) for field in batch.truths])
            function = tf.function(self._whole_batch, autograph=False)
            self.traces[shape] = function.get_concrete_function(specs._replace(truths=truths))
        return self.traces[shape]

    def _whole_batch(self, batch: Batch) -> tuple[Tensor, list[Tensor]]:
        tensors = {name: variable.read_value() for name, variable in self._variables.items()}
        done = self._pass(tensors, batch) if self._strategy is None else self._mirrored(self._strategy, tensors, batch)
        for name, value in done.statistics.items():
            self._variables[name].assign(value)
        return done.terms, done.gradients

    def _mirrored(self, strategy: Any, tensors: dict[str, Tensor], batch: Batch) -> Pass:
        count, replicas = batch.images.shape[0], strategy.num_replicas_in_sync

        def replica(number: int) -> Pass:
            own = slice(-(-count * number // replicas), -(-count * (number + 1) // replicas))
            images, *fields = [tensor[own] for tensor in (batch.images, *batch.truths)]
            # Every replica gives every tensor, whether or not it has images and measures them.
            statistics = {name: tensors[name] for name in self._measured()}
            if images.shape[0]:
                done = self._pass(
                    tensors, Batch(images, Truths(*fields), batch.seen, batch.weight, batch.seed + number)
                )
            else:
                done = Pass(tf.zeros(3), [tf.zeros_like(tensors[name]) for name in self._trained], {})
            share = images.shape[0] / count
            return done._replace(statistics={name: x * share for name, x in (statistics | done.statistics).items()})

        numbers = strategy.experimental_distribute_values_from_function(lambda each: each.replica_id_in_sync_group)
        return tf.nest.map_structure(lambda x: strategy.reduce("SUM", x, None), strategy.run(replica, (numbers,)))

    def _pass(self, tensors: dict[str, Tensor], batch: Batch) -> Pass:
        config, graph = self._config, self._network.graph
        dtype, trained = tf.bfloat16 if config.bfloat16 else tf.float32, [tensors[name] for name in self._trained]
        factor, offset = config.preprocessing.affine(graph.input_shape[0])
        images = tf.cast(batch.images, tf.float32) * (factor[0] if len(set(factor)) == 1 else factor)
        images = tf.cast(images + offset if any(offset) else images, dtype)

        def drop(index: int, probability: float, x: Tensor) -> Tensor:
            return tf.nn.experimental.stateless_dropout(x, probability, tf.random.fold_in(batch.seed, index))

        ops = TensorFlowLayers(tensors, graph.batch_norm, dtype, config.measures_statistics, drop)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(trained)
            heads = self._network.native.interpreter.run(ops, images)
            loss = self._backend.region_loss(
                config.detection,
                heads,
                batch.truths,
                input_size=tuple(images.shape[1:3]),
                seen=batch.seen,
                channels_last=True,
            )
            total = tf.reduce_sum(loss.per_image) * batch.weight
        gradients = tape.gradient(total, trained, unconnected_gradients="zero")
        return Pass(loss.summary[:3] * images.shape[0], gradients, ops.statistics)

    def _measured(self) -> list[str]:
        places = {name: split_name(name) for name in self._variables}
        return [
            name
            for name, (index, role) in places.items()
            if role in STATISTICS and self._config.measures_statistics(index)
        ]

    def _share(self, names: list[str], factor: float) -> None:
        """Set these tensors to the sum over all workers of each one's factor times its own."""
        if self._workers and names:
            variables = [self._variables[name] for name in names]
            for variable, total in zip(variables, self._workers.summed([x * factor for x in variables]), strict=True):
                variable.assign(total)
