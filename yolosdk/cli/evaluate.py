"""`yolosdk eval`."""

from typing import Annotated

import typer

from yolosdk.cli import options, score_output


def evaluate(
    model: options.ModelArgument,
    data: options.DataArgument,
    split: score_output.SplitOption = None,
    protocol: score_output.ProtocolOption = None,
    match_iou: score_output.MatchIouOption = None,
    # Not --conf, or a config file's display threshold would cut the curves short.
    min_conf: Annotated[
        float | None, typer.Option("--min-conf", help="The lowest confidence scored: 0.005, or 0.001 under coco.")
    ] = None,
    iou: Annotated[float | None, typer.Option("--iou", help="The limit of NMS. By default, the model's.")] = None,
    max_detections: Annotated[
        int | None, typer.Option("--max-detections", help="The most kept for an image. It replaces COCO's limit too.")
    ] = None,
    imgsz: options.ImgszOption = None,
    rect: Annotated[bool, typer.Option("--rect", help="Shrink the input to about each image's shape.")] = False,
    batch: Annotated[int, typer.Option("--batch", help="How many images run at once.")] = 4,
    out: score_output.ReportOption = None,
    save_results: score_output.SaveResultsOption = None,
    results_format: score_output.ResultsFormatOption = None,
    weights: options.WeightsOption = None,
    names: options.NamesOption = None,
    dialect: options.DialectOption = None,
    backend: options.BackendOption = None,
    device: options.DeviceOption = None,
    as_json: options.JsonOption = False,
    config: options.ConfigOption = None,
) -> None:
    """Measure a model's mean average precision on a dataset.

    Example: yolosdk eval best.safetensors bccd/ --split test --out report
    """
    import yolosdk

    score_output.check_outputs(out, save_results, results_format)
    loaded = yolosdk.load(model, weights, names=names, dialect=dialect, backend=backend, device=device, config=config)
    scores = loaded.evaluate(
        data,
        split=split,
        protocol=protocol,
        match_iou=match_iou,
        imgsz=options.parse_imgsz(imgsz),
        conf=min_conf,
        iou=iou,
        rect=rect,
        max_detections=max_detections,
        batch=batch,
    )
    score_output.print_scores(scores, as_json)
    score_output.write_outputs(scores, out, save_results, results_format)
