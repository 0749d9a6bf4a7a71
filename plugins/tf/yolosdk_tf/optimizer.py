"""The mathematics of `Optimizer`, and the running average of the weights."""

from collections.abc import Mapping
from typing import Any

from yolosdk.backend import StepConfig
from yolosdk.ops import Tensor
from yolosdk.spec import Graph
from yolosdk_tf.framework import tf
from yolosdk_tf.tracing import Traced

MOMENTS = {"sgd": ("m",), "adamw": ("m", "v")}


class Updater:
    """Moves variables in place. Keras's optimisers put decay and epsilon elsewhere, so they cannot serve."""

    def __init__(self, graph: Graph, variables: Mapping[str, Any], config: StepConfig, *, jit: bool) -> None:
        self._variables, self._settings, self._trained = variables, config.optimizer, config.trained(graph)
        self._averaged = list(variables) if config.keeps_average else []
        self.state = {
            f"{moment}/{name}": tf.Variable(tf.zeros_like(variables[name]), trainable=False)
            for moment in MOMENTS[self._settings.kind]
            for name in self._trained
        } | {f"average/{name}": tf.Variable(variables[name], trainable=False) for name in self._averaged}
        self._traced = Traced(self._update, jit=jit)

    def __call__(self, gradients: list[Tensor], rate: float, number: int, average_share: float) -> None:
        """`gradients` are in the order of `StepConfig.trained`."""
        # The corrections lose digits in float32, where 1 - 0.999 is off by 1e-5 of itself.
        corrections = [1 - self._settings.momentum**number, 1 - self._settings.beta2**number]
        self._traced(gradients, tf.constant([rate, *corrections, average_share], tf.float32))

    def _update(self, gradients: list[Tensor], numbers: Tensor) -> None:
        settings, (rate, first, second, average_share) = self._settings, tf.unstack(numbers)
        if settings.clip_norm is not None and gradients:
            factor = tf.minimum(1.0, settings.clip_norm / (tf.linalg.global_norm(gradients) + 1e-6))
            gradients = [gradient * factor for gradient in gradients]
        for gradient, (name, (scale, decay)) in zip(gradients, self._trained.items(), strict=True):
            weight, m = self._variables[name], self.state[f"m/{name}"]
            if settings.kind == "sgd":
                move = m.assign(settings.momentum * m + (gradient + decay * weight if decay else gradient))
            else:
                v = self.state[f"v/{name}"]
                m = m.assign(settings.momentum * m + (1 - settings.momentum) * gradient)
                v = v.assign(settings.beta2 * v + (1 - settings.beta2) * gradient * gradient)
                move = m / first / (tf.sqrt(v / second) + settings.epsilon)
                move = move + decay * weight if decay else move
            weight.assign_sub(rate * scale * move)
        for name in self._averaged:
            average = self.state[f"average/{name}"]
            average.assign_add(average_share * (self._variables[name] - average))
