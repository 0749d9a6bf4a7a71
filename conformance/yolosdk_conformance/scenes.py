"""Inputs for the three functions, each with the reference's answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import count

import numpy as np

from yolosdk.spec import DetectionSpec, Size
from yolosdk_conformance.reference.judge import Judge
from yolosdk_conformance.reference.loss import Answer, solve
from yolosdk_conformance.reference.targets import Label
from yolosdk_conformance.specs import INPUT_SIZE

Labels = Sequence[Sequence[Label]]
USUAL_COUNTS = (10, 0, 4)


@dataclass(frozen=True)
class Scene:
    spec: DetectionSpec
    size: Size
    labels: Labels
    heads: list[np.ndarray]
    seen: int | None = None

    @cached_property
    def judge(self) -> Judge:
        return Judge()

    @cached_property
    def answer(self) -> Answer:
        return solve(self.judge, self.spec, self.size, self.labels, self.heads, self.seen)


def blank_scene(spec: DetectionSpec, *labels: Label, size: Size = INPUT_SIZE, dtype: str = "float32") -> Scene:
    """Give an image whose raw values are all 0, repeated to make a batch of the usual size."""
    batch = len(USUAL_COUNTS)
    return Scene(spec, size, [labels] * batch, [np.zeros((batch, *shape), dtype) for shape in spec.head_shapes(size)])


@cache
def random_scene(
    spec: DetectionSpec,
    seed: int = 0,
    *,
    size: Size = INPUT_SIZE,
    counts: tuple[int, ...] = USUAL_COUNTS,
    mixup: bool = False,
    overhang_px: float = 0,
    seen: int | None = None,
    dtype: str = "float32",
) -> Scene:
    """Draw boxes and heads until no decision of the reference is so close that rounding could change it."""
    for attempt in count():
        draw = np.random.default_rng([seed, attempt])
        labels = [random_labels(draw, size, spec.num_classes, number, mixup, overhang_px) for number in counts]
        heads = []
        for head, shape in zip(spec.heads, spec.head_shapes(size), strict=True):
            raw = draw.normal(0, 1.2, (len(counts), len(head.anchors.mask), 5 + spec.num_classes, *shape[1:]))
            # Sizes near their anchors make many slots overlap a truth.
            raw[:, :, 2:4] /= 3
            raw = 1 / (1 + np.exp(-raw)) if head.coding.new_coords else raw
            heads.append(raw.reshape(len(counts), *shape).astype(dtype))
        scene = Scene(spec, size, labels, heads, seen)
        if scene.answer and scene.judge.is_clear:
            break
    return scene


def random_labels(
    draw: np.random.Generator, size: Size, classes: int, number: int, mixup: bool = False, overhang_px: float = 0
) -> list[Label]:
    """Draw boxes of all sizes. The last third are near copies of the first, so that they collide with them."""
    extent, labels = np.array(size[::-1]), list[Label]()
    twins = min(number // 3, 8)
    for index in range(number):
        if index < number - twins:
            sides = extent * np.exp(draw.uniform(np.log(0.05), np.log(0.8)) + draw.uniform(-0.5, 0.2, 2))
            start = draw.uniform(-overhang_px, extent - sides + overhang_px)
            corners = np.concatenate([start, start + sides])
        else:
            twin = np.array(labels[(number - index) // 2][:4])
            corners = twin + draw.uniform(0, 0.1, 4) * np.tile(twin[2:] - twin[:2], 2) * [1, 1, -1, -1]
        weight = draw.uniform(0.2, 0.9) if mixup else 1
        labels.append(Label(*np.array([*corners, draw.integers(classes), weight], np.float32).tolist()))
    return labels
