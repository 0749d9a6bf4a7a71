"""From what was asked for to the first snapshot of a run. Whatever can be refused is refused here."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from yolosdk.backend import Backend
from yolosdk.data import Dataset
from yolosdk.errors import ConfigError, DataError, TrainingError
from yolosdk.formats import StoredModel
from yolosdk.inference import Detector
from yolosdk.spec.base import Frozen
from yolosdk.training.folder import Snapshot
from yolosdk.training.learner import rate_scales
from yolosdk.training.loop import LABELS
from yolosdk.training.old_classes import model_labels, united_names
from yolosdk.training.plan import Plan, Position
from yolosdk.training.recipe import Recipe, named_recipe
from yolosdk.training.start import Tell, starting_model

DEFAULT_SECONDS = 90
MAX_BATCH = 65_536
MODEL_LABELS = LABELS + "model"


class Request(Frozen):
    """The options that shape a run, under the names of the command line. None stands for the default."""

    epochs: PositiveFloat | None = None
    time: PositiveFloat | None = None
    imgsz: int | tuple[int, int] | None = None
    batch: PositiveInt | None = Field(default=None, le=MAX_BATCH)
    lr: PositiveFloat | None = None
    freeze: NonNegativeInt | None = None
    recipe: str | Recipe | None = None
    seed: NonNegativeInt | None = None
    scratch: bool | None = None
    keep_classes: bool | None = None
    overrides: Mapping[str, Any] | None = None

    def options(self) -> dict[str, Any]:
        """Give what a config file would say, apart from the recipe's values."""
        options = {key: value for key, value in self if value and key not in ("overrides", "imgsz", "recipe")}
        sides = self.imgsz if isinstance(self.imgsz, tuple) else (self.imgsz, self.imgsz)
        options |= {"imgsz": f"{sides[1]}x{sides[0]}"} if self.imgsz else {}
        options |= {"seed": self.seed} if self.seed is not None else {}
        return options | ({"recipe": self.recipe} if isinstance(self.recipe, str) else {})

    def applied_to(self, recipe: Recipe) -> Recipe:
        named = {"batch": self.batch, "schedule.rate": self.lr, "freeze": self.freeze}
        recipe = recipe.overridden(self.overrides or {})
        return recipe.overridden({key: value for key, value in named.items() if value is not None})


def prepare(
    given: StoredModel, dataset: Dataset, request: Request, backend: Backend, origin: dict[str, Any], tell: Tell
) -> Snapshot:
    """`origin` holds the further options that say where the model and the data came from."""
    if request.epochs and request.time:
        raise ConfigError("give the budget once: --epochs or --time")
    samples, seed = dataset.split("train"), request.seed or 0
    for split in ("train", "val"):
        if not any(len(sample.boxes) for sample in dataset.split(split)):
            raise DataError(f"{dataset.source}: the split {split!r} has no boxes: see what `yolosdk data check` finds")
    if request.scratch:
        given = replace(given, weights={})
    elif request.keep_classes or given.builtin:
        given = given.complete()

    recipe = request.recipe or "tuned"
    if isinstance(recipe, str):
        recipe = named_recipe(recipe, given, keep_classes=bool(request.keep_classes))
    recipe = request.applied_to(recipe)
    rate_scales(recipe, given.spec.graph)
    updates, seconds = _budget(request, recipe, len(samples))

    names, state = dataset.names, {}
    if request.keep_classes:
        if request.scratch:
            raise ConfigError("--scratch leaves no classes to keep: leave out it or --keep-classes")
        names = united_names(given.spec, dataset)
        state[MODEL_LABELS] = model_labels(Detector.build(given, backend), dataset)
        tell(f"the starting model labelled {len(state[MODEL_LABELS])} objects of its own classes")
    model = starting_model(
        StoredModel(given.spec, given.weights, source=given.source), names, samples, recipe, request.imgsz, seed, tell
    )
    model = replace(model, spec=model.spec.replace(trained_on=dataset.fingerprint()))
    plan = Plan(
        recipe=recipe,
        seed=seed,
        updates=updates,
        seconds=seconds,
        train_images=len(samples),
        val_images=len(dataset.split("val")),
        options=origin | {"recipe": "tuned", "seed": seed} | ({"time": seconds} if seconds else {}) | request.options(),
    )
    return Snapshot(model, state, plan, Position())


def check_resumable(start: Snapshot, dataset: Dataset, request: Request, place: object) -> None:
    """A resumed run is the same run, so the options that are given again must say what they said."""
    plan = start.plan
    changed = [
        f"--{key.replace('_', '-')}" for key, value in request.options().items() if plan.options.get(key) != value
    ]
    if request.applied_to(plan.recipe) != plan.recipe:
        changed.append("the recipe")
    if changed:
        raise TrainingError(
            f"{place}: this run began with another value of {changed[0]}: leave it out, or start a new run"
        )
    if dataset.fingerprint() != start.model.spec.trained_on:
        raise TrainingError(
            f"{place}: the labels in {dataset.source} are not those that this run began with: start a new run"
        )


def _budget(request: Request, recipe: Recipe, images: int) -> tuple[int | None, float | None]:
    if request.epochs:
        return math.ceil(request.epochs * images / recipe.batch), None
    if not request.time and recipe.schedule.max_batches:
        return recipe.schedule.max_batches, None
    return None, request.time or DEFAULT_SECONDS
