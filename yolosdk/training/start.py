"""The model that a run starts from: its heads, input size, anchors and missing weights."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from yolosdk.backend import Weights
from yolosdk.data import ClassIndex, Sample, anchor_quality, box_sizes, fit_anchors
from yolosdk.errors import TrainingError
from yolosdk.formats import StoredModel, initial_weights
from yolosdk.spec import AnchorSet, Convolution, Head, ModelSpec, Size, split_name
from yolosdk.training.recipe import HeadRules, Recipe

POOR_MEAN_IOU = 0.55
OBJECTNESS_PRIOR = -5.0
"""The logit at which new heads start: nearly every slot is background."""
NEW_ROW = {"weight": 0, "bias": 0, "scale": 1, "mean": 0, "variance": 1}

Tell = Callable[[str], None]


def starting_model(
    given: StoredModel,
    names: tuple[str, ...],
    samples: Sequence[Sample],
    recipe: Recipe,
    size: Size | int | None,
    seed: int,
    tell: Tell,
) -> StoredModel:
    """Fit a model to the classes `names`, to the training samples and to the recipe."""
    if size is None:
        size = _usual_shape(given.spec, samples) if recipe.rectangular else given.spec.input_size
    model = _completed(given, recipe, seed, tell)
    model = _with_classes(model, names, tell)
    model = replace(model, spec=model.spec.resized(size), seen=0)
    if recipe.statistics_momentum is not None:
        graph = model.spec.graph
        graph = graph.replace(batch_norm=graph.batch_norm.replace(momentum=recipe.statistics_momentum))
        model = replace(model, spec=model.spec.replace(graph=graph))
    if recipe.rules is not None:
        model = _with_rules(model, recipe.rules)
    return model if recipe.anchors == "keep" else _with_anchors(model, samples, recipe.anchors == "fit", seed, tell)


def _completed(given: StoredModel, recipe: Recipe, seed: int, tell: Tell) -> StoredModel:
    spec = given.spec
    missing = {split_name(name)[0] for name in spec.graph.tensor_shapes() if name not in given.weights}
    if not missing:
        return replace(given, weights=dict(given.weights))
    loaded = {split_name(name)[0] for name in given.weights}
    tell(f"{len(loaded)} layers loaded, and {len(missing)} initialised at random, from layer {min(missing)} on")
    weights = initial_weights(spec.graph, seed) | given.weights
    for layer in _predictors(spec):
        if layer in missing and recipe.rules is not None:
            weights[f"{layer}.weight"] *= 0.1
            _rows(weights, layer, "bias", spec)[:, 4] = OBJECTNESS_PRIOR
    return replace(given, weights=weights)


def _with_classes(model: StoredModel, names: tuple[str, ...], tell: Tell) -> StoredModel:
    """Replace the class rows of the heads. Box and objectness rows stay, as do those of classes with the same name."""
    spec, count = model.spec, len(names)
    if spec.names == names or (spec.names is None and spec.detection.num_classes == count):
        return replace(model, spec=spec.replace(names=names))
    index = ClassIndex(spec.names or ())
    old = [index.find(name) for name in names]
    kept = [row for row, source in enumerate(old) if source is not None]
    layers, weights = list(spec.graph.layers), dict(model.weights)
    for head, layer in zip(spec.detection.heads, _predictors(spec), strict=True):
        layers[layer] = layers[layer].replace(filters=len(head.anchors.mask) * (5 + count))
        for role in (role for role in NEW_ROW if f"{layer}.{role}" in weights):
            before = _rows(weights, layer, role, spec)
            after = np.full((len(before), 5 + count, *before.shape[2:]), NEW_ROW[role], np.float32)
            if role == "bias" and head.class_activation == "logistic":
                after[:, 5:] = -math.log(max(1, count - 1))
            after[:, :5] = before[:, :5]
            after[:, [5 + row for row in kept]] = before[:, [5 + source for source in old if source is not None]]
            weights[f"{layer}.{role}"] = after.reshape(-1, *before.shape[2:])
    heads = tuple(head.replace(loss=head.loss.replace(balance=None)) for head in spec.detection.heads)
    detection = spec.detection.replace(num_classes=count, heads=heads)
    replaced = ", ".join(map(str, _predictors(spec)))
    tell(f"heads at layers {replaced} replaced for {count} classes, {len(kept)} kept by name")
    return replace(
        model,
        spec=spec.replace(graph=spec.graph.replace(layers=layers), detection=detection, names=names),
        weights=weights,
    )


def _with_rules(model: StoredModel, rules: HeadRules) -> StoredModel:
    spec, heads = model.spec, []
    for head, layer in zip(spec.detection.heads, _predictors(spec), strict=True):
        coding = head.coding
        if rules.scale_x_y and spec.graph.layers[layer + 1].kind == "yolo":
            coding = coding.replace(scale_x_y=rules.scale_x_y)
            # Smaller logits under a larger scale keep the centres about where they were.
            for role in ("weight", "bias"):
                _rows(model.weights, layer, role, spec)[:, :2] *= head.coding.scale_x_y / rules.scale_x_y
        form = {"softmax": "cross_entropy", "linear": "squared"}.get(head.class_activation)
        classes = rules.loss.classes.replace(form=form, focal_gamma=0) if form else rules.loss.classes
        neighbours = rules.assignment.neighbour_cells and coding.scale_x_y >= 2
        heads.append(
            head.replace(
                anchors=_only_used(head, spec.detection.heads),
                coding=coding,
                assignment=rules.assignment.replace(neighbour_cells=neighbours),
                loss=rules.loss.replace(classes=classes),
            )
        )
    return replace(model, spec=spec.replace(detection=spec.detection.replace(heads=heads)))


def _only_used(head: Head, heads: Sequence[Head]) -> AnchorSet:
    """Drop the anchors that no head predicts: a truth that fitted one of those best would train nothing."""
    sizes = head.anchors.sizes_px
    used = sorted({number for other in heads if other.anchors.sizes_px == sizes for number in other.anchors.mask})
    return AnchorSet(sizes_px=tuple(sizes[number] for number in used), mask=tuple(map(used.index, head.anchors.mask)))


def _with_anchors(model: StoredModel, samples: Sequence[Sample], always: bool, seed: int, tell: Tell) -> StoredModel:
    spec = model.spec
    present = sorted({size for head in spec.detection.heads for size in head.anchors.sizes_px}, key=math.prod)
    sizes = box_sizes(samples, spec.input_size, spec.preprocessing.fit)
    before = anchor_quality(sizes, np.array(present))[0]
    if len(np.unique(sizes, axis=0)) < len(present) or (before >= POOR_MEAN_IOU and not always):
        return model
    fitted = sorted(
        map(tuple, fit_anchors(sizes, len(present), seed=seed).round(1).clip(min=0.1).tolist()), key=math.prod
    )
    tell(f"new anchors: mean IoU {anchor_quality(sizes, np.array(fitted))[0]:.2f}, where the model's had {before:.2f}")
    successor = dict(zip(present, fitted, strict=True))
    heads = [
        head.replace(anchors=head.anchors.replace(sizes_px=[successor[size] for size in head.anchors.sizes_px]))
        for head in spec.detection.heads
    ]
    return replace(model, spec=spec.replace(detection=spec.detection.replace(heads=heads)))


def _usual_shape(spec: ModelSpec, samples: Sequence[Sample]) -> Size:
    """Keep the input's longer side, and give it the median aspect of the images, within about its own area."""
    stride, (height, width) = spec.detection.stride, spec.input_size
    aspect = float(np.median([sample.size[1] / sample.size[0] for sample in samples]))
    longer, ratio = max(height, width), max(aspect, 1 / aspect)
    # Beyond 4:3 the longer side grows, so that a panorama's objects do not shrink to nothing.
    longer = round(longer * math.sqrt(max(1, ratio * 3 / 4)) / stride) * stride
    shorter = max(1, round(min(longer / ratio, height * width / longer) / stride)) * stride
    return (shorter, longer) if aspect >= 1 else (longer, shorter)


def _predictors(spec: ModelSpec) -> list[int]:
    """Give the convolution that feeds each head."""
    layers = [output - 1 for output in spec.graph.outputs]
    for index in layers:
        layer = spec.graph.layers[index]
        if index < 0 or not isinstance(layer, Convolution) or layer.groups > 1 or layer.shares is not None:
            raise TrainingError(f"layer {index}: training needs a plain convolution of its own before each head")
    return layers


def _rows(weights: Weights, layer: int, role: str, spec: ModelSpec) -> np.ndarray:
    """Replace a predictor's tensor by a copy, and give a view of that as [A, 5 + K, ...]."""
    tensor = weights[f"{layer}.{role}"] = weights[f"{layer}.{role}"].copy()
    return tensor.reshape(-1, 5 + spec.detection.num_classes, *tensor.shape[1:])
