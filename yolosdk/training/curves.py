"""The plot of a run's losses and scores."""

from collections.abc import Sequence
from pathlib import Path

from yolosdk.files import replacing
from yolosdk.training.plan import Record


def draw_curves(history: Sequence[Record], target: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 3.6))
    losses, scores, rates = figure.subplots(
        1, 3, sharex=True, gridspec_kw={"left": 0.05, "right": 0.99, "bottom": 0.14}
    )
    epochs, scored = [record.epoch for record in history], [record for record in history if record.map50 is not None]
    for term in ("loss", "box", "objectness", "classes"):
        losses.plot(epochs, [getattr(record, term) for record in history], ".-", markersize=3, label=term)
    losses.legend()
    scores.plot([record.epoch for record in scored], [record.map50 or 0 for record in scored], "o-")
    rates.plot(epochs, [record.rate for record in history], ".-", markersize=3)
    rates.ticklabel_format(axis="y", scilimits=(0, 0))
    for axes, title in ((losses, "Loss for each image"), (scores, "AP50 on val"), (rates, "Learning rate")):
        axes.set(title=title, xlabel="epoch")
        axes.set_ylim(bottom=0)
        axes.grid(alpha=0.3)
    with replacing(target) as path:
        figure.savefig(path)
