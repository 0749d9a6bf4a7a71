"""The loop: updates, records, validation and snapshots."""

import itertools
import math
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from yolosdk.backend import Backend, Cluster, Weights
from yolosdk.backend.memory import keeping_freed_memory
from yolosdk.data import Sample
from yolosdk.data.loader import Batch, BatchRequest, Loader
from yolosdk.errors import TrainingError
from yolosdk.files import MIB
from yolosdk.formats import StoredModel
from yolosdk.training.callbacks import Callback
from yolosdk.training.folder import RunFolder, Snapshot
from yolosdk.training.learner import Learner
from yolosdk.training.plan import Record, Update
from yolosdk.training.schedule import Moment
from yolosdk.training.start import Tell
from yolosdk.training.validation import Validator

PLOT_SECONDS = 2
LABELS = "labels/"
"""The prefix of the snapshot's tensors that belong to the data, and not to the step."""


@dataclass(frozen=True)
class Keeper:
    """What only the first process has."""

    folder: RunFolder
    validator: Validator
    callbacks: Sequence[Callback]
    tell: Tell


class Loop:
    def __init__(
        self, backend: Backend, cluster: Cluster, start: Snapshot, keeper: Keeper | None, began: float
    ) -> None:
        """`began` is the moment, on `time.monotonic`, from which this process's time counts."""
        self._plan, self._position, self._spec = start.plan, start.position.model_copy(deep=True), start.model.spec
        self._recipe, self._cluster, self._keeper = start.plan.recipe, cluster, keeper
        self._labels = {name: tensor for name, tensor in start.state.items() if name.startswith(LABELS)}
        self._learner = Learner(backend, cluster, start.plan, start.model, start.state)
        self._zero = began - start.position.seconds
        self._saved_at = start.position.seconds

    def run(self, samples: Sequence[Sample]) -> Snapshot:
        """Train to the end of the budget. A signal raises KeyboardInterrupt, once the run is saved."""
        recipe, position = self._recipe, self._position
        with ExitStack() as stack:
            loader = stack.enter_context(
                Loader(
                    samples,
                    seed=self._plan.seed,
                    channels=self._spec.channels,
                    workers=recipe.workers,
                    cache_bytes=recipe.cache_mb * MIB,
                )
            )
            stack.enter_context(keeping_freed_memory())
            signalled = stack.enter_context(_catching_signals())
            self._check_memory(samples)
            for callback in self._callbacks():
                assert self._keeper is not None
                callback.on_start(self._plan, self._keeper.folder.path)
                stack.callback(callback.on_end)
            for batch in loader.batches(self._requests()):
                epochs_before = math.floor(self._epoch())
                update, interrupted = self._update(batch, signalled)
                if update.progress >= 1 or math.floor(update.epoch) > epochs_before:
                    self._record(update, epochs_before)
                if position.finished:
                    break
                if interrupted or position.seconds - self._saved_at >= recipe.snapshot_seconds:
                    self._save()
                if interrupted:
                    raise KeyboardInterrupt
        return self._save()

    def _check_memory(self, samples: Sequence[Sample]) -> None:
        recipe, position = self._recipe, self._position
        size = recipe.sizing.largest(self._spec.input_size, self._spec.detection.stride)
        passes = self._learner.passes_that_fit(size, max(len(sample.boxes) for sample in samples))
        if passes > recipe.subdivisions and self._keeper:
            each = math.ceil(self._learner.count / passes)
            self._keeper.tell(f"a batch does not fit in memory: accumulating {passes} x {each} images")
        position.passes = min(max(passes, position.passes), recipe.batch // self._cluster.size)
        position.seconds = self._agreed(self._clock())[0]
        if not position.updates:
            position.setup_seconds = position.seconds

    def _requests(self) -> Iterator[BatchRequest]:
        recipe, plan, learner = self._recipe, self._plan, self._learner
        calm = recipe.augmentation.replace(mosaic=0, mixup=0)
        for number in itertools.islice(itertools.count(1), self._position.updates, plan.updates):
            moment = Moment(number, self._position.progress(plan, number))
            size = recipe.sizing.at(moment, self._spec.input_size, self._spec.detection.stride, plan.seed)
            augmentation = (
                calm if recipe.calm_share and moment.progress > 1 - recipe.calm_share else recipe.augmentation
            )
            yield BatchRequest((number - 1) * recipe.batch + learner.first, learner.count, size, augmentation)

    def _update(self, batch: Batch, signalled: threading.Event) -> tuple[Update, bool]:
        position, images = self._position, self._recipe.batch
        own = self._learner.accumulate(batch, position.passes, position.updates * images)
        clock = self._clock() if self._keeper else 0
        *terms, seconds, signals = self._cluster.total(np.array([*own, clock, signalled.is_set()], np.float32)).tolist()
        number, position.seconds = position.updates + 1, seconds
        if not math.isfinite(sum(terms)):
            where = f"the images {', '.join(batch.ids)}" if not np.isfinite(own).all() else "another process"
            raise self._diverged(f"the loss is not finite at update {number}, on {where}")
        moment = Moment(number, position.progress(self._plan, number))
        rate = self._recipe.schedule.at(moment, self._plan.seed)
        self._learner.update(rate, number)
        position.updates = number
        position.sums = tuple(np.add(position.sums, [*terms, images]).tolist())
        if not position.scores:
            per_image = (seconds - position.setup_seconds) / (number * images)
            position.closing_seconds = PLOT_SECONDS + self._plan.val_images * per_image / 2
        update = Update(number, self._epoch(), moment.progress, rate, batch.request.size, sum(terms) / images)
        for callback in self._callbacks():
            callback.on_update(update)
        return update, signals > 0

    def _record(self, update: Update, epochs_before: int) -> None:
        position, every, ending = self._position, self._plan.validate_every, update.progress >= 1
        box, objectness, classes = (total / position.sums[3] for total in position.sums[:3])
        whole = math.floor(update.epoch)
        record = Record(
            epoch=whole if whole > epochs_before else round(update.epoch, 2),
            updates=update.number,
            seconds=round(position.seconds, 2),
            rate=update.rate,
            loss=box + objectness + classes,
            box=box,
            objectness=objectness,
            classes=classes,
        )
        if ending or whole // every > epochs_before // every:
            record = record.replace(map50=self._validate())
        position.history.append(record)
        position.sums = (0, 0, 0, 0)
        asked = self._agreed(sum(bool(callback.on_epoch(record)) for callback in self._callbacks()))[0]
        if asked and record.map50 is None:
            position.history[-1] = record.replace(map50=self._validate())
        scores, patience = position.scores, self._recipe.patience
        position.finished = bool(
            ending or asked or (patience and scores and len(scores) - 1 - np.argmax(scores) >= patience)
        )
        if self._keeper and record.map50 is not None:
            self._keeper.folder.write_results(position.history)

    def _validate(self) -> float:
        before, (model, _) = self._clock(), self._checked_state()
        score = self._keeper.validator.judge(model) if self._keeper else 0
        score, seconds = self._agreed(score, self._clock() - before)
        self._position.closing_seconds = PLOT_SECONDS + seconds
        return round(score, 6)

    def _save(self) -> Snapshot:
        model, state = self._checked_state()
        snapshot = Snapshot(model, {} if self._position.finished else state | self._labels, self._plan, self._position)
        if self._keeper:
            self._keeper.folder.write(snapshot)
        self._saved_at = self._position.seconds
        return snapshot

    def _checked_state(self) -> tuple[StoredModel, Weights]:
        model, state = self._learner.state(self._position.updates)
        if not all(np.isfinite(tensor).all() for tensor in (model.weights | state).values()):
            raise self._diverged(f"the weights are not finite after update {self._position.updates}")
        return model, state

    def _diverged(self, problem: str) -> TrainingError:
        kept = f"; {self._keeper.folder.last} is the last good state" if self._keeper else ""
        return TrainingError(f"{problem}: start again with a lower --lr{kept}")

    def _agreed(self, *values: float) -> list[float]:
        """Give every process the first one's values."""
        return self._cluster.total(np.array(values, np.float32) * (self._cluster.rank == 0)).tolist()

    def _callbacks(self) -> Sequence[Callback]:
        return self._keeper.callbacks if self._keeper else ()

    def _clock(self) -> float:
        return time.monotonic() - self._zero

    def _epoch(self) -> float:
        return self._position.updates * self._recipe.batch / self._plan.train_images


@contextmanager
def _catching_signals() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into a flag, so that the update under way ends first. A second Ctrl-C acts at once."""
    signalled = threading.Event()

    def handle(number: int, _: object) -> None:
        if signalled.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        signalled.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield signalled
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
