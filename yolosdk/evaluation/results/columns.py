"""What the five numbers of a detection mean."""

from collections.abc import Callable

import numpy as np

from yolosdk.errors import ConfigError, DataError, suggest
from yolosdk.evaluation.results.raw import RawResults

COLUMNS = ("conf-xyxy", "conf-xywh", "conf-cxcywh", "xyxy-conf", "xywh-conf", "cxcywh-conf")
MAX_NUMBER = 1e15


def read_columns(
    raw: RawResults, sizes: np.ndarray, columns: str | None, objects_met: Callable[[np.ndarray], int]
) -> tuple[np.ndarray, np.ndarray]:
    """Give the confidences [N] and the boxes [N, 4] as xyxy in pixels.

    Args:
        sizes: [N, 2], the width and height of each detection's image, or 0 where they are unknown.
        objects_met: Counts the objects that such boxes find, whatever their class.
    """
    if columns is not None and columns not in COLUMNS:
        raise ConfigError(f"unknown columns {columns!r}: {suggest(columns, COLUMNS)}")
    _refuse(
        raw, ~(np.abs(raw.numbers) < MAX_NUMBER).all(axis=1), "a number is not finite, or far too large: correct it"
    )
    columns = raw.columns or columns or (_inferred(raw, sizes, objects_met) if len(sizes) else COLUMNS[0])
    confidence, boxes = _as(columns, raw.numbers)
    if raw.columns is None and _in_fractions(boxes):
        _refuse(raw, ~sizes.all(axis=1), "the box is in fractions of an image whose size is unknown: supply the images")
        boxes = boxes * np.tile(sizes, 2)
    mend = "correct it" if raw.columns else "correct it, or give other --columns"
    _refuse(raw, (boxes[:, 2:] < boxes[:, :2]).any(axis=1), f"read as {columns}, the box has a negative side: {mend}")
    return confidence, boxes


def _refuse(raw: RawResults, bad: np.ndarray | np.bool_, message: str) -> None:
    if bad.any():
        raise DataError(f"{raw.place(int(bad.argmax()))}: {message}")


def _as(columns: str, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    confidence, four = (
        (numbers[:, 0], numbers[:, 1:]) if columns.startswith("conf") else (numbers[:, 4], numbers[:, :4])
    )
    if "xyxy" in columns:
        return confidence, four
    low = four[:, :2] - four[:, 2:] / 2 if "cxcywh" in columns else four[:, :2]
    return confidence, np.concatenate([low, low + four[:, 2:]], axis=1)


def _in_fractions(boxes: np.ndarray) -> bool:
    return bool(len(boxes) and np.median(boxes.max(axis=1)) <= 2)


def _inferred(raw: RawResults, sizes: np.ndarray, objects_met: Callable[[np.ndarray], int]) -> str:
    """Give the one usual form that the rows allow, unless another form fits the objects far better."""
    likely, met = [], {}
    for columns in COLUMNS:
        confidence, boxes = _as(columns, raw.numbers)
        if confidence.min() < 0 or confidence.max() > 1 or (boxes[:, 2:] < boxes[:, :2]).any():
            continue
        fractions = _in_fractions(boxes)
        extent = np.ones_like(sizes) if fractions else np.where(sizes > 0, sizes, np.inf)
        outside = ((boxes[:, :2] < -0.1 * extent) | (boxes[:, 2:] > 1.1 * extent)).any(axis=1)
        if outside.mean() <= 0.2 and ("xyxy" in columns or ("cxcywh" in columns) == fractions):
            likely.append(columns)
        met[columns] = objects_met(boxes * np.tile(sizes, 2) if fractions else boxes)
    if len(likely) == 1:
        likely += [columns for columns, count in met.items() if count > 2 * met[likely[0]] + 5]
    if len(likely) != 1:
        choices = " or ".join(likely or met or COLUMNS)
        raise DataError(
            f"{raw.place(0)}: the rows do not settle what their numbers mean: say so with --columns {choices}"
        )
    return likely[0]
