"""Resident memory over a long video and a large folder. It reads /proc, so it runs on Linux.

python -m benchmarks.streaming [--quick]
"""

import argparse
import mmap
import tempfile
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image

import yolosdk
from yolosdk.files import MIB
from yolosdk.formats import initial_weights
from yolosdk.inference.video import writing_video
from yolosdk.spec import ModelSpec

LIMIT_MIB = 8


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / MIB


def write_source(kind: str, count: int, folder: Path, side: int) -> Path:
    ramp = np.indices((side, side, 3)).sum(axis=0).astype(np.uint8)
    if kind == "folder":
        for number in range(count):
            Image.fromarray(np.roll(ramp, number, axis=1)).save(folder / f"{number:05}.jpg")
        return folder
    with writing_video(folder / "clip.mp4", Fraction(25), side, side) as writer:
        for number in range(count):
            writer.write(np.roll(ramp, number, axis=1), number / 25)
    return folder / "clip.mp4"


def growth_mib(model: yolosdk.Model, kind: str, count: int, folder: Path, side: int = 96) -> tuple[float, float]:
    """Give the peak's growth after the first tenth of the run, and the resident memory at that point."""
    source, resident = write_source(kind, count, folder, side), np.ones(count)
    for number, _ in zip(range(count), model.predict(source, stream=True), strict=True):
        resident[number] = resident_mib()
    settled = resident[count // 10]
    return resident[count // 10 :].max() - settled, settled


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--quick", action="store_true", help="200 frames in place of 5,000")
    parser.add_argument("--backend")
    options = parser.parse_args()
    count = 200 if options.quick else 5000
    spec = ModelSpec.preset("yolov3-tiny", num_classes=2, width=0.125).resized(64)
    model = yolosdk.load(spec, initial_weights(spec.graph), backend=options.backend)
    for kind in ("video", "folder"):
        with tempfile.TemporaryDirectory() as folder:
            growth, settled = growth_mib(model, kind, count, Path(folder))
        print(f"{kind} of {count:,} on {model.backend().name}: {settled:.1f} MiB after a tenth, then {growth:+.1f} MiB")
        if growth > LIMIT_MIB:
            raise SystemExit(f"memory grew by more than {LIMIT_MIB} MiB")


if __name__ == "__main__":
    main()
