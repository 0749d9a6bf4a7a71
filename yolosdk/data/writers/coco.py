"""Writing COCO JSON."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from yolosdk.data.dataset import ANY_CLASS, Sample
from yolosdk.data.writers.export import Export, objects, regions


def write_coco(export: Export) -> None:
    samples = list(export.with_images("images"))
    category_ids = export.dataset.category_ids or range(1, len(export.names) + 1)
    categories = [{"id": number, "name": name} for number, name in zip(category_ids, export.names, strict=True)]
    image_ids = dict(zip(map(id, samples), _image_ids(samples), strict=True))
    (export.root / "annotations").mkdir()
    for name, members in export.splits.items():
        images, annotations = [], list[msgspec.Raw]()
        for sample in members:
            image_id, (height, width) = image_ids[id(sample)], sample.size
            images.append({"id": image_id, "file_name": export.image_name(sample), "width": width, "height": height})
            for annotation in _annotations(sample, category_ids):
                # Encoded at once, since a million dicts would take several times the memory.
                whole = {"id": len(annotations) + 1, "image_id": image_id, **annotation}
                annotations.append(msgspec.Raw(msgspec.json.encode(whole)))
        content = {"info": {}, "licenses": [], "images": images, "categories": categories, "annotations": annotations}
        (export.root / "annotations" / f"instances_{name}.json").write_bytes(msgspec.json.encode(content))


def _image_ids(samples: Sequence[Sample]) -> Sequence[int]:
    """Keep ids that are distinct numbers, so that results files still fit."""
    numbers = [int(sample.id) for sample in samples if sample.id.isdecimal() and len(sample.id) < 19]
    return numbers if len(set(numbers)) == len(samples) else range(1, len(samples) + 1)


def _annotations(sample: Sample, category_ids: Sequence[int]) -> Iterator[dict[str, Any]]:
    for place, (box, class_id, difficult) in enumerate(objects(sample)):
        annotation = _annotation(box, category_ids[class_id], crowd=0)
        if sample.areas is not None:
            annotation["area"] = float(sample.areas[place])
        yield annotation | {"attributes": {"difficult": True}} if difficult else annotation
    for box, class_id in regions(sample):
        if class_id != ANY_CLASS:
            yield _annotation(box, category_ids[class_id], crowd=1)
            continue
        # COCO's kit needs a crowd for each class. The mark lets our reader make one region of them again.
        for place, category_id in enumerate(category_ids):
            yield _annotation(box, category_id, crowd=1) | {"attributes": {"any_class": "copy" if place else "first"}}


def _annotation(box: list[float], category_id: int, crowd: int) -> dict[str, Any]:
    x1, y1, x2, y2 = box
    x, y, width, height = (round(value, 9) for value in (x1, y1, x2 - x1, y2 - y1))
    return {"category_id": category_id, "bbox": [x, y, width, height], "area": width * height, "iscrowd": crowd}
