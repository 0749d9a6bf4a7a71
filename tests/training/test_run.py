import csv
import json
import threading
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import yolosdk
from tests.support import in_a_fresh_process, resident_mib
from tests.training.small import Watcher, assert_same_weights, last_weights, small_cfg, small_dataset, small_model
from yolosdk.data import Dataset
from yolosdk.errors import ConfigError, DataError, OutputError, TrainingError
from yolosdk.formats import StoredModel, initial_weights, read_checkpoint
from yolosdk.training import Callback, named_recipe


def test_a_run_fills_its_folder_and_becomes_the_model(dataset):
    model = small_model()
    outcome = model.train(dataset, epochs=3, tensorboard=True)
    assert outcome.folder == Path("runs/train")
    assert {path.name for path in outcome.folder.iterdir()} == {
        "best.safetensors", "last.safetensors", "results.csv", "config.toml", "curves.png", "detections.jpg",
        "tensorboard",
    }  # fmt: skip
    rows = list(csv.DictReader((outcome.folder / "results.csv").read_text().splitlines()))
    assert [(row["epoch"], row["updates"]) for row in rows] == [("1", "4"), ("2", "8"), ("3", "12")]
    assert float(rows[-1]["map50"]) == pytest.approx(
        model.evaluate(dataset, split="val", protocol="voc").map50, abs=1e-6
    )
    assert model.names == dataset.names
    assert_same_weights(model.weights, yolosdk.load(outcome.folder / "best.safetensors").weights)
    assert b"objectness" in next((outcome.folder / "tensorboard").iterdir()).read_bytes()


def test_an_earlier_run_is_never_overwritten(dataset):
    first = small_model().train(dataset, epochs=0.25).folder
    before = (first / "best.safetensors").read_bytes()
    assert small_model().train(dataset, epochs=0.25).folder == Path("runs/train-2")
    with pytest.raises(OutputError, match="--resume"):
        small_model().train(dataset, epochs=1, out=first)
    assert (first / "best.safetensors").read_bytes() == before


def test_the_resolved_config_repeats_the_run(cli, data_folder):
    options = ["--epochs", 1, "--lr", 0.003, "--imgsz", "40x32", "--set", "augmentation.scale=[0.5, 1]", "--seed", 3]
    first = cli("train", small_cfg(), data_folder, *options, "--json")
    assert (first.code, first.json["updates"]) == (0, 4)
    resolved = tomllib.loads(Path("runs/train/config.toml").read_text())["train"]
    assert (resolved["set"]["schedule"]["rate"], resolved["set"]["augmentation"]["scale"]) == (0.003, [0.5, 1])
    assert cli("train", "--config", "runs/train/config.toml").code == 0
    assert_same_weights(last_weights("runs/train-2"), last_weights("runs/train"))


def test_a_budget_in_seconds_ends_with_its_schedule(dataset):
    watcher = Watcher()
    small_model().train(dataset, time=1.5, callbacks=[watcher])
    assert watcher.updates[-1].progress == 1
    schedule = named_recipe("tuned", small_model().stored).schedule
    assert watcher.updates[-1].rate == pytest.approx(schedule.rate * schedule.final_share)


def test_a_made_split_is_stored_with_the_run(dataset):
    folder = small_model().train(Dataset(dataset.names, {"train": dataset.split("all")}), epochs=0.25).folder
    split = json.loads((folder / "split.json").read_text())
    assert (len(split["train"]), len(split["val"])) == (16, 4)
    assert not set(split["train"]) & set(split["val"])


def test_by_default_a_model_is_not_scored_on_the_images_that_it_trained_on(dataset):
    unsplit, other = (Dataset(dataset.names, {"train": dataset.split("all")[skip:]}) for skip in (0, 1))
    model = small_model()
    outcome = model.train(unsplit, epochs=2)
    scores = yolosdk.load(outcome.folder / "best.safetensors", backend="torch").evaluate(unsplit)
    assert (scores.split, scores.images, scores.map50) == ("val", 4, pytest.approx(outcome.map50, abs=1e-6))
    assert model.evaluate(other).images == 19


def test_patience_and_callbacks_stop_a_run(dataset):
    frozen = {"schedule.rate": 0, "fixed_statistics": True, "validate_every": 1, "patience": 2}
    assert len(small_model().train(dataset, epochs=9, overrides=frozen).history) == 3

    class Stop(Callback):
        def on_epoch(self, record):
            return record.epoch == 2

    history = small_model().train(dataset, epochs=9, callbacks=[Stop()]).history
    assert [(record.epoch, record.map50 is None) for record in history] == [(1, True), (2, False)]


