"""Reading COCO's results and the JSON lines of `predict`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from yolosdk.errors import DataError
from yolosdk.evaluation.results.raw import MAX_BYTES, RawResults
from yolosdk.files import read_text


def read_json_results(path: Path) -> RawResults:
    values = list(_values(path))
    if not values:
        raise DataError(f"{path}: the file is empty: if nothing was detected, write []")
    whole = values[0][1] if len(values) == 1 else None
    if isinstance(whole, dict) and "annotations" in whole:
        return _coco_dataset(path, whole)
    if isinstance(whole, list):
        values = [(f"entry {index}", entry) for index, entry in enumerate(whole, 1)]
    if values and isinstance(values[0][1], dict) and "detections" in values[0][1]:
        return _predictions(path, values)
    return _coco(path, [entry for _, entry in values])


def _values(path: Path) -> Iterator[tuple[str, Any]]:
    """Give each JSON value of a file with its place: there is one, or one on each line."""
    text = read_text(path, DataError, max_bytes=MAX_BYTES)
    decoder, start, end, line = json.JSONDecoder(), 0, 0, 1
    while True:
        while end < len(text) and text[end].isspace():
            end += 1
        if end == len(text):
            return
        line, start = line + text.count("\n", start, end), end
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as cause:
            place = f"line {cause.lineno}, column {cause.colno}"
            raise DataError(f"{path}, {place}: not valid JSON ({cause.msg}): correct it, or export it again") from None
        except (RecursionError, ValueError):
            raise DataError(
                f"{path}, line {line}: nested too deeply, or a number is too long: is it the right file?"
            ) from None
        yield f"line {line}", value


@contextmanager
def _expecting(place: str, shape: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, OverflowError) as cause:
        problem = f"{cause} is missing" if isinstance(cause, KeyError) else "a value has the wrong form"
        raise DataError(f"{place}: {problem}: expected {shape}") from None


def _key(value: Any) -> str:
    """Give an id as text. Exports from arrays write whole numbers as 18.0."""
    if type(value) not in (int, str, float):
        raise TypeError
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _five(confidence: Any, box: Any) -> tuple[float, ...]:
    if not isinstance(box, list):
        raise TypeError
    first, second, third, fourth = box
    return float(confidence), float(first), float(second), float(third), float(fourth)


def _coco(path: Path, entries: list[Any]) -> RawResults:
    def place(row: int) -> str:
        return f"{path}, detection {row + 1}"

    images, classes, numbers = [], [], []
    try:
        for entry in entries:
            images.append(_key(entry["image_id"]))
            classes.append(_key(entry["category_id"]))
            numbers.append(_five(entry["score"], entry["bbox"]))
    except Exception:
        # Entered only now, since a context for each of many detections would take longer than reading them.
        with _expecting(place(len(numbers)), '{"image_id", "category_id", "bbox": [x, y, width, height], "score"}'):
            raise
    return RawResults(images, classes, np.reshape(numbers, (-1, 5)), place, "conf-xywh", "id", "category")


def _coco_dataset(path: Path, whole: dict[str, Any]) -> RawResults:
    """Read scored annotations whose ids are the file's own, and need not be the dataset's."""
    with _expecting(str(path), "lists of annotations, of images with id and file_name, and of categories"):
        entries = list(whole["annotations"])
        files = {_key(image["id"]): _key(image["file_name"]) for image in whole.get("images", ())}
        names = {_key(category["id"]): _key(category["name"]) for category in whole.get("categories", ())}
    raw = _coco(path, entries)

    def looked_up(keys: list[str], table: dict[str, str], kind: str) -> list[str]:
        for row, key in enumerate(keys):
            if table and key not in table:
                raise DataError(f"{raw.place(row)}: the file lists no {kind} with the id {key}: add it")
        return [table.get(key, key) for key in keys]

    images, classes = looked_up(raw.images, files, "image"), looked_up(raw.classes, names, "category")
    images_by, classes_by = "file" if files else raw.images_by, "name" if names else raw.classes_by
    return RawResults(images, classes, raw.numbers, raw.place, raw.columns, images_by, classes_by)


def _predictions(path: Path, lines: list[tuple[str, Any]]) -> RawResults:
    images, classes, numbers, places = [], [], [], []
    seen: dict[str, str] = {}
    named = False
    for place, line in lines:
        with _expecting(f"{path}, {place}", '{"source", "detections": [{"xyxy", "confidence", "class_name"}]}'):
            source = _key(line["source"])
            for found in line["detections"]:
                numbers.append(_five(found["confidence"], found["xyxy"]))
                classes.append(_key(found["class_name"]))
                # A model without names calls each class by its number.
                named |= classes[-1] != str(found.get("class_id"))
                images.append(source)
                places.append(place)
        if seen.setdefault(source, place) != place:
            raise DataError(f"{path}, {place}: {source} is on {seen[source]} already: give each image once")
    table = np.reshape(numbers, (-1, 5))
    return RawResults(
        images, classes, table, lambda row: f"{path}, {places[row]}", "conf-xyxy", "file", "name" if named else "any"
    )
