"""Conformance cases as pytest parameters. Every pytest run loads this, so it imports the suite only when asked.

@pytest.mark.yolosdk_conformance("jax")
def test_conformance(conformance_case):
    conformance_case()
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import pytest

import yolosdk_conformance


def pytest_configure(config: pytest.Config) -> None:
    usage = "yolosdk_conformance(backend, device=None, cases=(), compile=None)"
    config.addinivalue_line("markers", f"{usage}: give the test each conformance case as `conformance_case`")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if marker := metafunc.definition.get_closest_marker("yolosdk_conformance"):
        metafunc.parametrize("conformance_case", _parameters(*marker.args, **marker.kwargs))


def _parameters(
    backend: Any, device: str | None = None, cases: str | Sequence[str] = (), compile: bool | None = None
) -> list[Any]:
    # The backend is loaded by the first case that runs, and not while tests are collected.
    suite = cache(partial(yolosdk_conformance.Suite, backend, device))
    chosen = yolosdk_conformance.select_cases([cases] if isinstance(cases, str) else cases, compile=compile)
    return [pytest.param(partial(_run, suite, case), id=case.name) for case in chosen]


def _run(suite: Callable[[], "yolosdk_conformance.Suite"], case: Any) -> None:
    result = suite().run_case(case)
    if result.status == "skipped":
        pytest.skip(result.message)
    if result.status == "failed":
        pytest.fail(result.message, pytrace=False)
