"""A run's folder. Every file in it is replaced whole, so a run that is killed at any moment resumes."""

import csv
import itertools
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import tomli_w
from pydantic import ValidationError

from yolosdk.backend import Weights
from yolosdk.data import Dataset
from yolosdk.errors import OutputError, TrainingError
from yolosdk.files import StrPath, replacing
from yolosdk.formats import StoredModel, read_checkpoint, write_checkpoint
from yolosdk.spec.base import explain
from yolosdk.training.plan import Plan, Position, Record

RUNS = Path("runs")
BEST, LAST = "best.safetensors", "last.safetensors"
FILES = (BEST, LAST, "results.csv", "config.toml", "split.json", "curves.png", "detections.jpg")


@dataclass(frozen=True)
class Snapshot:
    model: StoredModel
    """With the averaged weights, where the recipe keeps them."""
    state: Weights
    plan: Plan
    position: Position


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def create(cls, out: StrPath | None, stem: str = "train") -> Self:
        """Make `out`, or else the first free one of runs/train, runs/train-2 and so on."""
        numbered = (RUNS / (f"{stem}-{number}" if number > 1 else stem) for number in itertools.count(1))
        path = Path(out) if out is not None else next(path for path in numbered if not path.exists())
        if taken := [name for name in FILES if (path / name).exists()]:
            raise OutputError(f"{path} already holds {taken[0]}: go on with --resume, or choose another --out")
        try:
            path.mkdir(parents=True, exist_ok=out is not None)
            tempfile.TemporaryFile(dir=path).close()
        except OSError as cause:
            raise OutputError(f"{path}: cannot be written ({cause.strerror}): choose another --out") from None
        return cls(path)

    @classmethod
    def latest(cls) -> Self | None:
        """Find the run under runs/ that was saved last."""
        found = max(RUNS.glob(f"*/{LAST}"), key=lambda path: path.stat().st_mtime, default=None)
        return None if found is None else cls(found.parent)

    @property
    def best(self) -> Path:
        return self.path / BEST

    @property
    def last(self) -> Path:
        return self.path / LAST

    def read(self) -> Snapshot:
        checkpoint = read_checkpoint(self.last)
        run = checkpoint.run or {}
        try:
            plan, position = Plan.model_validate(run.get("plan")), Position.model_validate(run.get("position"))
        except ValidationError as cause:
            raise TrainingError(
                f"{self.last}: holds no run to resume ({explain(cause)}): train from it instead"
            ) from None
        return Snapshot(checkpoint.stored, checkpoint.state or {}, plan, position)

    def write(self, snapshot: Snapshot) -> None:
        run = {"plan": snapshot.plan.model_dump(mode="json"), "position": snapshot.position.model_dump(mode="json")}
        write_checkpoint(self.last, snapshot.model, state=snapshot.state, run=run)
        self.write_results(snapshot.position.history)

    def best_score(self) -> float:
        """`best` may be newer than `last`, so it carries its own score."""
        return float((read_checkpoint(self.best).run or {}).get("map50", -1)) if self.best.exists() else -1

    def write_best(self, model: StoredModel, score: float) -> None:
        write_checkpoint(self.best, model, run={"map50": score})

    def write_results(self, history: list[Record]) -> None:
        with replacing(self.path / "results.csv") as path, path.open("w", newline="", encoding="utf-8") as file:
            table = csv.writer(file)
            table.writerow(Record.model_fields)
            table.writerows(["" if value is None else f"{value:.9g}" for _, value in record] for record in history)

    def describe(self, plan: Plan, dataset: Dataset) -> None:
        """Write the resolved config, which `--config` takes, and the split if it was made for this run."""
        table = plan.options | {"set": plan.recipe.model_dump(mode="json")}
        with replacing(self.path / "config.toml") as path:
            path.write_text(tomli_w.dumps({"train": _for_toml(table)}), encoding="utf-8")
        if dataset.split_seed is not None:
            ids = {name: [sample.id for sample in dataset.split(name)] for name in ("train", "val")}
            with replacing(self.path / "split.json") as path:
                path.write_text(json.dumps(ids, indent=1), encoding="utf-8")

    def sweep(self) -> None:
        """Remove what a killed process left half written."""
        for name in FILES:
            for leftover in self.path.glob(f".{Path(name).stem}.*.partial{Path(name).suffix}"):
                leftover.unlink()


def _for_toml(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _for_toml(item) for key, item in value.items()}
    return "none" if value is None else value
