"""The conformance suite: does a backend compute what the spec says?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from yolosdk_conformance.results import Report, Result
    from yolosdk_conformance.suite import Suite, select_cases

__all__ = ["Report", "Result", "Suite", "select_cases"]


def __getattr__(name: str) -> Any:
    # Every pytest run imports this package for its plugin, so the suite itself is imported on first use.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.suite"), name)
