"""Writing detections as the official kits read them."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from yolosdk.data import Sample
from yolosdk.errors import ConfigError, OutputError, suggest
from yolosdk.evaluation.scores import Scores
from yolosdk.files import StrPath, file_name, replacing

FORMATS = ("coco", "voc", "kitti")


def results_format(path: StrPath, format: str | None) -> str:
    """Check that results can go to `path`, and give their format."""
    path = Path(path)
    format = format or ("coco" if path.suffix.lower() == ".json" else "voc")
    if format not in FORMATS:
        raise ConfigError(f"unknown results format {format!r}: {suggest(format, FORMATS)}")
    if path.exists() and (format == "coco" or not path.is_dir() or any(path.iterdir())):
        raise OutputError(f"{path}: already exists, and results never overwrite anything: choose a new name")
    return format


def write_results(scores: Scores, path: StrPath, format: str | None = None) -> list[Path]:
    """Write the detections that were scored: `coco` as one file, `voc` or `kitti` as a folder.

    By default a `.json` path gets `coco`, and any other `voc`.
    """
    path, format = Path(path), results_format(path, format)
    if format == "coco":
        texts = iter([(path, _coco(scores))])
    else:
        texts = ((path / name, text) for name, text in (_voc if format == "voc" else _kitti)(scores))
    written = []
    for target, text in texts:
        with replacing(target) as temporary:
            temporary.write_text(text, encoding="utf-8", newline="\n")
        written.append(target)
    return written


def _names(samples: Sequence[Sample], preferred: Callable[[Sample], str]) -> list[str]:
    names = [preferred(sample) for sample in samples]
    return names if len(set(names)) == len(names) else [sample.id for sample in samples]


def _stems(samples: Sequence[Sample]) -> list[str]:
    return _names(samples, lambda sample: sample.image.stem if isinstance(sample.image, Path) else sample.result_id)


def _field(text: str) -> str:
    """Keep a name as one field of a row. `urllib.parse.unquote` undoes it."""
    return re.sub(r'[\s%,;"#]', lambda unsafe: "".join(f"%{byte:02X}" for byte in unsafe[0].encode()), text)


def _groups(keys: np.ndarray, count: int) -> list[np.ndarray]:
    return np.split(np.argsort(keys, kind="stable"), np.cumsum(np.bincount(keys, minlength=count))[:-1])


def _coco(scores: Scores) -> str:
    found, dataset = scores.results, scores.dataset
    ids = [
        int(name) if re.fullmatch(r"0|[1-9][0-9]{0,17}", name) else name
        for name in _names(scores.samples, lambda one: one.result_id)
    ]
    categories = dataset.category_ids or range(1, len(dataset.names) + 1)
    rows = zip(
        found.image.tolist(),
        found.class_id.tolist(),
        found.xywh.round(6).tolist(),
        found.confidence.tolist(),
        strict=True,
    )
    return json.dumps(
        [
            {"image_id": ids[image], "category_id": categories[own], "bbox": box, "score": score}
            for image, own, box, score in rows
        ]
    )


def _voc(scores: Scores) -> Iterator[tuple[str, str]]:
    ids = [_field(name) for name in _names(scores.samples, lambda sample: sample.result_id)]
    split = re.sub(r"[\W_]", "-", scores.split)
    for name, rows in zip(scores.per_class, _groups(scores.results.class_id, len(scores.per_class)), strict=True):
        found = scores.results[rows]
        lines = zip(found.image.tolist(), found.confidence.tolist(), found.xyxy + 1, strict=True)
        text = "".join(f"{ids[image]} {score:.9g} {_corners(box)}\n" for image, score, box in lines)
        yield f"comp4_det_{split}_{file_name(name)}.txt", text


def _kitti(scores: Scores) -> Iterator[tuple[str, str]]:
    """The fields that a 2-D detector does not know get the values that KITTI's kit takes for unknown."""
    names = [_field(name) for name in scores.dataset.names]
    for stem, rows in zip(_stems(scores.samples), _groups(scores.results.image, scores.images), strict=True):
        found = scores.results[rows]
        lines = zip(found.class_id.tolist(), found.xyxy, found.confidence.tolist(), strict=True)
        text = "".join(
            f"{names[own]} -1 -1 -10 {_corners(box)} -1 -1 -1 -1000 -1000 -1000 -10 {score:.9g}\n"
            for own, box, score in lines
        )
        yield f"{file_name(stem)}.txt", text


def _corners(box: np.ndarray) -> str:
    return "{:.6f} {:.6f} {:.6f} {:.6f}".format(*box.tolist())
