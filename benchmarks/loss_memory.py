"""The peak memory of the loss and its gradient, beyond the heads, as a multiple of the heads' bytes. Linux only."""

import argparse
import ctypes
import re
from dataclasses import replace
from pathlib import Path

import yolosdk
from benchmarks.loss_work import Work, ours


def status_bytes(key: str) -> int:
    return 1024 * int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--backend", default="torch")
    parser.add_argument("--preset", default="yolov3")
    parser.add_argument("--compile", action="store_true")
    options = parser.parse_args()

    work = Work(options.preset, batch=64, size=(608, 608), boxes=300)
    backend = yolosdk.get_backend(options.backend, device="cpu", compile=options.compile)
    # Two small sizes first, so that what importing and compiling take is not counted.
    for small in (replace(work, batch=2, size=(64, 96), boxes=9), replace(work, batch=3, size=(128, 160), boxes=21)):
        ours(backend, small)()
    step = ours(backend, work)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status_bytes("VmRSS")
    backend.to_numpy(step()[-1][:1])
    ratio = (status_bytes("VmHWM") - before) / sum(head.nbytes for head in work.heads)
    print(f"{options.backend} {'compiled' if options.compile else 'eager'}, {work}: {ratio:.2f}x the heads")


if __name__ == "__main__":
    main()
