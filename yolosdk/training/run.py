"""Starting or resuming a run."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from yolosdk.backend import Backend, Cluster
from yolosdk.data import Dataset, open_dataset
from yolosdk.errors import ConfigError, TrainingError, suggest
from yolosdk.files import StrPath
from yolosdk.formats import StoredModel, read_model
from yolosdk.progress import note
from yolosdk.spec.base import explain
from yolosdk.training.callbacks import Callback, Reporter, TensorBoard
from yolosdk.training.curves import draw_curves
from yolosdk.training.folder import LAST, RunFolder, Snapshot
from yolosdk.training.loop import Keeper, Loop
from yolosdk.training.old_classes import with_model_labels
from yolosdk.training.plan import Record
from yolosdk.training.preparation import MODEL_LABELS, Request, check_resumable, prepare
from yolosdk.training.validation import Validator

UPDATES_PER_SECOND = 10
"""A guess for a budget in seconds. It only decides whether compiling the loss will repay itself."""


@dataclass(frozen=True)
class Outcome:
    folder: Path | None
    """None in every process but the first."""
    model: StoredModel = field(repr=False)
    """The best on `val`. In the other processes, the last."""
    history: Sequence[Record] = field(repr=False)
    map50: float
    """The best all-point AP50 on `val`."""


def train(
    model: StoredModel | None,
    data: Any,
    backend: Backend,
    *,
    out: StrPath | None = None,
    resume: bool = False,
    callbacks: Sequence[Callback] = (),
    tensorboard: bool = False,
    quiet: bool = False,
    origin: dict[str, Any] | None = None,
    **options: Any,
) -> Outcome:
    """Serve `Model.train`, which explains the arguments. To resume, the model and the data may be None."""
    began, request, notes = time.monotonic(), _request(options), list[str]()
    folder = _folder_to_resume(model, out) if resume else None
    if folder is not None:
        start = folder.read()
        if start.position.finished:
            note(f"{folder.path}: this run is finished. To train further, start a new one from {folder.best}")
            return Outcome(folder.path, read_model(folder.best), start.position.history, max(start.position.scores))
        data = data if data is not None else start.plan.options.get("data")
        notes.append(f"resuming after update {start.position.updates}")
    if data is None or (folder is None and model is None):
        raise TrainingError(
            f"there is no run to resume in {out or 'runs'}, or it needs its data: give MODEL and DATA"
            if resume
            else "give MODEL and DATA"
        )

    dataset = open_dataset(data).for_training()
    if folder is not None:
        check_resumable(start, dataset, request, folder.path)
    else:
        assert model is not None
        named = {"model": model.source, "data": str(data) if isinstance(data, str | Path) else None} | (origin or {})
        start = prepare(
            model, dataset, request, backend, {key: value for key, value in named.items() if value}, notes.append
        )
    followers = [*([] if quiet else [Reporter()]), *([TensorBoard()] if tensorboard else []), *callbacks]
    job = _Job(start, dataset, out, folder, began, followers, None if quiet else notes)
    return backend.for_calls(*job.loss_work()).launch(job)


@dataclass(frozen=True)
class _Job:
    """What each process runs."""

    start: Snapshot
    dataset: Dataset
    out: StrPath | None
    folder: RunFolder | None
    """Set for a run that resumes."""
    began: float
    callbacks: Sequence[Callback] = ()
    notes: list[str] | None = None
    """What there is to tell so far, or None to stay quiet."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Only the first process calls back, so callbacks need not be picklable; and a user's dataset may be lazy.
        dataset = replace(self.dataset, splits={"train": list(self.dataset.split("train"))})
        return _Job, (self.start, dataset, None, None, self.began)

    def __call__(self, backend: Backend, cluster: Cluster) -> Outcome:
        start, samples = self.start, self.dataset.split("train")
        if start.plan.recipe.batch < cluster.size:
            raise ConfigError(
                f"{cluster.size} processes cannot share a batch of {start.plan.recipe.batch}: raise --batch"
            )
        if MODEL_LABELS in start.state:
            samples = with_model_labels(self.dataset, start.model.spec.class_names, start.state[MODEL_LABELS])
        keeper = self._keeper(backend) if cluster.rank == 0 else None
        try:
            end = Loop(backend, cluster, start, keeper, self.began).run(samples)
        except KeyboardInterrupt:
            if keeper:
                note(f"stopped. Go on with: yolosdk train --resume --out {keeper.folder.path}")
            raise
        history, score = end.position.history, max(end.position.scores)
        if keeper is None:
            return Outcome(None, end.model, history, score)
        draw_curves(history, keeper.folder.path / "curves.png")
        if history[-1].epoch < 3 and start.plan.seconds:
            keeper.tell(
                f"{start.plan.seconds:g} s allowed {history[-1].epoch:g} epochs: a longer --time will score better"
            )
        return Outcome(keeper.folder.path, keeper.validator.finish(), history, score)

    def loss_work(self) -> tuple[int, int]:
        """Estimate how often the loss is called, and how many slots it compares with truths in each call."""
        plan, spec = self.start.plan, self.start.model.spec
        slots = sum(
            channels * rows * columns for channels, rows, columns in spec.detection.head_shapes(spec.input_size)
        )
        boxes = sum(len(sample.boxes) for sample in self.dataset.split("train")) // plan.train_images + 1
        pairs = plan.recipe.batch * boxes * slots // (5 + spec.detection.num_classes)
        return plan.updates or int((plan.seconds or 0) * UPDATES_PER_SECOND), pairs

    def _keeper(self, backend: Backend) -> Keeper:
        folder, plan, spec = self.folder or RunFolder.create(self.out), self.start.plan, self.start.model.spec
        folder.sweep()
        if self.folder is None:
            folder.write(self.start)
        folder.describe(plan, self.dataset)
        tell = note if self.notes is not None else _keep_quiet
        budget = f"{plan.updates} updates" if plan.updates else f"{plan.seconds:g} s"
        for line in self.notes or ():
            tell(line)
        tell(
            f"training on {plan.train_images} images at {spec.input_size[1]}x{spec.input_size[0]}, batch"
            f" {plan.recipe.batch}, for {budget}, with {backend.name} on {backend.device}, into {folder.path}"
        )
        return Keeper(folder, Validator(backend, self.dataset, folder), self.callbacks, tell)


def _request(options: dict[str, Any]) -> Request:
    for key in options.keys() - Request.model_fields.keys():
        raise ConfigError(f"train has no option {key!r}: {suggest(key, Request.model_fields)}")
    try:
        return Request(**options)
    except ValidationError as cause:
        raise ConfigError(explain(cause)) from None


def _folder_to_resume(model: StoredModel | None, out: StrPath | None) -> RunFolder | None:
    """Take `out`, else the folder of the model if that is a run's snapshot, else the latest run."""
    if out is None and model is not None and Path(model.source).name == LAST:
        out = Path(model.source).parent
    folder = RunFolder.latest() if out is None else RunFolder(Path(out))
    return folder if folder and folder.last.exists() else None


def _keep_quiet(_: str) -> None:
    pass
