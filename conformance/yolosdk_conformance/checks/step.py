"""The train step: a few updates of a tiny detector, against the reference's finite differences."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import count
from typing import NamedTuple

import numpy as np

from yolosdk.backend import Network, Optimizer, StepConfig, TrainStep, Truths, Weights
from yolosdk.spec import (
    STATISTICS,
    BatchNorm,
    Convolution,
    Dropout,
    Graph,
    Layer,
    MaxPool,
    Output,
    Preprocessing,
    Reorg,
    Route,
    Shortcut,
    Upsample,
    split_name,
)
from yolosdk_conformance.case import Case
from yolosdk_conformance.checks.tensors import padded
from yolosdk_conformance.compare import CODED, EXACT, Tolerance, compare, fields, require
from yolosdk_conformance.networks import copied, random_weights
from yolosdk_conformance.reference.judge import Judge
from yolosdk_conformance.reference.layers import Forward
from yolosdk_conformance.reference.training import Trainer
from yolosdk_conformance.scenes import Labels, random_labels
from yolosdk_conformance.specs import one_head
from yolosdk_conformance.trial import Trial

SIZE = (8, 12)
RATE, AVERAGE_SHARE = 0.01, 0.25
PARTS = [fields("box", "objectness", "classes")]
SGD = Optimizer("sgd", momentum=0.8, decay=0.2)
# A large epsilon keeps the update of a gradient near 0 well-conditioned, and shows where it is added.
ADAMW = Optimizer("adamw", momentum=0.8, beta2=0.9, epsilon=0.05, decay=0.5)

STEM = Convolution(filters=2, size=3, stride=(2, 2), padding=1, batch_norm=True, activation="leaky")
HEAD = (Convolution(filters=12), Output())
PLAIN = (STEM, MaxPool(size=2, stride=(2, 2), padding=1), Convolution(filters=2, batch_norm=True, activation="mish"))
BRANCHED = (
    STEM,
    Convolution(filters=4, groups=2, activation="swish"),
    MaxPool(size=2, stride=(1, 1), padding=1),
    Shortcut(sources=(0,)),
    Reorg(stride=2),
    Convolution(filters=1, activation="logistic"),
    Upsample(),
    Route(sources=(6, 1)),
    Convolution(filters=2, stride=(2, 2)),
)


@dataclass(frozen=True, eq=False)
class Plan:
    optimizer: Optimizer
    body: tuple[Layer, ...] = PLAIN
    updates: int = 2
    batches: int = 1
    """For each update."""
    rate_scales: dict[int, float] = field(default_factory=dict)
    fixed_statistics: bool = False
    keeps_average: bool = False

    @property
    def graph(self) -> Graph:
        return Graph(input_shape=(3, *SIZE), layers=(*self.body, *HEAD), batch_norm=BatchNorm(momentum=0.3))

    @property
    def config(self) -> StepConfig:
        rules = {"anchors": {"sizes_px": ((2, 2), (6, 4)), "mask": (0, 1)}, "loss.early_prior": {"until_seen": 3}}
        return StepConfig(
            detection=one_head(rules, stride=4, num_classes=1),
            preprocessing=Preprocessing(mean=(0.5, 0.4, 0.3), std=(0.2, 0.3, 0.4)),
            optimizer=self.optimizer,
            rate_scales=self.rate_scales,
            fixed_statistics=self.fixed_statistics,
            keeps_average=self.keeps_average,
        )


class Batch(NamedTuple):
    pixels: np.ndarray
    labels: Labels
    seen: int
    parts: np.ndarray


class Update(NamedTuple):
    batches: list[Batch]
    weights: Weights
    state: Weights


PLANS = {
    "sgd": ("SGD: m = momentum * m + g + decay * w, then w -= rate * m; only kernels decay", Plan(SGD)),
    "adamw": ("AdamW corrects both moments, adds epsilon outside the root, and decays apart from them", Plan(ADAMW)),
    "accumulation": (
        "the gradients of several batches add up, each times its weight, and the sum is clipped to clip_norm",
        Plan(replace(SGD, clip_norm=2), updates=1, batches=2),
    ),
    "frozen": (
        "a layer's rate is scaled, and a scale of 0 fixes its weights and its batch norm",
        Plan(SGD, updates=1, rate_scales={0: 0, 2: 0.5}),
    ),
    "fixed-statistics": (
        "with fixed_statistics, batch norm uses its running statistics and keeps them",
        Plan(SGD, updates=1, fixed_statistics=True),
    ),
    "branches": (
        "the gradient flows through groups, shortcuts, reorg, upsampling and routes, and adds up where they meet",
        Plan(SGD, BRANCHED, updates=1),
    ),
}
RESUMED = Plan(ADAMW, keeps_average=True)


def cases() -> Iterator[Case]:
    checks = {name: (rule, partial(_follow, plan)) for name, (rule, plan) in PLANS.items()} | {
        "resume": ("a new step that restores the state goes on as the old one would, the average included", _resume),
        "dropout": ("dropout acts in training, and depends on the seed and on seen alone", _dropout),
    }
    for name, (rule, check) in checks.items():
        yield Case(f"step/{name}", rule, check, needs="train")


@cache
def _course(plan: Plan) -> list[Update]:
    """Draw batches until the reference trains on them without a close decision."""
    for attempt in count():
        draw, judge, course, seen = np.random.default_rng(attempt), Judge(), [], 0
        trainer = Trainer(judge, plan.graph, random_weights(plan.graph), plan.config)
        for number in range(1, plan.updates + 1):
            batches = []
            for _ in range(plan.batches):
                pixels, seen = draw.integers(256, size=(2, *SIZE, 3), dtype=np.uint8), seen + 2
                labels = [random_labels(draw, SIZE, 1, boxes) for boxes in (3, 1)]
                batches.append(Batch(pixels, labels, seen, trainer.accumulate(pixels, labels, seen, 1 / seen)))
            trainer.update(RATE * number, number, AVERAGE_SHARE)
            course.append(Update(batches, dict(trainer.weights), dict(trainer.state)))
        if judge.is_clear:
            break
    return course


def _start(trial: Trial, plan: Plan, weights: Weights | None = None) -> tuple[Network, TrainStep]:
    network = trial.backend.build_network(plan.graph, copied(weights or random_weights(plan.graph)))
    return network, trial.backend.build_step(network, plan.config)


def _accumulate(step: TrainStep, batch: Batch, last: bool) -> np.ndarray:
    truths = Truths(*padded(batch.labels))
    return np.array(step.accumulate(batch.pixels.copy(), truths, seen=batch.seen, weight=1 / batch.seen, last=last))


def _take(network: Network, step: TrainStep, update: Update, number: int) -> None:
    for batch in update.batches:
        rule = "accumulate normalises the pixels, uses batch statistics unless fixed or frozen, and sums over images"
        parts = _accumulate(step, batch, last=batch is update.batches[-1])
        compare(f"the terms of update {number}", parts, batch.parts, Tolerance(1e-5, 1e-4), PARTS, rule)
    step.update(RATE * number, number, AVERAGE_SHARE)

    start, found = random_weights(network.graph), network.weights()
    for name, expected in update.weights.items():
        rule = "running statistics take `momentum` of each batch's mean and unbiased variance, unless they are fixed"
        is_statistic = split_name(name)[1] in STATISTICS
        label = f"the change of {name} by update {number}"
        _near(
            label, found[name].astype(np.float64) - start[name], expected - start[name], rule if is_statistic else None
        )
    state = step.state()
    rule = "the state holds m and v of each trained tensor, and the average of every tensor, in the graph's layouts"
    require(state.keys() == update.state.keys(), "the names in the state", sorted(state), sorted(update.state), rule)
    for name, expected in update.state.items():
        _near(f"{name} after update {number}", state[name], expected, rule)


def _near(name: str, got: np.ndarray, expected: np.ndarray, rule: str | None) -> None:
    """A gradient is a sum with cancellation, so its error goes by the tensor's largest value. 0 is matched exactly."""
    largest = np.abs(expected).max()
    compare(name, got, expected, Tolerance(1e-6 + 1e-4 * largest, 1e-4) if largest else EXACT, rule=rule)


