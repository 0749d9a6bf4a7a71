"""The train step. A weight's gradient is the loss's gradient times the finite difference of the heads."""

from collections.abc import Sequence

import numpy as np

from yolosdk.backend import StepConfig, Weights
from yolosdk.spec import Graph
from yolosdk_conformance.reference.judge import Judge
from yolosdk_conformance.reference.layers import Forward
from yolosdk_conformance.reference.loss import solve
from yolosdk_conformance.reference.slopes import STEP
from yolosdk_conformance.reference.targets import Label


class Trainer:
    def __init__(self, judge: Judge, graph: Graph, weights: Weights, config: StepConfig) -> None:
        self._judge, self._graph, self._config = judge, graph, config
        self.weights = {name: array.astype(np.float64) for name, array in weights.items()}
        live = [index for index in range(len(graph.layers)) if config.rate_scales.get(index, 1) != 0]
        self._measuring = [] if config.fixed_statistics else live
        self._gradients = {
            name: np.zeros(weights[name].shape)
            for index in live
            for name in (f"{index}.weight", f"{index}.bias", f"{index}.scale")
            if name in weights
        }
        moments = "mv" if config.optimizer.kind == "adamw" else "m"
        self.state = {f"{kind}/{name}": np.zeros(weights[name].shape) for kind in moments for name in self._gradients}
        if config.keeps_average:
            self.state |= {f"average/{name}": array.copy() for name, array in self.weights.items()}

    def accumulate(self, pixels: np.ndarray, labels: Sequence[Sequence[Label]], seen: int, weight: float) -> np.ndarray:
        config, graph = self._config, self._graph
        images = ((pixels / 255 - config.preprocessing.mean) / config.preprocessing.std).transpose(0, 3, 1, 2)
        first = Forward(graph, self.weights, images, self._measuring)
        heads = [first.outputs[index] for index in graph.outputs]
        answer = solve(self._judge, config.detection, pixels.shape[1:3], labels, heads, seen)

        def linearised_loss(name: str, place: tuple[int, ...], change: float) -> float:
            moved = self.weights[name].copy()
            moved[place] += change
            outputs = Forward(graph, self.weights | {name: moved}, images, self._measuring).outputs
            return sum(np.vdot(outputs[index], g) for index, g in zip(graph.outputs, answer.gradients, strict=True))

        for name, gradient in self._gradients.items():
            for place in np.ndindex(gradient.shape):
                rise = linearised_loss(name, place, STEP) - linearised_loss(name, place, -STEP)
                gradient[place] += weight * rise / (2 * STEP)
        for name, value in first.measured.items():
            self.weights[name] = self.weights[name] + graph.batch_norm.momentum * (value - self.weights[name])
        return answer.parts.sum(axis=0)

    def update(self, rate: float, number: int, average_share: float) -> None:
        optimizer, state = self._config.optimizer, self.state
        norm = np.sqrt(sum(np.sum(gradient**2) for gradient in self._gradients.values()))
        clip = 1 if optimizer.clip_norm is None else min(1, optimizer.clip_norm / (norm + 1e-6))
        for name, gradient in self._gradients.items():
            layer, role = name.split(".")
            g, w, beta1, beta2 = clip * gradient, self.weights[name], optimizer.momentum, optimizer.beta2
            decay = optimizer.decay if role == "weight" else 0
            if optimizer.kind == "sgd":
                change = state[f"m/{name}"] = beta1 * state[f"m/{name}"] + g + decay * w
            else:
                m = state[f"m/{name}"] = beta1 * state[f"m/{name}"] + (1 - beta1) * g
                v = state[f"v/{name}"] = beta2 * state[f"v/{name}"] + (1 - beta2) * g**2
                change = decay * w + m / (1 - beta1**number) / (np.sqrt(v / (1 - beta2**number)) + optimizer.epsilon)
            self.weights[name] = w - rate * self._config.rate_scales.get(int(layer), 1) * change
            gradient[...] = 0
        if self._config.keeps_average:
            for name, w in self.weights.items():
                state[f"average/{name}"] = state[f"average/{name}"] + average_share * (w - state[f"average/{name}"])
