"""A small generated dataset: coloured shapes on cluttered backgrounds."""

import numpy as np
from PIL import Image, ImageDraw

from yolosdk.data import Dataset, Sample
from yolosdk.spec import Size

NAMES = ("circle", "square", "triangle")


def shapes_dataset(counts: dict[str, int], size: Size = (128, 128), seed: int = 0) -> Dataset:
    """Draw so many images for each split. Neither colour nor size tells a shape's class."""
    random = np.random.default_rng(seed)
    splits = {
        split: [_sample(f"{split}-{number:04}", size, random) for number in range(count)]
        for split, count in counts.items()
    }
    return Dataset(NAMES, splits, source="the generated shapes")


def _sample(name: str, size: Size, random: np.random.Generator) -> Sample:
    extent = np.array(size[::-1])
    image = Image.fromarray(random.integers(0, 110, (4, 4, 3), np.uint8)).resize(size[::-1], Image.Resampling.BICUBIC)
    canvas, boxes, classes = ImageDraw.Draw(image), np.zeros((0, 4)), list[int]()
    for _ in range(4):
        canvas.line((random.random((2, 2)) * extent).ravel().tolist(), fill=_colour(random, 40, 200))
    for _ in range(random.integers(2, 7)):
        sides = (min(size) * random.uniform(0.14, 0.42) * random.uniform(0.9, 1.1, 2)).astype(int)
        low = random.integers(0, extent - sides)
        high = low + sides
        if ((low < boxes[:, 2:]) & (high > boxes[:, :2])).all(1).any():
            continue
        (left, top), (right, bottom), kind = low.tolist(), (high - 1).tolist(), int(random.integers(len(NAMES)))
        if NAMES[kind] == "triangle":
            canvas.polygon([(left, bottom), ((left + right) / 2, top), (right, bottom)], fill=_colour(random, 100, 256))
        else:
            draw = canvas.ellipse if NAMES[kind] == "circle" else canvas.rectangle
            draw((left, top, right, bottom), fill=_colour(random, 100, 256))
        boxes, classes = np.vstack([boxes, [*low, *high]]), [*classes, kind]
    return Sample(name, np.asarray(image), size, boxes, np.array(classes))


def _colour(random: np.random.Generator, low: int, high: int) -> tuple[int, ...]:
    return tuple(random.integers(low, high, 3).tolist())
