"""`yolosdk score`."""

from pathlib import Path
from typing import Annotated

import typer

from yolosdk.cli import options, score_output


def score(
    detections: Annotated[
        Path, typer.Argument(metavar="DETECTIONS", help="A COCO or `predict --json` file, or a folder of text files.")
    ],
    data: options.DataArgument,
    split: Annotated[
        str | None, typer.Option("--split", help="By default, the first that holds all the detections' images.")
    ] = None,
    protocol: score_output.ProtocolOption = None,
    match_iou: score_output.MatchIouOption = None,
    max_detections: Annotated[
        int | None, typer.Option("--max-detections", help="COCO's limit for each image and class, in place of 100.")
    ] = None,
    columns: Annotated[
        str | None,
        typer.Option(
            "--columns",
            help="What follows the class in a text file for each image: conf-xyxy, conf-xywh, conf-cxcywh, "
            "xyxy-conf, xywh-conf or cxcywh-conf.",
        ),
    ] = None,
    names: Annotated[
        Path | None, typer.Option("--names", help="The detector's class names, where the results have numbers.")
    ] = None,
    out: score_output.ReportOption = None,
    save_results: score_output.SaveResultsOption = None,
    results_format: score_output.ResultsFormatOption = None,
    as_json: options.JsonOption = False,
    config: options.ConfigOption = None,
) -> None:
    """Measure the mean average precision of saved detections. It needs no model and no images.

    Example: yolosdk score results.json annotations/instances_val2017.json
    """
    from yolosdk import evaluation
    from yolosdk.data import open_dataset
    from yolosdk.formats import read_names

    score_output.check_outputs(out, save_results, results_format)
    scores = evaluation.score(
        detections,
        open_dataset(data, need_images=False),
        split=split,
        protocol=protocol,
        match_iou=match_iou,
        max_detections=max_detections,
        names=read_names(names) if names else None,
        columns=columns,
    )
    score_output.print_scores(scores, as_json)
    score_output.write_outputs(scores, out, save_results, results_format)
