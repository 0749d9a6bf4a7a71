"""What tests share besides fixtures."""

import os
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("YOLOSDK_SHARED", ROOT.parent / "shared"))
IN_MXNET_ENVIRONMENT = find_spec("mxnet") is not None


def need(found, reason):
    """Skip where something from outside the repository is absent. On CI, fail."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return found


def shared(relative):
    path = SHARED / relative
    need(path.exists(), f"needs {relative} in the folder of shared test data (../shared, or YOLOSDK_SHARED)")
    return path


def debian_darknet(relative):
    """Give a file of Debian's `darknet` package, such as `cfg/yolov3.cfg` or `data/dog.jpg`."""
    path = Path("/usr/share/darknet") / relative
    need(path.exists(), "needs Debian's darknet package")
    return path


def in_a_fresh_process(function):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function).result()


def resident_mib():
    """Ask this in a fresh process: in a used one it grows by itself, as Linux fills the heap's gaps with huge pages."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def backends(*names):
    """Give test parameters, of which MXNet's runs in its own environment."""
    return [pytest.param(name, marks=[pytest.mark.mxnet] if name == "mxnet" else []) for name in names]
