"""The options and the output that `eval` and `score` share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from yolosdk.cli.output import print_json, print_table

if TYPE_CHECKING:
    from yolosdk.evaluation import Scores

SplitOption = Annotated[str | None, typer.Option("--split", help="By default val, else test, else all.")]
ProtocolOption = Annotated[
    str | None, typer.Option("--protocol", help="voc07, voc or coco. By default it follows the dataset's format.")
]
MatchIouOption = Annotated[
    float | None, typer.Option("--match-iou", help="The IoU that makes a hit, in place of the protocol's own.")
]
ReportOption = Annotated[
    Path | None, typer.Option("--out", help="A folder for the table, precision-recall curves and confusion matrix.")
]
SaveResultsOption = Annotated[
    Path | None, typer.Option("--save-results", help="Write the detections to a new .json file or folder.")
]
ResultsFormatOption = Annotated[
    str | None, typer.Option("--results-format", help="coco, voc or kitti. By default coco for .json, and else voc.")
]


def check_outputs(out: Path | None, results: Path | None, format: str | None) -> None:
    """Refuse a place that is taken before the work, and not after it."""
    from yolosdk.evaluation.results.writing import results_format

    if out:
        from yolosdk.evaluation.report import check_report_folder

        check_report_folder(out)
    if results:
        results_format(results, format)


def write_outputs(scores: "Scores", out: Path | None, results: Path | None, format: str | None) -> None:
    from yolosdk.evaluation import write_results
    from yolosdk.progress import note

    if results:
        write_results(scores, results, format)
        note(f"Wrote the detections to {results}")
    if out:
        scores.save(out)
        note(f"Wrote the report to {out}")


def print_scores(scores: "Scores", as_json: bool = False) -> None:
    if as_json:
        print_json(scores.to_json())
        return
    point = scores.best_f1
    total = ["(all)", sum(scores.objects.values()), point and point.precision, point.recall if point else 0.0]
    rows = [*(list(row.values()) for row in scores.rows()), [*total, scores.map50, scores.map]]
    header = ["class", "objects", "precision", "recall", "AP50", "AP"]
    columns = len(header) - (scores.rules.iou_thresholds == (0.5,))
    print_table(header[:columns], ([_cell(value) for value in row[:columns]] for row in rows))
    print(f"\nmAP {scores.map:.4f}: {scores.rules}, over {scores.images:,} images of split {scores.split}")
    if scores.summary:
        print("  ".join(f"{name} {_cell(value)}" for name, value in scores.summary.items()))
    if point:
        print(f"Best F1 {point.f1:.4f} at confidence {point.confidence:.4f}, where precision and recall are taken")


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.4f}" if isinstance(value, float) else str(value)
