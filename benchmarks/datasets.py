"""Opening, checking and converting a set of COCO's size, and fitting anchors to it.

120,000 images and 900,000 boxes must open in under 1 GB, in time that grows linearly from a tenth of that. The images
are small JPEG files, so the rows show the cost of the labels and of each file, and not that of decoding. The set takes
about 4 GB of temporary space. `--quick` uses a hundredth of the size.
"""

import multiprocessing
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import Row, Settings, Timing, run
from yolosdk.data import (
    Dataset,
    Sample,
    anchor_quality,
    box_sizes,
    check_dataset,
    fit_anchors,
    open_dataset,
    write_dataset,
)

IMAGES, BOXES_PER_IMAGE, CLASSES = 120_000, 7.5, 80
HEIGHT, WIDTH = 48, 64
LIMIT_MB = 1000
# COCO's own files are mostly polygons, of about this length.
POLYGON = b'"segmentation":[[' + b",".join([b"123.45"] * 56) + b"]],"


def rows(settings: Settings) -> Iterator[Row]:
    full = IMAGES // 100 if settings.quick else IMAGES
    with tempfile.TemporaryDirectory() as scratch:
        samples = _samples(Path(scratch) / "pictures", full)
        for format in ("coco", "yolo", "voc"):
            tenth_ms = 0.0
            for count in (full // 10, full):
                dataset, folder = _dataset(samples[:count]), Path(scratch) / format
                written, _ = _once(partial(write_dataset, dataset, folder, format))
                if format == "coco":
                    for path in folder.glob("annotations/*.json"):
                        path.write_bytes(path.read_bytes().replace(b'"iscrowd"', POLYGON + b'"iscrowd"'))
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                    timing, peak_mb, totals = fresh.submit(_open, folder).result()
                shutil.rmtree(folder)
                assert np.allclose(totals, _totals(dataset), rtol=1e-8, atol=0), (format, totals)
                assert peak_mb < LIMIT_MB, f"{format} needed {peak_mb:.0f} MB"
                work = f"open {format}, {count:,} images and {totals[1]:,.0f} boxes, peak {peak_mb:.0f} MB"
                yield Row(work, timing, "ten times a tenth", 10 * tenth_ms) if tenth_ms else Row(work, timing)
                tenth_ms = timing.ms
            yield Row(f"convert to {format}, {full:,} images", written)

        timing, report = _once(partial(check_dataset, dataset))
        assert report.clean and report.to_json()["boxes"] == full * BOXES_PER_IMAGE
        yield Row(f"check, {full:,} images", timing)

        sizes = box_sizes(samples, (416, 416), "letterbox")
        timing, (mean_iou, _) = _once(lambda: anchor_quality(sizes, fit_anchors(sizes, 9)))
        assert mean_iou > 0.65
        yield Row(f"fit 9 anchors, {len(sizes):,} boxes, mean IoU {mean_iou:.3f}", timing)


def _samples(folder: Path, count: int) -> list[Sample]:
    folder.mkdir()
    random, samples = np.random.default_rng(0), []
    for index in range(count):
        path, boxes = folder / f"{index:012}.jpg", 7 + index % 2
        Image.fromarray(random.integers(0, 256, (12, 16), np.uint8)).resize((WIDTH, HEIGHT)).convert("RGB").save(path)
        corners = random.uniform(0, (WIDTH / 2, HEIGHT / 2), (boxes, 2))
        xyxy = np.hstack([corners, corners + random.uniform(2, (WIDTH / 2, HEIGHT / 2), (boxes, 2))]).round(2)
        samples.append(Sample(str(index), path, (HEIGHT, WIDTH), xyxy, random.integers(0, CLASSES, boxes)))
    return samples


def _dataset(samples: list[Sample]) -> Dataset:
    names, held = tuple(f"class {index}" for index in range(CLASSES)), len(samples) // 24
    return Dataset(names, {"train": samples[held:], "val": samples[:held]})


def _totals(dataset: Dataset) -> list[float]:
    """The numbers of images and boxes, and the sums of all coordinates and classes."""
    samples = dataset.split("all")
    return np.sum([(1, len(one.boxes), one.boxes.sum(), one.classes.sum()) for one in samples], axis=0).tolist()


def _open(folder: Path) -> tuple[Timing, float, list[float]]:
    """Run in a process of its own, whose peak memory is that of opening alone."""
    import yolosdk.data.plugin

    yolosdk.data.plugin.yolosdk_datasets()
    timing, dataset = _once(partial(open_dataset, folder))
    # Unlike ru_maxrss, this peak is not inherited from the parent.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    assert peak and not dataset.repairs
    return timing, int(peak[1]) * 1024 / 1e6, _totals(dataset)


def _once[Result](work: Callable[[], Result]) -> tuple[Timing, Result]:
    start = time.perf_counter()
    result = work()
    ms = (time.perf_counter() - start) * 1000
    return Timing(ms, ms), result


if __name__ == "__main__":
    run(rows)
