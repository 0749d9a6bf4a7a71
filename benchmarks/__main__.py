"""Run the timed benchmarks, each in a process of its own, and write their table and chart.

python -m benchmarks --mxnet .nox/mxnet/bin/python --out docs
python -m benchmarks --device cuda
"""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import Row, Timing

MAIN = ("loss", "loss_sweep", "step", "inference", "augmentation", "scoring", "datasets", "features")
BESIDE_GLUONCV = ("gluoncv_targets", "step", "augmentation", "scoring", "features")


def rows_of(python: str, module: str, *options: str) -> list[Row]:
    print(f"running {module}", file=sys.stderr, flush=True)
    command = [python, "-m", f"benchmarks.{module}", "--json", *options]
    # With an empty cache, a first call shows what compiling costs.
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache}
        rows = parse(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, env=environment).stdout)
    print(*rows, sep="\n", file=sys.stderr, flush=True)
    return rows


def parse(output: str) -> list[Row]:
    found = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    return [Row(**(values | {"ours": Timing(**values["ours"])})) for values in found]


def table(rows: list[Row]) -> str:
    def number(value: float | None, unit: str = "") -> str:
        return "" if value is None else f"{value:,.0f}{unit}" if value >= 100 else f"{value:.3g}{unit}"

    lines = ["| Work | Ours, ms | First call | Peer | Peer, ms | Ratio | Target | Floor, ms |", "|---" * 8 + "|"]
    for row in rows:
        cells = [row.work, number(row.ours.ms), number(row.ours.first_ms), row.peer, number(row.peer_ms)]
        cells += [number(row.ratio, "x"), number(row.target, "x"), number(row.floor_ms)]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def chart(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    rows = [row for row in rows if row.ratio and row.target and row.target > 1][::-1]
    figure = Figure(figsize=(11, 1 + 0.24 * len(rows)), layout="constrained")
    axes, places = figure.subplots(), range(len(rows))
    axes.barh(places, [row.ratio for row in rows], color=["C0" if row.ratio >= row.target else "C1" for row in rows])
    axes.plot([row.target for row in rows], places, "k|", markersize=11, label="target")
    axes.set_yticks(places, [row.work for row in rows], fontsize=7)
    axes.set(xscale="log", xlim=(1, None), ylim=(-1, len(rows)), xlabel="times faster than the peer")
    axes.legend()
    figure.savefig(path, dpi=90)


def hardware() -> str:
    listing = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else []
    return f"{len(names)} cores of an {names[0]}" if names else platform.processor()


def write(rows: list[Row], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    chart(rows, folder / "timings.png")
    heading = (
        f"# Timings\n\nWritten by `python -m benchmarks`, on {hardware()}. [Benchmarks](benchmarks.md) has the method."
    )
    (folder / "timings.md").write_text(f"{heading}\n\n![Ratios to the peers](timings.png)\n\n{table(rows)}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cpu", help="on a GPU: conformance, the loss and a short training run")
    parser.add_argument("--mxnet", help="the Python of an environment with MXNet and GluonCV")
    parser.add_argument("--out", type=Path, help="a folder for timings.md and timings.png")
    parser.add_argument("--quick", action="store_true", help="check the results on small inputs, and time once")
    options = parser.parse_args()

    python, quick = sys.executable, ["--quick"] * options.quick
    if options.device == "cpu":
        rows = [row for module in MAIN for row in rows_of(python, module, *quick)]
        rows += [row for module in BESIDE_GLUONCV if options.mxnet for row in rows_of(options.mxnet, module, *quick)]
    else:
        device = ["--device", options.device]
        subprocess.run([python, "-m", "yolosdk", "conformance", "--backend", "torch", *device], check=True)
        subprocess.run([python, "-m", "benchmarks.regions", *device], check=True)
        rows = rows_of(python, "gpu", *device, *quick)
    print(table(rows))
    if options.out:
        write(rows, options.out)


if __name__ == "__main__":
    main()
