"""Following a run: the hooks, and the built-in followers."""

import time
from pathlib import Path

from yolosdk.errors import TrainingError
from yolosdk.progress import note, progress_bar
from yolosdk.training.plan import Plan, Record, Update


class Callback:
    """Subclass this, and override what you need. Only the first process calls it."""

    def on_start(self, plan: Plan, folder: Path) -> None:
        """Before the first update, also of a resumed run."""

    def on_update(self, update: Update) -> None:
        """After each update."""

    def on_epoch(self, record: Record) -> bool | None:
        """After each epoch. Give True to end the run there, as finished."""
        return None

    def on_end(self) -> None:
        """However the run ends."""


class Reporter(Callback):
    """A bar with the loss and the time left, and a line for each validation."""

    def on_start(self, plan: Plan, folder: Path) -> None:
        self._bar = progress_bar()
        self._loss: float | None = None
        self._task = self._bar.add_task("Training", total=1)
        self._bar.start()

    def on_update(self, update: Update) -> None:
        self._loss = update.loss if self._loss is None else self._loss + (update.loss - self._loss) / 10
        self._bar.update(
            self._task, completed=update.progress, description=f"Epoch {update.epoch:.1f}, loss {self._loss:.2f}"
        )

    def on_epoch(self, record: Record) -> None:
        if record.map50 is not None:
            note(
                f"epoch {record.epoch:g} ({record.seconds:.0f} s): loss {record.loss:.3f}, val AP50 {record.map50:.3f}"
            )

    def on_end(self) -> None:
        self._bar.stop()


class TensorBoard(Callback):
    """Writes each record to `tensorboard/` in the run's folder."""

    def __init__(self) -> None:
        try:
            from tensorboard.compat.proto import event_pb2, summary_pb2
            from tensorboard.summary.writer.event_file_writer import EventFileWriter
        except ImportError:
            raise TrainingError('TensorBoard logs need its package: run pip install ".[tensorboard]"') from None
        self._event, self._summary, self._open = event_pb2.Event, summary_pb2.Summary, EventFileWriter

    def on_start(self, plan: Plan, folder: Path) -> None:
        self._writer = self._open(str(folder / "tensorboard"))

    def on_epoch(self, record: Record) -> None:
        values = [
            {"tag": tag, "simple_value": value} for tag, value in record if value is not None and tag != "updates"
        ]
        self._writer.add_event(
            self._event(wall_time=time.time(), step=record.updates, summary=self._summary(value=values))
        )

    def on_end(self) -> None:
        self._writer.close()
