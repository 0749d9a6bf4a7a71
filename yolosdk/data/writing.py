"""`write_dataset`: a dataset in another format, with its images."""

import shutil
import uuid
import warnings
from collections import Counter
from pathlib import Path

from yolosdk.data.dataset import Dataset
from yolosdk.data.writers import coco, kitti, voc, yolo
from yolosdk.data.writers.export import Export
from yolosdk.errors import ConfigError, OutputError, YoloSdkWarning, suggest
from yolosdk.files import StrPath

WRITERS = {
    "voc": voc.write_voc,
    "coco": coco.write_coco,
    "yolo": yolo.write_yolo,
    "darknet": yolo.write_darknet,
    "kitti": kitti.write_kitti,
}


def write_dataset(dataset: Dataset, folder: StrPath, format: str) -> Counter[str]:
    """Write a dataset into a new or empty folder, which is filled only once everything is written.

    Returns:
        What the format could not hold, by kind. It is warned about too.
    """
    check_destination(folder, format)
    target = Path(folder).absolute()
    existed = target.is_dir()
    # An existing folder may be a mount or the working directory, so it is filled and not replaced.
    scratch = (target if existed else target.parent) / f".{uuid.uuid4().hex[:8]}.partial"
    try:
        scratch.mkdir(parents=True)
        export = Export(dataset, scratch)
        WRITERS[format](export)
        if existed:
            for part in scratch.iterdir():
                part.rename(target / part.name)
        else:
            scratch.rename(target)
    except OSError as cause:
        raise OutputError(f"{folder}: cannot be written ({cause.strerror}): choose another place") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    if lost := +export.lost:
        listed = "; ".join(f"{kind}: {count:,}" for kind, count in lost.items())
        warnings.warn(f"{folder}, as {format}, lacks {listed}", YoloSdkWarning, stacklevel=2)
    return lost


def check_destination(folder: StrPath, format: str) -> None:
    if format not in WRITERS:
        raise ConfigError(f"a dataset cannot be written as {format!r}: {suggest(format, WRITERS)}")
    target = Path(folder)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise OutputError(f"{folder}: already exists, and nothing is overwritten: choose a new or empty folder")
