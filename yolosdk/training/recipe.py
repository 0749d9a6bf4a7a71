"""How a run trains, as one frozen value: the model's own way (`cfg`), or ours (`tuned`)."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

from yolosdk.data.augment import Augmentation
from yolosdk.errors import ConfigError, suggest
from yolosdk.formats import StoredModel
from yolosdk.spec import Assignment, BoxLoss, Loss, ModelSpec, ObjectnessLoss
from yolosdk.spec.base import Fraction, Frozen, explain
from yolosdk.training.schedule import Schedule, Sizing

RECIPES = ("tuned", "cfg")


class HeadRules(Frozen):
    """What every head is trained with, in place of its own rules. Forms are adapted to each head's activations."""

    assignment: Assignment
    loss: Loss
    scale_x_y: PositiveFloat | None = None
    """None keeps the head's own, as does every `[region]` head, for which Darknet has no such key."""


class Recipe(Frozen):
    batch: PositiveInt
    """The images of one update, over all devices."""
    subdivisions: PositiveInt = 1
    """The passes in which a device works through its share of them. More are used if memory needs it."""
    schedule: Schedule
    optimizer: Literal["sgd", "adamw"]
    momentum: float = Field(default=0.9, ge=0, lt=1)
    beta2: float = Field(default=0.999, ge=0, lt=1)
    decay: NonNegativeFloat = 0
    clip_norm: PositiveFloat | None = None
    average_share: Fraction = 0
    """The model is a running average of the weights over about this share of the updates so far. 0 turns it off."""

    rules: HeadRules | None = None
    """None keeps the model's own assignment and loss."""
    anchors: Literal["keep", "auto", "fit"] = "keep"
    """`auto` fits new anchors to the training boxes if the present ones fit them badly."""
    rectangular: bool = False
    """Unless a size is given, shorten one side of the input to the training images' usual aspect."""
    sizing: Sizing = Field(default_factory=Sizing)
    augmentation: Augmentation = Field(default_factory=Augmentation)
    calm_share: Fraction = 0
    """This last share of the budget has no mosaic and no mixup."""

    freeze: NonNegativeInt = 0
    """The layers before this number do not train."""
    layer_keys: bool = False
    """Follow the cfg's `stopbackward`, and each layer's own `learning_rate`."""
    fixed_statistics: bool = False
    """Batch norm keeps its running statistics, and uses them."""
    statistics_momentum: float | None = Field(default=None, gt=0, le=1)
    """The share of each batch in the running statistics. None keeps the model's own."""
    precision: Literal["auto", "float32", "bfloat16"] = "float32"
    """`auto` is bfloat16 where the hardware has it."""

    validate_every: PositiveInt | None = None
    """In epochs. By default, as often as about a twentieth of the time allows."""
    patience: PositiveInt | None = None
    """Stop after so many validations without a better score."""
    snapshot_seconds: NonNegativeFloat = 60
    cache_mb: NonNegativeInt = 2048
    """For decoded images."""
    workers: NonNegativeInt | None = None
    """Threads that load images. The results do not depend on it."""

    def overridden(self, changes: Mapping[str, Any]) -> Self:
        """Copy with some values changed. A nested one is named with dots, as in `augmentation.mosaic`."""
        values = self.model_dump()
        for path, value in changes.items():
            _set(values, path, path.split("."), value.model_dump() if isinstance(value, BaseModel) else value)
        try:
            return self.model_validate(values)
        except ValidationError as cause:
            raise ConfigError(f"the recipe's {explain(cause)}") from None


def named_recipe(name: str, model: StoredModel, *, keep_classes: bool = False) -> Recipe:
    """Give a recipe's values for a starting model."""
    if name not in RECIPES:
        raise ConfigError(f"unknown recipe {name!r}: {suggest(name, RECIPES)}")
    return _cfg(model.spec) if name == "cfg" else _tuned(model, keep_classes)


def _cfg(spec: ModelSpec) -> Recipe:
    own = spec.training
    if own.unsupported:
        raise ConfigError(
            f"the recipe cfg cannot follow {', '.join(own.unsupported)}: remove that from the file, or use tuned"
        )
    shared = {key: value for key, value in own if key in Schedule.model_fields}
    sizing = Sizing(
        kind=own.multi_scale if own.random else "fixed",
        factor=own.random if own.random > 1 else 1.4,
        final_updates=100 if own.multi_scale == "relative" else 200,
    )
    # A budget far below the cfg's would end within the burn-in.
    share = max(0.1, own.burn_in / own.max_batches) if own.max_batches else 0.1
    return Recipe(
        batch=max(1, own.batch // own.subdivisions) * own.subdivisions,
        subdivisions=own.subdivisions,
        schedule=Schedule(rate=own.learning_rate, burn_in_share=min(1, share), **shared),
        optimizer="sgd",
        momentum=own.momentum,
        decay=own.decay,
        sizing=sizing,
        augmentation=Augmentation.from_cfg(spec),
        layer_keys=True,
    )


def _tuned(model: StoredModel, keep_classes: bool) -> Recipe:
    spec, pretrained = model.spec, bool(model.weights)
    recipe = Recipe(
        batch=4,
        schedule=Schedule(rate=1e-3 if pretrained else 2e-3, burn_in=50, burn_in_share=0.1),
        optimizer="adamw",
        decay=0.05,
        average_share=0.1,
        rules=HeadRules(
            assignment=Assignment(extra_anchor_iou=0.3, neighbour_cells=True, ignore_iou=None, class_collision="last"),
            loss=Loss(box=BoxLoss(form="ciou"), objectness=ObjectnessLoss(target="iou")),
            scale_x_y=2,
        ),
        anchors="auto",
        rectangular=True,
        augmentation=Augmentation(
            placement="scale_shift",
            fit=spec.preprocessing.fit,
            scale=(0.7, 1.4),
            shift=0.1,
            mosaic=0.5,
            min_visible=0.25,
            min_side_px=2,
            flip=0.5 if spec.training.flip else 0,
            hue=0 if spec.training.hue == 0 else 0.015,
            saturation=1.3,
            exposure=1.3,
        ),
        calm_share=0.15,
        statistics_momentum=0.1,
        freeze=_stem(model),
        precision="auto",
    )
    if keep_classes:
        # What the old classes rely on stays as it is, since the new images show few of them.
        return recipe.overridden(
            {"rules": None, "anchors": "keep", "rectangular": False, "fixed_statistics": True, "schedule.rate": 1e-4}
        )
    return recipe


def _stem(model: StoredModel) -> int:
    """Count the leading layers that have weights, and see the image at more than an eighth of its size.

    They take a large part of a step, and what they have learnt suits most images.
    """
    graph = model.spec.graph
    shapes, limit = graph.shapes(), min([*model.missing_layers, min(graph.outputs) - 1])
    return next((index for index in range(limit) if shapes[index].width * 8 <= shapes[-1].width), limit)


def _set(values: dict[str, Any], path: str, keys: list[str], value: Any) -> None:
    key = keys[0].replace("-", "_")
    if key not in values:
        raise ConfigError(f"the recipe has no value {path!r}: {suggest(key, values)}")
    if len(keys) > 1:
        if not isinstance(values[key], dict):
            raise ConfigError(f"the recipe has no value {path!r}: here {key} is {values[key]}, and has no parts")
        _set(values[key], path, keys[1:], value)
    elif isinstance(value, Mapping) and isinstance(values[key], dict):
        for inner, item in value.items():
            _set(values[key], f"{path}.{inner}", inner.split("."), item)
    else:
        values[key] = value
