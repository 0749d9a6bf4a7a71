"""`yolosdk predict`."""

import signal
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from threading import current_thread, main_thread
from typing import TYPE_CHECKING, Annotated

import typer

from yolosdk.cli.options import (
    BackendOption,
    ConfigOption,
    DeviceOption,
    DialectOption,
    ImgszOption,
    JsonOption,
    ModelArgument,
    NamesOption,
    WeightsOption,
    parse_imgsz,
)
from yolosdk.cli.output import print_json
from yolosdk.errors import ConfigError, ImageError

if TYPE_CHECKING:
    from yolosdk.inference import Detections
    from yolosdk.inference.sources import Input

SOURCE_HELP = "Images, videos, folders, globs, .txt lists of files, stream addresses, or a camera's number."
SAVE_HELP = "What --out gets, with commas: images (drawn, also video; the default), jsonl, csv, labels, crops."


def predict(
    model: ModelArgument,
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...", help=SOURCE_HELP)],
    conf: Annotated[float, typer.Option("--conf", help="The lowest confidence kept.")] = 0.25,
    iou: Annotated[float | None, typer.Option("--iou", help="The threshold of NMS. By default, the model's.")] = None,
    agnostic: Annotated[bool, typer.Option("--agnostic", help="Suppress across classes.")] = False,
    classes: Annotated[list[str] | None, typer.Option("--classes", help="Names or numbers, with commas.")] = None,
    max_detections: Annotated[int | None, typer.Option("--max-detections", help="The most for an image.")] = None,
    imgsz: ImgszOption = None,
    rect: Annotated[bool, typer.Option("--rect", help="Shrink the input to each image's shape: faster.")] = False,
    tile: Annotated[str | None, typer.Option("--tile", help="Detect in tiles: 416, or WIDTHxHEIGHT.")] = None,
    overlap: Annotated[float, typer.Option("--overlap", help="The share of a tile that the next repeats.")] = 0.2,
    batch: Annotated[int, typer.Option("--batch", help="Images or tiles run at once. More suits a GPU.")] = 1,
    exif: Annotated[bool, typer.Option("--exif/--no-exif", help="Turn photos as their EXIF says.")] = True,
    out: Annotated[Path | None, typer.Option("--out", metavar="DIR", help="A folder for the results.")] = None,
    save: Annotated[list[str] | None, typer.Option("--save", help=SAVE_HELP)] = None,
    weights: WeightsOption = None,
    names: NamesOption = None,
    dialect: DialectOption = None,
    backend: BackendOption = None,
    device: DeviceOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Detect objects in images, videos and streams.

    An input that cannot be read is reported, the others still run, and the exit code is 2.

    Example: yolosdk predict yolov3-tiny photos/ clip.mp4 --out results
    """
    from yolosdk import load
    from yolosdk.inference.outputs import Outputs
    from yolosdk.inference.sources import find_inputs
    from yolosdk.inference.stream import detect_frames
    from yolosdk.progress import note, progress_bar

    if save and out is None:
        raise ConfigError("--save needs a folder to write to: add --out DIR")
    inputs = list(find_inputs(sources))
    outputs = None if out is None else Outputs(out, _split(save) or ["images"], inputs)
    loaded = load(
        model, weights, names=names, dialect=dialect, imgsz=parse_imgsz(imgsz), backend=backend, device=device
    )
    tally: Counter[str] = Counter()

    def report(error: ImageError) -> None:
        tally["unread"] += 1
        note(f"error: {error}")

    results = detect_frames(
        loaded.detector(), inputs, batch=batch, exif=exif, tile=_parse_tile(tile), overlap=overlap, on_error=report,
        conf=conf, iou=iou, agnostic=agnostic, classes=_split(classes, loaded.names) or None, rect=rect,
        max_detections=max_detections,
    )  # fmt: skip
    with _stopping_cleanly(), closing(results), ExitStack() as stack:
        stack.callback(_summarise, tally, out)
        if outputs:
            stack.enter_context(outputs)
        bar = stack.enter_context(progress_bar())
        task = bar.add_task("Detecting", total=None if bar.disable else _frames_in(inputs))
        for frame, found in results:
            if outputs:
                outputs.write(frame, found)
            if as_json:
                print_json(found.to_json())
            elif sys.stdout.isatty() and not bar.disable:
                # Only the bar's own console can write above it.
                note(_readable(found, in_full=len(inputs) == 1))
            else:
                print(_readable(found, in_full=len(inputs) == 1), flush=True)
            tally.update(results=1, skipped=found.skipped)
            bar.advance(task)
    if tally["unread"]:
        if len(inputs) > 1:
            note(f"{tally['unread']} of {len(inputs)} inputs could not be read")
        raise typer.Exit(2)


def _summarise(tally: Counter[str], out: Path | None) -> None:
    from yolosdk.progress import note

    if tally["skipped"]:
        note(f"Skipped {tally['skipped']} live frames to keep up")
    if out is not None and tally["results"]:
        note(f"Saved to {out}")


def _split(values: list[str] | None, whole: Sequence[str] = ()) -> list[str]:
    """Split at commas, except in a value that is one of `whole`: a class's name may hold a comma."""
    parts = (part for value in values or () for part in ([value] if value in whole else value.split(",")))
    return [part.strip() for part in parts if part.strip()]


def _parse_tile(text: str | None) -> tuple[int, int] | None:
    try:
        return parse_imgsz(text)
    except ConfigError as error:
        raise ConfigError(str(error).replace("--imgsz", "--tile", 1)) from None


def _frames_in(inputs: "list[Input]") -> int | None:
    if any(origin.kind in ("address", "camera") for origin in inputs):
        return None
    videos = [origin for origin in inputs if origin.kind == "video"]
    if not videos:
        return len(inputs)
    from yolosdk.inference.video import count_frames

    counts = [count_frames(video) for video in videos]
    return len(inputs) - len(videos) + sum(counts) if all(counts) else None


def _readable(found: "Detections", in_full: bool) -> str:
    """Give a line of counts, and for a single still image a line for each box."""
    moment = "" if found.frame is None else f" frame {found.frame} ({found.time:.2f} s)"
    counts = ", ".join(f"{count} {name}" for name, count in Counter(found.class_name).items())
    lines = [f"{found.source}{moment}: {counts or 'nothing found'}"]
    if in_full and found.frame is None:
        width = max(map(len, found.class_name), default=0)
        for name, score, box in zip(found.class_name, found.confidence, found.xyxy, strict=True):
            lines.append("  {:{}}  {:.2f}  ({:.0f}, {:.0f}) to ({:.0f}, {:.0f})".format(name, width, score, *box))
    # A file's name need not be text that the terminal can show.
    encoding = sys.stdout.encoding or "utf-8"
    return "\n".join(lines).encode(encoding, "backslashreplace").decode(encoding)


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """Treat a request to terminate as Ctrl-C, which completes the files begun: a live source has no other end."""
    with ExitStack() as stack:
        if current_thread() is main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        yield
