import json
import os
import re
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import IN_MXNET_ENVIRONMENT
from yolosdk.cli import main

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

collect_ignore = ["torch_backend", "tf_backend", "onnx_backend"] if IN_MXNET_ENVIRONMENT else ["mxnet_backend"]


def pytest_collection_modifyitems(config, items):
    """Each test runs in one environment: MXNet's if it is marked so, and else the main one."""
    others = {item for item in items if bool(item.get_closest_marker("mxnet")) != IN_MXNET_ENVIRONMENT}
    config.hook.pytest_deselected(items=list(others))
    items[:] = [item for item in items if item not in others]


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run a command in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def capped():
    """For fuzzing: on Linux, the test fails if it takes another GiB, or hangs."""
    status = Path("/proc/self/status")
    if not status.exists():
        yield
        return
    import resource

    limits, used = resource.getrlimit(resource.RLIMIT_DATA), re.search(r"VmData:\s*(\d+)", status.read_text())
    resource.setrlimit(resource.RLIMIT_DATA, (int(used[1]) * 1024 + 2**30, limits[1]))
    handler = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("an input made a parser hang"))
    signal.alarm(120)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, handler)
    resource.setrlimit(resource.RLIMIT_DATA, limits)


@pytest.fixture(autouse=True)
def _apart_from_the_users_environment(monkeypatch, tmp_path_factory):
    """No test reads the user's cache, or can reach the published weights."""
    monkeypatch.setenv("YOLOSDK_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("YOLOSDK_MIRROR", "http://127.0.0.1:1")
    monkeypatch.delenv("YOLOSDK_BACKEND", raising=False)
