"""What a case is, and the ways in which one ends."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from yolosdk.backend import Capability

if TYPE_CHECKING:
    from yolosdk_conformance.trial import Trial


@dataclass(frozen=True)
class Case:
    name: str
    """`group/case`."""
    rule: str
    """What a backend that fails has broken, unless the failed comparison names a narrower rule."""
    check: Callable[["Trial"], None]
    needs: Capability = "ops"
    dtype: str = "float32"
    compilable: bool = False
    """Whether the case has a twin, `compiled/group/case`."""

    @property
    def is_compiled(self) -> bool:
        return self.name.startswith("compiled/")


class Mismatch(AssertionError):
    """A backend's result is not the expected one."""

    def __init__(self, where: str, got: str, rule: str | None = None) -> None:
        super().__init__(where, got, rule)
        self.where, self.got, self.rule = where, got, rule


class Skip(Exception):
    """The case cannot run here. That is never a pass."""
