"""What all writers share: a file name for each image, and the means to write."""

import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from PIL import Image

from yolosdk.data.dataset import ALL, Dataset, Sample
from yolosdk.data.finding import stem_key
from yolosdk.data.images import IMAGE_SUFFIXES, read_header
from yolosdk.data.names import NOT_LABELS
from yolosdk.files import file_name
from yolosdk.progress import track


class Export:
    def __init__(self, dataset: Dataset, root: Path) -> None:
        self.dataset, self.root = dataset, root
        self.names = [" ".join(name.split()) for name in dataset.names]
        self.lost: Counter[str] = Counter()
        self.samples = list({id(sample): sample for split in dataset.splits.values() for sample in split}.values())
        self.splits = {file_name(name): samples for name, samples in dataset.splits.items()}
        if self.splits.keys() == {ALL}:
            self.splits = {"train": self.samples}
        self._stems: dict[int, str] = {}
        self._image_names: dict[int, str] = {}
        taken: Counter[str] = Counter()
        for sample in self.samples:
            stem = wanted = file_name((sample.image.stem if isinstance(sample.image, Path) else sample.id).strip())
            while taken[stem_key(stem)] or NOT_LABELS.fullmatch(f"{stem}.txt"):
                taken[stem_key(wanted)] += 1
                stem = f"_{taken[stem_key(wanted)]}_{wanted}"
            taken[stem_key(stem)] += 1
            self._stems[id(sample)] = stem

    def stem(self, sample: Sample) -> str:
        return self._stems[id(sample)]

    def image_name(self, sample: Sample) -> str:
        """Known once `with_images` has given the sample."""
        return self._image_names[id(sample)]

    def with_images(self, folder: str) -> Iterator[Sample]:
        """Give each sample, after putting its image into a folder. Files are copied, and never encoded again."""
        (self.root / folder).mkdir(parents=True, exist_ok=True)
        for sample in track(self.samples, "Writing"):
            file = sample.image if isinstance(sample.image, Path) else None
            absent = file is not None and not file.is_file()
            # Any other reader would turn an image whose EXIF orientation is switched off here.
            copied = file and file.suffix.lower() in IMAGE_SUFFIXES
            copied = absent or (copied and file and (sample.exif or read_header(file).orientation == 1))
            name = self._image_names[id(sample)] = self.stem(sample) + (file.suffix if file and copied else ".png")
            if absent:
                self.lost["images that were not found"] += 1
            elif file and copied:
                shutil.copyfile(file, self.root / folder / name)
            else:
                Image.fromarray(sample.read()).save(self.root / folder / name)
            yield sample

    def write(self, relative: str, lines: Iterable[str]) -> None:
        path = self.root / relative
        content = "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    def write_stem_lists(self, folder: str) -> None:
        for name, samples in self.splits.items():
            self.write(f"{folder}/{name}.txt", map(self.stem, samples))

    def lose_difficult(self, sample: Sample) -> None:
        self.lost["difficult flags"] += 0 if sample.difficult is None else int(sample.difficult.sum())

    def lose_regions(self, sample: Sample) -> None:
        self.lost["ignore regions"] += 0 if sample.ignore_boxes is None else len(sample.ignore_boxes)


def objects(sample: Sample) -> Iterator[tuple[list[float], int, bool]]:
    """Give each object's box, class and whether it is difficult."""
    difficult = [False] * len(sample.boxes) if sample.difficult is None else sample.difficult.tolist()
    return zip(sample.boxes.tolist(), sample.classes.tolist(), difficult, strict=True)


def regions(sample: Sample) -> Iterator[tuple[list[float], int]]:
    """Give each ignore region's box and class."""
    if sample.ignore_boxes is not None and sample.ignore_classes is not None:
        yield from zip(sample.ignore_boxes.tolist(), sample.ignore_classes.tolist(), strict=True)


def decimal(value: float, places: int = 6) -> str:
    """Write a number with no exponent and no trailing zeros: many tools read whole numbers with `int`."""
    return f"{value:z.{places}f}".rstrip("0").removesuffix(".")
