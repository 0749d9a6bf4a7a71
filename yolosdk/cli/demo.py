"""`yolosdk demo`."""

from pathlib import Path
from typing import Annotated

import typer

from yolosdk.cli.options import BackendOption, ConfigOption, DeviceOption, JsonOption
from yolosdk.cli.output import print_json

IMAGES = {"train": 600, "val": 60, "test": 100}
SIDE = 128


def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to work. By default, a new folder in runs/.")
    ] = None,
    epochs: Annotated[float, typer.Option(help="How long to train.")] = 20,
    seed: Annotated[int, typer.Option(min=0, help="For the images and the training.")] = 0,
    backend: BackendOption = None,
    device: DeviceOption = None,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Make a small dataset, train a detector on it from nothing, score it and draw what it finds.

    Example: yolosdk demo
    """
    from yolosdk import get_backend, load
    from yolosdk.data import write_dataset
    from yolosdk.progress import note
    from yolosdk.spec import ModelSpec
    from yolosdk.training.folder import RunFolder
    from yolosdk.training.shapes import shapes_dataset

    chosen = get_backend(backend, device=device, needs="train")
    folder = RunFolder.create(out, "demo").path
    dataset = shapes_dataset(IMAGES, (SIDE, SIDE), seed)
    write_dataset(dataset, folder / "shapes", "voc")
    note(f"drew {sum(IMAGES.values())} images of circles, squares and triangles in {folder / 'shapes'}")

    model = load(
        ModelSpec.preset("yolov3-tiny", num_classes=len(dataset.names), width=0.25), imgsz=SIDE, backend=chosen
    )
    model.train(folder / "shapes", epochs=epochs, batch=16, seed=seed, out=folder, overrides={"anchors": "fit"})
    scores = model.evaluate(folder / "shapes", split="test", protocol="voc")
    note(f"the pictures are in {folder / 'detections.jpg'}. Next, try:")
    note(f"  yolosdk predict {folder / 'best.safetensors'} {folder / 'shapes/JPEGImages'} --out {folder / 'found'}")
    if json:
        print_json(scores.to_json())
    else:
        each = ", ".join(f"{name} {score:.3f}" for name, score in scores.per_class.items())
        print(f"mAP50 on {scores.images} unseen images: {scores.map50:.3f} ({each})")
