"""How every benchmark times and reports.

A benchmark module has `rows(settings) -> Iterator[Row]`, checks its results before it times them, and ends with
`if __name__ == "__main__": run(rows)`.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path

from yolosdk.backend import backend_info

SHARED = Path(os.environ.get("YOLOSDK_SHARED", Path(__file__).resolve().parents[2] / "shared"))


@dataclass(frozen=True)
class Settings:
    device: str = "cpu"
    quick: bool = False
    """Check the results on small inputs, and time once."""


@dataclass(frozen=True)
class Timing:
    ms: float
    """The median of the steady state."""
    first_ms: float


@dataclass(frozen=True)
class Row:
    work: str
    ours: Timing
    peer: str = ""
    peer_ms: float | None = None
    target: float | None = None
    """The least ratio of the peer's time to ours."""
    floor_ms: float | None = None

    @property
    def ratio(self) -> float | None:
        return self.peer_ms / self.ours.ms if self.peer_ms else None

    def __str__(self) -> str:
        text = f"{self.work}: {self.ours.ms:.2f} ms (first call {self.ours.first_ms:.0f})"
        text += f"; {self.peer} {self.peer_ms:.2f} ms, {self.ratio:.2f}x" if self.peer_ms else ""
        text += f" (target {self.target:g}x)" if self.target else ""
        return text + (f"; floor {self.floor_ms:.2f} ms" if self.floor_ms else "")


def installed_backends(*names: str) -> list[str]:
    return [name for name in names if all(map(find_spec, backend_info(name).requires))]


def measure(work: Callable[[], object], settings: Settings, *, seconds: float = 1.0) -> Timing:
    """Call `work` once, then for about `seconds` and three times at least. It must wait for its own device."""

    def once() -> float:
        start = time.perf_counter()
        work()
        return (time.perf_counter() - start) * 1000

    first, times = once(), []
    while not settings.quick and (len(times) < 3 or sum(times) < seconds * 1000):
        times.append(once())
    return Timing(statistics.median(times or [first]), first)


def side_by_side(
    ours: Callable[[], object], peer: Callable[[], object], settings: Settings, *, seconds: float = 0.4
) -> tuple[Timing, float]:
    """Time both in alternating rounds, so that a machine that drifts slows both. Give our timing and the peer's ms."""
    rounds = [
        (measure(ours, settings, seconds=seconds), measure(peer, settings, seconds=seconds))
        for _ in range(1 if settings.quick else 5)
    ]
    own, other = (statistics.median(timing.ms for timing in side) for side in zip(*rounds, strict=True))
    return Timing(own, rounds[0][0].first_ms), other


def run(rows: Callable[[Settings], Iterable[Row]]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--quick", action="store_true", help="check the results on small inputs, and time once")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    for row in rows(Settings(options.device, options.quick)):
        print(json.dumps(asdict(row)) if options.json else row, flush=True)
