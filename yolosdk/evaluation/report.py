"""An evaluation's folder: its scores, the per-class table and the plots."""

import csv
import io
import json
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from yolosdk.errors import OutputError
from yolosdk.evaluation.scores import Scores
from yolosdk.files import csv_text, replacing

FILES = ("scores.json", "per_class.csv", "confusion.csv", "precision_recall.png", "confusion.png")
MOST_CURVES, MOST_CELLS = 20, 40
"""Plots show only the classes with the most objects, so that they stay legible. The tables hold all."""


def check_report_folder(folder: Path) -> None:
    """An earlier report may be replaced, but nothing else."""
    if folder.exists() and not folder.is_dir():
        raise OutputError(f"{folder}: is a file: name a folder for the report")
    taken = [name for name in FILES if (folder / name).exists()]
    if taken and not (taken[0] == FILES[0] and b'"per_class50"' in (folder / FILES[0]).read_bytes()):
        raise OutputError(f"{folder / taken[0]}: exists, and is not from an earlier report: choose another folder")


def write_report(scores: Scores, folder: Path) -> list[Path]:
    check_report_folder(folder)
    rows, matrix, labels = scores.rows(), scores.confusion(), [*scores.per_class, "(background)"]
    contents = [
        json.dumps(scores.to_json(), indent=2, allow_nan=False).encode(),
        _csv([list(rows[0]), *(list(row.values()) for row in rows)]),
        _csv(
            [
                ["true \\ detected", *labels],
                *([label, *row] for label, row in zip(labels, matrix.tolist(), strict=True)),
            ]
        ),
        _png(_curves(scores)),
        _png(_confusion(scores, matrix, labels)),
    ]
    for name, content in zip(FILES, contents, strict=True):
        with replacing(folder / name) as temporary:
            temporary.write_bytes(content)
    return [folder / name for name in FILES]


def _csv(rows: list[list[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([csv_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    # The mark makes Excel read the names as UTF-8.
    return text.getvalue().encode("utf-8-sig")


def _png(figure: Figure) -> bytes:
    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(picture, format="png", dpi=120, bbox_inches="tight")
    return picture.getvalue()


def _label(name: str) -> str:
    """Shorten a name, and keep it from being read as mathtext."""
    return (name if len(name) <= 30 else f"{name[:29]}…").replace("$", r"\$")


def _commonest(counts: np.ndarray, most: int) -> list[int]:
    return sorted(index for index in np.argsort(-counts, kind="stable")[:most].tolist() if counts[index])


def _curves(scores: Scores) -> Figure:
    figure = Figure(figsize=(6.5, 5))
    axes = figure.subplots()
    grid = np.linspace(0, 1, 1001)
    sampled = {
        name: np.append(curve.precision, 0)[np.searchsorted(curve.recall, grid)]
        for name, curve in scores.curves.items()
        if curve is not None
    }
    names = list(scores.per_class)
    shown = [names[index] for index in _commonest(np.array(list(scores.objects.values())), MOST_CURVES)]
    lines = [axes.plot(grid, sampled[name], ("-", "--")[order // 10], lw=1)[0] for order, name in enumerate(shown)]
    lines += axes.plot(grid, np.mean(list(sampled.values()), axis=0), color="black", lw=2.5)
    at_one_iou = len(scores.rules.iou_thresholds) == 1
    aps, mean = (scores.per_class, scores.map) if at_one_iou else (scores.per_class50, scores.map50)
    labels = [*(f"{aps[name]:.3f}  {_label(name)}" for name in shown), f"{mean:.3f}  mean of all classes"]
    axes.legend(lines, labels, title="AP", loc="upper left", bbox_to_anchor=(1.02, 1), fontsize="small", frameon=False)
    title = f"Precision and recall at IoU {scores.rules.iou:g} ({scores.protocol})"
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02), title=title)
    axes.grid(alpha=0.3)
    return figure


def _confusion(scores: Scores, matrix: np.ndarray, labels: list[str]) -> Figure:
    shown = [*_commonest((matrix.sum(axis=0) + matrix.sum(axis=1))[:-1], MOST_CELLS), len(matrix) - 1]
    counts = matrix[np.ix_(shown, shown)]
    shares = counts / np.maximum(matrix[shown].sum(axis=1, keepdims=True), 1)
    figure = Figure(figsize=(3 + 0.3 * len(shown),) * 2)
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(counts).tolist():
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, fontsize=8)
    ticks = [_label(labels[index]) for index in shown]
    axes.set_xticks(range(len(shown)), ticks, rotation=90)
    axes.set_yticks(range(len(shown)), ticks)
    threshold = f", confidence {scores.best_f1.confidence:.3f} or more" if scores.best_f1 else ""
    axes.set(xlabel="Detected class", ylabel="True class", title=f"IoU {scores.rules.iou:g}{threshold}")
    return figure
