"""Checking, repairing and padding truths on the host."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from yolosdk.errors import TruthError, YoloSdkWarning
from yolosdk.ops.truths import MAX_COORDINATE_PX, MIN_SIDE_PX, PaddedTruths
from yolosdk.spec import DetectionSpec, Size


@dataclass(frozen=True)
class HostCheck:
    """What the host knows of some truths, for the checks that need a spec or an input size."""

    truths: PaddedTruths
    repairs: Counter[str]
    strict: bool

    def against(self, spec: DetectionSpec, input_size: Size) -> None:
        """Refuse classes out of range, and report the boxes that the device will clip or drop."""
        boxes, classes, valid, _ = self.truths
        wrong = valid & ((classes < 0) | (classes >= spec.num_classes) | (classes != np.floor(classes)))
        _refuse(wrong, classes, f"is not a class: use whole numbers in 0..{spec.num_classes - 1}")
        limits = np.array(input_size[::-1] * 2, dtype=np.float32)
        if boxes.min() < 0 or (boxes > limits).any():
            inside = boxes.clip(0, limits)
            outside = valid & (inside[..., 2:] - inside[..., :2] <= MIN_SIDE_PX).any(-1)
            clipped = valid & ~outside & (inside != boxes).any(-1) & spec.clip_truths
            _report(
                {"reaches past the input: clipped": clipped, "lies outside the input: dropped": outside},
                boxes,
                self.strict,
            )


class Truths(PaddedTruths):
    """A batch's truths: `boxes` [B, M, 4], `classes`, `valid` and `weights` [B, M].

    It is a named tuple of tensors, so the frameworks' loaders and compilers pass it along as it is. The copies that
    they make count as device tensors.
    """

    host: HostCheck | None = None

    @property
    def repairs(self) -> Counter[str]:
        """What was repaired on the host, by reason."""
        return self.host.repairs if self.host else Counter()


def pad_on_host(
    boxes: Sequence[Any], classes: Sequence[Any], weights: Sequence[Any] | None, bucket: Callable[[int], int]
) -> PaddedTruths:
    """Pad one array for each image to a common length."""
    each = [_numbers(image, f"image {index}: boxes") for index, image in enumerate(boxes)]
    shape = len(each), bucket(max(image.size for image in each) // 4)
    padded = PaddedTruths(
        np.zeros((*shape, 4), np.float32),
        np.zeros(shape, np.float32),
        np.zeros(shape, bool),
        np.ones(shape, np.float32),
    )
    for index, image in enumerate(each):
        if image.size and (image.ndim != 2 or image.shape[1] != 4):
            raise TruthError(f"image {index}: boxes have the shape {image.shape}: give one [N, 4] array for each image")
        count = image.size // 4
        padded.boxes[index, :count], padded.valid[index, :count] = image.reshape(-1, 4), True
        for name, given, target in (("classes", classes, padded.classes), ("weights", weights, padded.weights)):
            if given is not None:
                values = _numbers(given[index], f"image {index}: {name}").reshape(-1)
                if len(values) != count:
                    raise TruthError(f"image {index}: {count} boxes but {len(values)} {name}: give one for each box")
                target[index, :count] = values
    return padded


def check_image_counts(boxes: Sequence[Any], classes: Sequence[Any], weights: Sequence[Any] | None) -> None:
    counts = [len(each) for each in (boxes, classes, weights) if each is not None]
    if len(set(counts)) > 1 or not counts[0]:
        raise TruthError(f"boxes, classes and weights are for {counts} images: give one array for each, and 1 at least")


def repair_on_host(given: PaddedTruths, strict: bool) -> HostCheck:
    """Sort swapped corners and drop boxes without area. The arrays that were given stay as they are."""
    valid = np.asarray(given.valid) != 0
    boxes = np.where(valid[..., None], _numbers(given.boxes, "boxes"), np.float32(0))
    classes, weights = _numbers(given.classes, "classes").copy(), _numbers(given.weights, "weights").copy()
    _refuse(~(np.abs(boxes).sum(-1) < MAX_COORDINATE_PX), boxes, "is not a box: give finite xyxy pixels")
    _refuse(valid & ~((weights >= 0) & (weights < MAX_COORDINATE_PX)), weights, "is not a weight: give 0 or more")

    sides = boxes[..., 2:] - boxes[..., :2]
    empty = valid & (np.abs(sides) <= MIN_SIDE_PX).any(-1)
    swapped = ~empty & (sides < 0).any(-1)
    repairs = _report({"has swapped corners: sorted": swapped, "has no area: dropped": empty}, boxes, strict)
    if swapped.any():
        boxes = np.sort(boxes.reshape(*valid.shape, 2, 2), axis=-2).reshape(boxes.shape)
    return HostCheck(PaddedTruths(boxes, classes, valid & ~empty, weights), repairs, strict)


def _numbers(values: Any, what: str) -> np.ndarray:
    try:
        return np.asarray(values, dtype=np.float32)
    except (TypeError, ValueError) as cause:
        raise TruthError(f"{what} must be an array of numbers ({cause})") from None


def _refuse(wrong: np.ndarray, values: np.ndarray, problem: str) -> None:
    if wrong.any():
        image, row = np.argwhere(wrong)[0]
        shown = ", ".join(f"{value:g}" for value in np.atleast_1d(values[image, row]))
        raise TruthError(f"image {image}, box {row}: {f'({shown})' if values.ndim == 3 else shown} {problem}")


def _report(found: dict[str, np.ndarray], boxes: np.ndarray, strict: bool) -> Counter[str]:
    repairs = Counter({reason: int(rows.sum()) for reason, rows in found.items() if rows.any()})
    for reason, count in repairs.items():
        if strict:
            _refuse(found[reason], boxes, f"{reason.split(':')[0]}: mend it, or leave out strict=True")
        warnings.warn(f"{count} of the boxes {reason}", YoloSdkWarning, stacklevel=4)
    return repairs
