import os
import random
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

import yolosdk
from tests.support import backends
from tests.training.small import Watcher, assert_same_weights, last_weights, small_cfg, small_model
from yolosdk.data import Dataset
from yolosdk.errors import TrainingError
from yolosdk.formats import StoredModel, initial_weights, read_checkpoint


def interrupted_at(update, number=signal.SIGINT):
    return Watcher(update - 1, lambda: os.kill(os.getpid(), number))


@pytest.mark.parametrize("backend", backends("torch", "tf", "mxnet"))
def test_t1_five_steps_and_five_more_are_ten_steps(dataset, backend):
    whole, first, second = Watcher(), interrupted_at(5), Watcher()
    small_model(backend).train(dataset, epochs=2.5, out="whole", callbacks=[whole])
    with pytest.raises(KeyboardInterrupt):
        small_model(backend).train(dataset, epochs=2.5, out="parts", callbacks=[first])
    small_model(backend).train(dataset, out="parts", resume=True, callbacks=[second])
    assert (len(first.updates), len(second.updates)) == (5, 5)
    assert first.updates + second.updates == whole.updates
    assert_same_weights(last_weights("parts"), last_weights("whole"))


def test_t1_the_cfg_recipe_resumes_after_sigterm_from_the_command_alone(cli, data_folder):
    keys = {"net": "batch=4\nsubdivisions=2\nmax_batches=24\nburn_in=3\npolicy=poly\nmosaic=1", "head": "random=1"}
    small_model(**keys).train(data_folder, recipe="cfg", out="whole")
    with pytest.raises(KeyboardInterrupt):
        small_model(**keys).train(data_folder, recipe="cfg", callbacks=[interrupted_at(13, signal.SIGTERM)])
    assert "resuming after update 13" in cli("train", "--resume").err
    assert_same_weights(last_weights("runs/train"), last_weights("whole"))


def test_t2_fine_tuning_starts_at_step_zero_and_a_finished_run_says_so(dataset, capsys):
    spec = small_model(net="batch=4\nmax_batches=3").spec
    watcher, model = (
        Watcher(),
        yolosdk.Model(StoredModel(spec, initial_weights(spec.graph), seen=10**9), backend="torch"),
    )
    model.train(dataset, recipe="cfg", callbacks=[watcher])
    assert ([update.number for update in watcher.updates], model.stored.seen) == ([1, 2, 3], 12)
    model.train(dataset, resume=True, callbacks=[watcher])
    assert "this run is finished" in capsys.readouterr().err
    assert len(watcher.updates) == 3


def test_a_run_does_not_resume_as_another_one(dataset):
    with pytest.raises(KeyboardInterrupt):
        small_model().train(dataset, epochs=2, callbacks=[interrupted_at(2)])
    with pytest.raises(TrainingError, match="another value of --epochs"):
        small_model().train(dataset, epochs=3, resume=True)
    with pytest.raises(TrainingError, match="another value of the recipe"):
        small_model().train(dataset, overrides={"decay": 0.3}, resume=True)
    moved = [replace(sample, boxes=sample.boxes + 1) for sample in dataset.split("train")]
    with pytest.raises(TrainingError, match="not those that this run began with"):
        small_model().train(Dataset(dataset.names, {"train": moved, "val": dataset.split("val")}), resume=True)


# Forks a run for each line that it reads, so that the framework is imported once.
FORKING = """
import os, sys, torch, torch._dynamo, yolosdk.training
from yolosdk.cli import main
torch.set_num_threads(1)
for out in sys.stdin:
    if not (child := os.fork()):
        os.dup2(2, 1)
        main([*sys.argv[1:], "--out", out.strip(), "--resume"])
    print(child, flush=True)
    print(os.waitpid(child, 0)[1], flush=True)
"""


def test_t3_a_run_killed_at_20_random_moments_ends_with_the_weights_of_an_unbroken_one(data_folder):
    arguments = ["train", small_cfg(), data_folder, "--backend", "torch", "--epochs", 60, "--set", "snapshot_seconds=0"]
    command, chance = [sys.executable, "-c", FORKING, *map(str, arguments)], random.Random(0)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as parent:

        def start(out):
            print(out, file=parent.stdin, flush=True)
            return int(parent.stdout.readline())

        def wait_for(condition):
            deadline = time.monotonic() + 120
            while not condition():
                assert time.monotonic() < deadline
                time.sleep(0.0002)

        last, during_saves = Path("broken/last.safetensors"), 0
        for kill in range(20):
            before, child = last.stat().st_mtime_ns if last.exists() else 0, start("broken")
            if kill % 5:
                wait_for(lambda before=before: last.exists() and last.stat().st_mtime_ns != before)
            if kill % 5 in (1, 2):
                wait_for(lambda: any(last.parent.glob(".*partial*")))
            else:
                time.sleep(chance.uniform(0, 0.02))
            os.kill(child, signal.SIGKILL)
            assert int(parent.stdout.readline()) == signal.SIGKILL
            during_saves += any(last.parent.glob(".*partial*"))
            assert not last.exists() or not read_checkpoint(last).run["position"]["finished"]
        for out in ("broken", "whole"):
            start(out)
            assert int(parent.stdout.readline()) == 0
        parent.stdin.close()
    assert during_saves
    assert sorted(path.name for path in Path("broken").iterdir()) == sorted(
        path.name for path in Path("whole").iterdir()
    )
    for name in ("last", "best"):
        assert_same_weights(*(yolosdk.load(f"{out}/{name}.safetensors").weights for out in ("broken", "whole")))
