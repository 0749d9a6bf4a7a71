"""Writing YOLO's text labels, with a `data.yaml` or with Darknet's `.data`."""

import yaml

from yolosdk.data.readers.yolo import OTHER_SPLIT
from yolosdk.data.writers.export import Export, decimal, objects
from yolosdk.errors import DataError


def write_yolo(export: Export) -> None:
    _write_labels(export, images="images", labels="labels")
    table = {**_write_lists(export, "./images", val="val"), "nc": len(export.names), "names": export.names}
    export.write("data.yaml", [yaml.safe_dump(table, allow_unicode=True, sort_keys=False).rstrip()])


def write_darknet(export: Export) -> None:
    """Labels lie beside their images, where both forks look. Darknet is then run in this folder."""
    _write_labels(export, images="obj", labels="obj")
    lists = _write_lists(export, "obj", val="valid")
    table = {"classes": len(export.names), **lists, "names": "obj.names", "backup": "."}
    export.write("obj.data", (f"{key} = {value}" for key, value in table.items()))
    export.write("obj.names", export.names)


def _write_labels(export: Export, images: str, labels: str) -> None:
    for sample in export.with_images(images):
        height, width = sample.size
        if not (height and width):
            raise DataError(f"{sample.image}: YOLO labels need the image's size: open the dataset with its images")
        lines = []
        for (x1, y1, x2, y2), class_id, _ in objects(sample):
            fractions = (x1 + x2) / 2 / width, (y1 + y2) / 2 / height, (x2 - x1) / width, (y2 - y1) / height
            lines.append(f"{class_id} {' '.join(decimal(value, 10) for value in fractions)}")
        export.write(f"{labels}/{export.stem(sample)}.txt", lines)
        export.lose_difficult(sample)
        export.lose_regions(sample)


def _write_lists(export: Export, images: str, val: str) -> dict[str, str]:
    """Lists, unlike folders, let splits share images. Gives each list's file by its key."""
    keys = {"train": "train", "val": val, "test": "test"}
    for name, samples in export.splits.items():
        export.write(f"{name}.txt", (f"{images}/{export.image_name(sample)}" for sample in samples))
    return {keys.get(name, OTHER_SPLIT + name): f"{name}.txt" for name in export.splits}
