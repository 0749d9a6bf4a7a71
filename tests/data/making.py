"""Small datasets on disk."""

import io
import json
import warnings
import zlib

import numpy as np
from PIL import Image

from yolosdk.data import open_dataset

ROW = "0 0.5 0.5 0.2 0.2\n"
ROW_BOX = [40, 20, 60, 30]
"""What `ROW` is in a picture of the usual size, 100 wide and 50 high."""


def picture(seed=0, size=(100, 50), format="JPEG", orientation=None):
    pixels = np.random.default_rng(seed).integers(0, 256, (5, 10, 3), np.uint8)
    exif = Image.Exif()
    if orientation:
        exif[0x0112] = orientation
    file = io.BytesIO()
    Image.fromarray(pixels).resize(size).save(file, format, **({"exif": exif} if orientation else {}))
    return file.getvalue()


def write(root, files):
    """Write text, bytes or JSON. None stands for a picture, another one for each name."""
    for name, content in files.items():
        if content is None:
            content = picture(zlib.crc32(name.encode()), format="PNG" if name.lower().endswith("png") else "JPEG")
        elif not isinstance(content, bytes):
            content = (content if isinstance(content, str) else json.dumps(content)).encode()
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def voc_object(name="cat", box=(11, 11, 31, 41), extra=""):
    corners = "".join(f"<{tag}>{v}</{tag}>" for tag, v in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
    return f"<object><name>{name}</name>{extra}<bndbox>{corners}</bndbox></object>"


def voc_xml(*objects, size=(100, 50), extra=""):
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>" if size else ""
    return f"<annotation>{extra}{stated}{''.join(objects)}</annotation>"


def coco_json(images, annotations, categories):
    """From {id: file name}, (image id, category id, bbox, other fields) and {id: name}."""
    return {
        "images": [{"id": id, "file_name": name, "width": 100, "height": 50} for id, name in images.items()],
        "annotations": [
            {"id": 1, "image_id": image, "category_id": category, "bbox": box, **dict(*more)}
            for image, category, box, *more in annotations
        ],
        "categories": [{"id": id, "name": name} for id, name in categories.items()],
    }


def kitti_row(name="Car", box=(10, 10, 30, 40), truncation=0, occlusion=0):
    return f"{name} {truncation} {occlusion} -1.5 {' '.join(map(str, box))} 1.5 1.6 3.7 1 1.5 8.4 0.01\n"


def opened(source, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return open_dataset(source, **options)


def only(dataset):
    [sample] = dataset.split("all")
    return sample


def labels_of(dataset):
    """{image's stem: [(class name, x1, y1, x2, y2)]}"""
    return {
        sample.image.stem: [
            (dataset.names[index], *box)
            for index, box in zip(sample.classes, sample.boxes.round(5).tolist(), strict=True)
        ]
        for sample in dataset.split("all")
    }