def test_frozen_layers_stay_as_they_were(dataset):
    spec = small_model().spec
    before = initial_weights(spec.graph, 5)
    model = yolosdk.Model(StoredModel(spec, before), backend="torch")
    model.train(dataset, epochs=1, freeze=1)
    moved = {name for name, tensor in model.weights.items() if not np.array_equal(tensor, before[name])}
    assert moved == {name for name in before if not name.startswith("0.")}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"epochs": 1, "time": 5}, ConfigError, "--epochs or --time"),
        ({"epochs": 0}, ConfigError, "epochs"),
        ({"batch": 0}, ConfigError, "batch"),
        ({"lr": float("nan")}, ConfigError, "lr"),
        ({"freeze": 5}, TrainingError, "--freeze 4 at most"),
        ({"recipe": "tunde"}, ConfigError, "did you mean 'tuned'"),
        ({"imgsz": 36}, yolosdk.YoloSdkError, "32 or 40"),
        ({"overrides": {"augmentation.mosiac": 0}}, ConfigError, "did you mean 'mosaic'"),
        ({"overrides": {"augmentation.mosaic": 2}}, ConfigError, "augmentation.mosaic"),
        ({"keep_classes": True}, yolosdk.YoloSdkError, "no weights"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(dataset, options, error, message):
    with pytest.raises(error, match=message):
        small_model().train(dataset, **options)
    assert not Path("runs").exists()


def test_a_validation_split_without_boxes_is_refused_at_once(dataset):
    empty = [replace(sample, boxes=np.zeros((0, 4)), classes=np.zeros(0, int)) for sample in dataset.split("val")]
    with pytest.raises(DataError, match="'val' has no boxes"):
        small_model().train(Dataset(dataset.names, {"train": dataset.split("train"), "val": empty}))


def test_t3_the_folder_is_made_or_refused_before_the_first_step(dataset):
    Path("file").write_text("")
    watcher = Watcher()
    with pytest.raises(OutputError, match="file/run: cannot be written"):
        small_model().train(dataset, epochs=1, out="file/run", callbacks=[watcher])
    assert not watcher.updates
    assert small_model().train(dataset, epochs=0.25, out="a/b/c").folder.is_dir()


def test_n5_a_loss_that_is_not_finite_names_the_update_and_keeps_the_last_good_state(dataset, monkeypatch):
    from yolosdk_torch.step import TorchStep

    def poison():
        monkeypatch.setattr(TorchStep, "accumulate", lambda *_, **__: np.full(3, np.nan))

    with pytest.raises(TrainingError, match=r"update 3, on the images train-\d+, .*last.safetensors"):
        small_model().train(dataset, epochs=2, callbacks=[Watcher(2, poison)], overrides={"snapshot_seconds": 0})
    kept = read_checkpoint("runs/train/last.safetensors")
    assert kept.run["position"]["updates"] == 2
    assert all(np.isfinite(tensor).all() for tensor in kept.stored.weights.values())


def test_n5_a_run_that_really_diverges_is_a_named_error(dataset):
    with pytest.raises(TrainingError, match="not finite"):
        small_model().train(dataset, epochs=20, lr=1e30, recipe="cfg", overrides={"snapshot_seconds": 0})
    assert all(np.isfinite(tensor).all() for tensor in last_weights("runs/train").values())


def test_t8_memory_is_tried_at_the_largest_size_before_the_first_step(dataset, monkeypatch, capsys):
    from yolosdk_torch.step import TorchStep

    accumulate, counts = TorchStep.accumulate, []

    def limited(self, images, *arguments, **options):
        if len(images) * images.shape[1] * images.shape[2] > 4 * 64 * 64:
            raise MemoryError
        counts.append(len(images))
        return accumulate(self, images, *arguments, **options)

    monkeypatch.setattr(TorchStep, "accumulate", limited)
    sizing = {"kind": "fixed_range", "range_px": (32, 64)}
    small_model().train(dataset, epochs=2, batch=16, overrides={"sizing": sizing})
    assert "accumulating 4 x 4" in capsys.readouterr().err
    assert counts == [4] * (1 + 2 * 4)


@pytest.mark.parametrize("recipe", ["tuned", "cfg"])
def test_t7_a_cfg_that_forbids_flips_or_hue_shifts_is_obeyed(recipe):
    augmentation = named_recipe(recipe, small_model(net="flip=0\nhue=0").stored).augmentation
    assert (augmentation.flip, augmentation.flip_vertical, augmentation.hue) == (0, 0, 0)
    augmentation = named_recipe(recipe, small_model(net="hue=.1").stored).augmentation
    assert augmentation.flip > 0 and augmentation.hue > 0


def resources_by_epoch():
    samples = []

    class Meter(Callback):
        def on_epoch(self, record):
            samples.append((resident_mib(), len(list(Path("/proc/self/fd").iterdir())), threading.active_count()))

    changes = {"sizing": {"kind": "fixed_range", "range_px": (32, 64), "every": 1}, "workers": 3, "validate_every": 5}
    small_model().train(small_dataset(), epochs=80, callbacks=[Meter()], overrides=changes, quiet=True)
    return samples


def test_t6_resources_level_off_under_multi_scale_input():
    samples = in_a_fresh_process(resources_by_epoch)
    (memory, files, threads), later = np.max(samples[20:40], axis=0), np.max(samples[60:], axis=0)
    assert later[0] < memory + 8
    assert later[1] <= files and later[2] <= threads