def _follow(plan: Plan, trial: Trial) -> None:
    network, step = _start(trial, plan)
    for number, update in enumerate(_course(plan), start=1):
        _take(network, step, update, number)
    images = np.linspace(-1, 1, 3 * SIZE[0] * SIZE[1], dtype=np.float32).reshape(1, *SIZE, 3)
    expected = Forward(plan.graph, network.weights(), images.transpose(0, 3, 1, 2)).outputs[plan.graph.outputs[0]]
    rule = "after an update, run() gives inference with the new weights"
    compare("the head", network.run(images)[0], expected, CODED, rule=rule)


def _resume(trial: Trial) -> None:
    first, second = _course(RESUMED)
    network, step = _start(trial, RESUMED)
    _take(network, step, first, 1)
    weights, state = network.weights(), step.state()
    network, step = _start(trial, RESUMED)
    # This gradient must be cleared, and these statistics overwritten.
    _accumulate(step, first.batches[0], last=False)
    network.assign(weights)
    step.restore(state)
    for name, found in step.state().items():
        compare(f"the restored {name}", found, state[name], EXACT)
    _take(network, step, second, 2)


def _dropout(trial: Trial) -> None:
    _, step = _start(trial, Plan(SGD, (*PLAIN, Dropout(probability=0.5))))
    batch = _course(PLANS["sgd"][1])[0].batches[0]
    first, other, again = (_accumulate(step, batch._replace(seen=seen), last=False) for seen in (10, 12, 10))
    require((first != other).any(), "the terms at seen=10 and seen=12", "the same", "another dropout mask")
    compare("the terms at seen=10, again", again, first, axes=PARTS)
