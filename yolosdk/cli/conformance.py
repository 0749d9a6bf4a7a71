"""`yolosdk conformance`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from yolosdk.cli.options import BackendOption, ConfigOption, DeviceOption, JsonOption
from yolosdk.cli.output import print_json, print_table

if TYPE_CHECKING:
    from yolosdk_conformance import Report


def conformance(
    backend: BackendOption = None,
    device: DeviceOption = None,
    case: Annotated[
        list[str] | None,
        typer.Option("--case", help="A case, a group or a pattern such as 'loss/exact-*'. Repeatable."),
    ] = None,
    compile: Annotated[
        bool | None,
        typer.Option("--compile/--no-compile", help="Also run all loss cases compiled, or none. By default, a few."),
    ] = None,
    junit: Annotated[Path | None, typer.Option("--junit", help="Also write the results here, as JUnit XML.")] = None,
    list_cases: Annotated[bool, typer.Option("--list", help="List the cases and their rules, and run none.")] = False,
    json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Check that a backend computes what the spec says. Exits 1 if it does not.

    Example: yolosdk conformance --backend torch --case loss
    """
    from yolosdk.backend import get_backend
    from yolosdk.files import replacing
    from yolosdk.progress import track
    from yolosdk_conformance import Suite, select_cases

    cases = select_cases(case or (), compile=compile)
    if list_cases:
        if json:
            print_json([{"case": each.name, "needs": each.needs, "rule": each.rule} for each in cases])
        else:
            print_table(["case", "needs", "rule"], [(each.name, each.needs, each.rule) for each in cases], left=3)
        return
    suite = Suite(backend or get_backend(device=device).name, device)
    report = suite.run(track(cases, f"Checking {suite.info.name}"))
    if json:
        print_json(report.to_json())
    else:
        _print_report(report)
    if junit:
        with replacing(junit) as path:
            path.write_bytes(report.to_junit())
    if not report.conforms:
        raise typer.Exit(1)


def _print_report(report: "Report") -> None:
    passed, failed, skipped = report.having("passed"), report.having("failed"), report.having("skipped")
    for result in failed:
        print(result.message, end="\n\n")
    rows = [(group, *counts) for group, counts in report.counts_by_group().items()]
    print_table(["group", "passed", "failed", "skipped"], rows)
    print()
    for reason, count in Counter(result.message for result in skipped).items():
        print(f"{count} skipped: {reason}")
    print(f"{report.backend} on {report.device}: {len(passed)} passed, {len(failed)} failed, {len(skipped)} skipped")
    if not passed and not failed:
        print("Nothing was checked, and a skip is not a pass.")
