"""COCO yolov3-tiny learns `raccoon` as an 81st class: what does it remember of voc100?"""

import argparse
import tempfile
from dataclasses import replace

import yolosdk
from benchmarks.harness import SHARED
from yolosdk.data import open_dataset


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--epochs", type=float, default=5)
    options = parser.parse_args()

    old, new = (open_dataset(SHARED / "data/datasets" / name) for name in ("voc100", "raccoon"))
    for way in ("before", "with keep_classes", "without"):
        model = yolosdk.load(SHARED / "data/models/yolov3-tiny/yolov3-tiny.cfg", backend="torch", device=options.device)
        learnt = ""
        if way != "before":
            # Without the option the heads would have one class, so that run trains on all 81 names, with no new labels.
            data = new if way == "with keep_classes" else _as_class_81(new, model.names)
            with tempfile.TemporaryDirectory() as folder:
                outcome = model.train(data, epochs=options.epochs, keep_classes=data is new, out=folder, quiet=True)
            learnt = f", raccoon {outcome.map50:.4f}"
        print(f"{way}: voc100 AP50 {model.evaluate(old, split='all', protocol='voc').map50:.4f}{learnt}", flush=True)


def _as_class_81(dataset, names):
    splits = {
        name: [replace(sample, classes=sample.classes + len(names), unclipped=None) for sample in samples]
        for name, samples in dataset.splits.items()
    }
    return replace(dataset, names=(*names, *dataset.names), splits=splits)


if __name__ == "__main__":
    main()
