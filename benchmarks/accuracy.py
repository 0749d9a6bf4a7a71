"""Accuracy for the time spent: fine-tuning a COCO model, by our recipes and by pytorchyolo.

    python -m benchmarks.accuracy --time 60 --seeds 0 1 2
    python -m benchmarks.accuracy --time 300 --recipe pytorchyolo

The clock starts once the framework is imported, and stops when the run's folder is complete.
"""

import argparse
import itertools
import math
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import yolosdk
from benchmarks.harness import SHARED
from benchmarks.loss_work import import_pytorchyolo, yolo_rows
from yolosdk.data import Dataset, open_dataset
from yolosdk.data.augment import Augmentation
from yolosdk.data.loader import BatchRequest, Loader
from yolosdk.training import named_recipe
from yolosdk.training.start import starting_model


def train_peer(
    model: yolosdk.Model, dataset: Dataset, seconds: float, seed: int, folder: Path
) -> tuple[yolosdk.Model, float]:
    """Train pytorchyolo's network with its loss, under AdamW with flips. It gets our new heads and our loader."""
    import torch

    models, compute_loss = import_pytorchyolo("models"), import_pytorchyolo("utils.loss").compute_loss
    samples, cfg, weights = dataset.split("train"), folder / "peer.cfg", folder / "peer.weights"
    start = starting_model(model.stored, dataset.names, samples, named_recipe("cfg", model.stored), None, seed, print)
    yolosdk.Model(replace(start, files=())).export(weights)
    network = models.Darknet(str(cfg))
    network.load_darknet_weights(str(weights))
    optimizer, size, began = torch.optim.AdamW(network.train().parameters()), start.spec.input_size, time.monotonic()
    with Loader(samples, seed=seed) as loader:
        for batch in loader.batches(
            BatchRequest(place, 4, size, Augmentation(flip=0.5)) for place in itertools.count(0, 4)
        ):
            if (progress := (time.monotonic() - began) / seconds) >= 1:
                break
            optimizer.param_groups[0]["lr"] = 5e-4 * min(1, progress * 20) * (1 + math.cos(math.pi * progress)) / 2
            outputs = network(torch.from_numpy(batch.images).permute(0, 3, 1, 2).contiguous() / 255)
            compute_loss(outputs, torch.from_numpy(yolo_rows(batch.boxes, batch.classes, size)), network)[0].backward()
            optimizer.step()
            optimizer.zero_grad()
    network.save_darknet_weights(str(folder / "trained.weights"))
    return yolosdk.load(cfg, folder / "trained.weights", backend="torch"), batch.request.start / len(samples)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", default="yolov3-tiny/yolov3-tiny")
    parser.add_argument("--data", default="bccd")
    parser.add_argument("--recipe", default="tuned", choices=["tuned", "cfg", "pytorchyolo"])
    parser.add_argument("--time", type=float)
    parser.add_argument("--epochs", type=float)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--backend", default="torch")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    backend, scores = yolosdk.get_backend(options.backend, device=options.device), []
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as folder:
            began = time.monotonic()
            model = yolosdk.load(SHARED / f"data/models/{options.model}.cfg", backend=backend)
            dataset = open_dataset(SHARED / "data/datasets" / options.data).for_training()
            if options.recipe == "pytorchyolo":
                model, epochs = train_peer(model, dataset, options.time, seed, Path(folder))
            else:
                budget = {"time": options.time, "epochs": options.epochs}
                epochs = (
                    model.train(dataset, recipe=options.recipe, seed=seed, out=folder, quiet=True, **budget)
                    .history[-1]
                    .epoch
                )
            seconds, split = time.monotonic() - began, "test" if "test" in dataset.splits else "val"
            found = model.evaluate(dataset, split=split, protocol="voc")
        scores.append(found.map50)
        each = ", ".join(f"{name} {score:.3f}" for name, score in found.per_class.items())
        print(
            f"seed {seed}: AP50 {found.map50:.4f} on {split} ({each}) after {epochs:.1f} epochs, {seconds:.1f} s",
            flush=True,
        )
    mean = statistics.fmean(scores)
    print(f"{options.model} on {options.data}, {options.recipe}, {options.backend}: mean AP50 {mean:.4f}")


if __name__ == "__main__":
    main()
