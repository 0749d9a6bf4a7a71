"""Pictures of a dataset: its classes, its box sizes, and a sheet of labelled images."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from yolosdk.data.anchors import box_sizes
from yolosdk.data.check import Report
from yolosdk.data.dataset import ALL, ANY_CLASS, Sample
from yolosdk.data.drawing import class_colour, contact_sheet, draw_boxes
from yolosdk.files import replacing

_SHEET_IMAGES = 16
_TILE_PX = 480
_MOST_CLASSES = 100


def save_previews(report: Report, folder: Path) -> list[Path]:
    """Write `classes.png`, `sizes.png` and `labels.jpg`, and `overlaps.jpg` if splits share images."""
    samples, names = report.dataset.split(ALL), report.dataset.names
    written = []
    sized = [sample for sample in samples if all(sample.size)]
    for name, figure in (("classes.png", _class_plot(report)), ("sizes.png", _size_plot(sized))):
        with replacing(folder / name) as path, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure.savefig(path, dpi=110)
        written.append(folder / name)

    twins = [sample for overlap in report.overlaps for pair in overlap.pairs[:4] for sample in pair]
    for name, shown in (("labels.jpg", _varied(_present(samples))), ("overlaps.jpg", _present(twins)[:_SHEET_IMAGES])):
        if shown:
            sheet = contact_sheet(
                [_labelled(sample, names) for sample in shown], columns=min(4, len(shown)), side=_TILE_PX
            )
            with replacing(folder / name) as path:
                sheet.save(path, quality=90)
            written.append(folder / name)
    return written


def _present(samples: Sequence[Sample]) -> list[Sample]:
    return [sample for sample in samples if not isinstance(sample.image, Path) or sample.image.is_file()]


def _varied(samples: Sequence[Sample]) -> list[Sample]:
    """Choose at random, but first those images that show another class."""
    shuffled = [samples[index] for index in np.random.default_rng(0).permutation(len(samples))[:2000]]
    seen: set[int] = set()
    first, later = list[Sample](), list[Sample]()
    for sample in shuffled:
        (later if seen.issuperset(sample.classes.tolist()) else first).append(sample)
        seen.update(sample.classes.tolist())
    return (first + later)[:_SHEET_IMAGES]


def _labelled(sample: Sample, names: Sequence[str]) -> Image.Image:
    difficult = np.zeros(len(sample.boxes), bool) if sample.difficult is None else sample.difficult
    regions = np.zeros((0, 4)) if sample.ignore_boxes is None else sample.ignore_boxes
    labels = [names[index] + " (difficult)" * bool(hard) for index, hard in zip(sample.classes, difficult, strict=True)]
    boxes, classes = np.concatenate([sample.boxes, regions]), [*sample.classes, *[ANY_CLASS] * len(regions)]
    return draw_boxes(sample.read(), boxes, classes, labels + ["ignored"] * len(regions), side=_TILE_PX)


def _class_plot(report: Report) -> Figure:
    counts, names = np.array(report.counts[ALL].per_class, np.int64), report.dataset.names
    shown = np.argsort(-counts, kind="stable")[:_MOST_CLASSES].tolist()
    figure = Figure((7, 1.2 + 0.22 * len(shown)), layout="constrained")
    axes = figure.subplots()
    colours = [tuple(part / 255 for part in class_colour(index)) for index in shown]
    axes.bar_label(axes.barh(range(len(shown)), counts[shown], color=colours or None), fmt="{:,.0f}", padding=3)
    axes.set_yticks(range(len(shown)), [names[index][:40] for index in shown], parse_math=False)
    title = "Boxes of each class" if len(shown) == len(names) else f"Boxes of the {len(shown)} commonest classes"
    axes.set(title=title, ylim=(len(shown) - 0.4, -0.6), xlim=(0, 1.12 * counts.max(initial=1)))
    return figure


def _size_plot(samples: Sequence[Sample]) -> Figure:
    shares = (100 * box_sizes(samples, (1, 1), "stretch")).clip(0.1, 100)
    edges = np.geomspace(min(1, shares.min(initial=1)), 100, 49)
    figure = Figure((11, 4.6), layout="constrained")
    sizes, crowding = figure.subplots(1, 2)
    cells = np.histogram2d(shares[:, 1], shares[:, 0], (edges, edges))[0]
    mesh = sizes.pcolormesh(edges, edges, np.ma.masked_equal(cells, 0), vmin=0, vmax=cells.max(initial=1))
    figure.colorbar(mesh, label="boxes")
    sizes.set(title="Box sizes", xscale="log", yscale="log", xlabel="width, % of the image", ylabel="height, %")
    for axis in (sizes.xaxis, sizes.yaxis):
        axis.set_major_formatter("{x:g}")

    per_image = np.array([len(sample.boxes) for sample in samples], np.int64)
    most = int(per_image.max(initial=0))
    crowding.hist(per_image, (np.arange(0, most + 2 + most // 60, most // 60 + 1) - 0.5).tolist())
    crowding.set(title="Boxes in an image", xlabel="boxes", ylabel="images")
    crowding.locator_params(integer=True)
    return figure
