"""YOLOv2, with its reorg layer and region loss, learns generated shapes from random weights at varying sizes."""

import argparse
import tempfile

import yolosdk
from yolosdk.spec import ModelSpec
from yolosdk.training.shapes import shapes_dataset


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--backend", default="torch")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--epochs", type=float, default=20)
    options = parser.parse_args()

    dataset = shapes_dataset({"train": 600, "val": 60, "test": 200}, (192, 192))
    spec = ModelSpec.preset("yolov2", num_classes=3, width=0.125)
    model = yolosdk.load(spec, imgsz=192, backend=options.backend, device=options.device)
    # No rules of the recipe's own: the heads keep pjreddie's region loss, early prior included.
    changes = {"rules": None, "anchors": "fit", "sizing": {"kind": "fixed_range", "range_px": (160, 224)}}
    with tempfile.TemporaryDirectory() as folder:
        model.train(dataset, epochs=options.epochs, batch=16, lr=1e-2, overrides=changes, out=folder)
    print(f"{options.backend}: AP50 {model.evaluate(dataset, split='test', protocol='voc').map50:.4f} on unseen images")


if __name__ == "__main__":
    main()
