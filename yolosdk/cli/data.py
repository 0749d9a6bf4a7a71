"""`yolosdk data`."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from yolosdk.cli.options import ConfigOption, DataArgument, DialectOption, ImgszOption, JsonOption, parse_imgsz
from yolosdk.cli.output import print_json, print_table
from yolosdk.errors import ConfigError, YoloSdkWarning, suggest

if TYPE_CHECKING:
    from yolosdk.data.check import Report

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Check a dataset, convert it, or fit anchors to it."
)


@app.command()
def check(
    data: DataArgument,
    out: Annotated[
        Path | None, typer.Option("--out", help="A folder for plots and a sheet of labelled images.")
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit 1 if there are repairs or overlapping splits.")
    ] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Count images and boxes, list the repairs, and find images that occur in two splits.

    Example: yolosdk data check bccd --out preview
    """
    from yolosdk.data import check_dataset, open_dataset
    from yolosdk.data.opening import RepairWarning
    from yolosdk.progress import note

    with warnings.catch_warnings():
        if not as_json:
            warnings.simplefilter("ignore", RepairWarning)
        report = check_dataset(open_dataset(data))
    if as_json:
        for overlap in report.overlaps:
            warnings.warn(str(overlap), YoloSdkWarning, stacklevel=1)
        print_json(report.to_json())
    else:
        _print_report(report)
    if out:
        from yolosdk.data.previews import save_previews

        note(f"Wrote {', '.join(map(str, save_previews(report, out)))}")
    if strict and not report.clean:
        raise typer.Exit(1)


@app.command()
def convert(
    data: DataArgument,
    out: Annotated[Path, typer.Option("--out", help="A new or empty folder.")],
    format: Annotated[str, typer.Option("--to", "--format", help="voc, coco, yolo, darknet or kitti.")],
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Write a dataset, with its images and splits, in another format.

    Example: yolosdk data convert bccd --to yolo --out bccd-yolo
    """
    from yolosdk.data import open_dataset, write_dataset
    from yolosdk.data.writing import check_destination

    check_destination(out, format.lower())
    dataset = open_dataset(data)
    lost = write_dataset(dataset, out, format.lower())
    samples = dataset.split("all")
    images, boxes = len(samples), sum(len(sample.boxes) for sample in samples)
    if as_json:
        print_json({"folder": str(out), "format": format.lower(), "images": images, "boxes": boxes, "lost": dict(lost)})
    else:
        print(f"{out}: {images:,} images and {boxes:,} boxes as {format.lower()}")


@app.command()
def anchors(
    data: DataArgument,
    model: Annotated[
        str | None, typer.Option("--model", help="Take the count, size and fit from it, and compare with its anchors.")
    ] = None,
    count: Annotated[int | None, typer.Option("--count", help="By default the model's, or 9.")] = None,
    imgsz: ImgszOption = None,
    fit: Annotated[str | None, typer.Option("--fit", help="stretch or letterbox. By default the model's.")] = None,
    split: Annotated[str | None, typer.Option("--split", help="By default, the images that training uses.")] = None,
    seed: Annotated[int, typer.Option("--seed", min=0)] = 0,
    dialect: DialectOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Fit anchors to a dataset's boxes by IoU k-means.

    Example: yolosdk data anchors bccd --model yolov3-tiny
    """
    from yolosdk.data import anchor_quality, box_sizes, fit_anchors, open_dataset
    from yolosdk.formats import read_model

    if fit not in (None, "stretch", "letterbox"):
        raise ConfigError(f"--fit {fit}: {suggest(str(fit), ['stretch', 'letterbox'])}")
    spec = read_model(model, dialect=dialect).spec if model else None
    size = parse_imgsz(imgsz) or (spec.input_size if spec else (416, 416))
    if not all(size):
        raise ConfigError(f"--imgsz {imgsz}: give sides above 0, such as 416")
    resize: Any = fit or (spec.preprocessing.fit if spec else "stretch")
    heads = spec.detection.heads if spec else ()
    present = sorted({pair for head in heads for pair in head.anchors.own_px}, key=lambda pair: pair[0] * pair[1])

    dataset = open_dataset(data)
    samples = dataset.split(split) if split else dataset.for_training().split("train")
    sizes = box_sizes(samples, size, resize)
    if count is None:
        count = len(heads[0].anchors.sizes_px) if heads else 9
    # Whole pixels, as in the stock cfgs. The quality is that of the rounded anchors.
    fitted = [[max(1, round(side)) for side in pair] for pair in fit_anchors(sizes, count, seed).tolist()]

    def described(pairs: Any) -> dict[str, Any]:
        return {"anchors": pairs, **dict(zip(("mean_iou", "recall"), anchor_quality(sizes, pairs), strict=True))}

    result = described(fitted) | {"boxes": len(sizes), "width": size[1], "height": size[0], "fit": resize}
    result |= {"present": described(present) if present else None}
    if as_json:
        print_json(result)
    else:
        cell_px = heads[0].stride if heads and heads[0].class_activation != "logistic" else 1
        _print_anchors(result, cell_px)


def _print_report(report: "Report") -> None:
    from yolosdk.data.opening import describe_repairs

    dataset, counts = report.dataset, report.counts
    seeded = "" if dataset.split_seed is None else f"; it has no splits, so these are seeded ({dataset.split_seed})"
    print(f"{dataset.source}: {dataset.format} format{seeded}\n")
    totals = {"images": "images", "boxes": "boxes", "difficult": "difficult"}
    totals |= {"ignore regions": "ignore_regions", "images with no box": "empty_images"}
    rows = [[name, *(f"{getattr(split, field):,}" for field in totals.values())] for name, split in counts.items()]
    print_table(["split", *totals], rows)
    print()
    columns = zip(dataset.names, *(split.per_class for split in counts.values()), strict=True)
    print_table(["class", *counts], [[name, *(f"{count:,}" for count in row)] for name, *row in columns])
    for title, lines in (("Repairs", describe_repairs(dataset)), ("Overlaps", list(map(str, report.overlaps)))):
        print(f"\n{title}:" + ("".join(f"\n  {line}" for line in lines) or " none"))


def _print_anchors(result: dict[str, Any], cell_px: int) -> None:
    def written(pairs: Any, unit_px: int = 1) -> str:
        return ",  ".join(f"{width / unit_px:.5g},{height / unit_px:.5g}" for width, height in pairs)

    print(f"{result['boxes']:,} boxes at {result['width']}x{result['height']} ({result['fit']})\n")
    sets = [(name, one) for name, one in (("present", result["present"]), ("fitted", result)) if one]
    rows = [[name, written(one["anchors"]), f"{one['mean_iou']:.3f}", f"{one['recall']:.3f}"] for name, one in sets]
    print_table(["anchors", "width,height in pixels", "mean IoU", "recall"], rows, left=2)
    print(f"\nFor the cfg{', in cells as [region] has them' if cell_px > 1 else ''}:")
    print(f"anchors = {written(result['anchors'], cell_px)}")
