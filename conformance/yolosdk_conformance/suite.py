"""Choosing cases, and running them on a backend."""

import shlex
import time
import traceback
import warnings
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from yolosdk.backend import Backend, BackendConfig, BackendInfo, backend_info, get_backend
from yolosdk.errors import ConfigError, YoloSdkWarning, suggest
from yolosdk_conformance.case import Case, Mismatch, Skip
from yolosdk_conformance.checks import all_cases
from yolosdk_conformance.results import Report, Result, Status
from yolosdk_conformance.trial import Trial

COMPILED_BY_DEFAULT = ("compiled/golden/pjreddie-v2-early", "compiled/loss/yolov4", "compiled/targets/shared-slot")
"""Each compilation takes seconds, so a default run has only these: a region head, a yolo head and the targets."""


def select_cases(patterns: Sequence[str] = (), *, compile: bool | None = None) -> list[Case]:
    """List the cases that match any of the patterns, or all of them.

    Args:
        patterns: Names, groups such as `loss`, or shell patterns such as `*/darknet-*`. One that matches an eager
            case matches its compiled twin too.
        compile: Whether to list all compiled twins, or none. By default a few, and those asked for by `compiled/...`.
    """

    def matches(case: Case, pattern: str) -> bool:
        names = {case.name, case.name.removeprefix("compiled/")}
        is_wanted = (
            compile if compile is not None else case.name in COMPILED_BY_DEFAULT or pattern.startswith("compiled")
        )
        found = any(fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern.rstrip('/')}/*") for name in names)
        return found and (is_wanted or not case.is_compiled)

    cases = all_cases()
    for pattern in patterns:
        if not any(matches(case, pattern) for case in cases):
            if compile is False and pattern.startswith("compiled"):
                raise ConfigError(f"no case matches {pattern!r} while compiling is off: leave out --no-compile")
            known = [case.name if "/" in pattern else case.name.split("/")[0] for case in cases]
            raise ConfigError(f"no case matches {pattern!r}: {suggest(pattern, dict.fromkeys(known))}")
    return [case for case in cases if any(matches(case, pattern) for pattern in patterns or ["*"])]


class Suite:
    """Runs cases on one backend: a registered one by its name, or any `BackendInfo`."""

    def __init__(self, backend: str | BackendInfo, device: str | None = None) -> None:
        self.info = backend_info(backend) if isinstance(backend, str) else backend
        self._is_registered, self._device = isinstance(backend, str), device
        self._loaded: dict[tuple[str | None, bool], Backend] = {}
        self.device = self._load(device).device

    def run(self, cases: Iterable[Case] | None = None) -> Report:
        results = tuple(self.run_case(case) for case in (select_cases() if cases is None else cases))
        return Report(self.info.name, self.device, results)

    def run_case(self, case: Case) -> Result:
        started, rule, message = time.perf_counter(), case.rule, ""
        status: Status = "passed"
        try:
            self._check(case)
        except Skip as skip:
            status, message = "skipped", str(skip)
        except Mismatch as mismatch:
            status, rule = "failed", mismatch.rule or rule
            message = self._failure(case, rule, mismatch.where, mismatch.got)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            raised = "\n          ".join(f"{type(error).__name__}: {error}".splitlines()[:6])
            got = f"{raised}\n          expected: a result, since the backend declares {case.needs!r}"
            status, message = "failed", self._failure(case, rule, f"{frame.filename}, line {frame.lineno}", got)
        return Result(case.name, status, rule, message, round(time.perf_counter() - started, 3))

    def _check(self, case: Case) -> None:
        if case.needs not in self.info.capabilities:
            raise Skip(f"the backend does not declare {case.needs!r}")
        trial = Trial(self._load(self._device, case.is_compiled), self._load)
        if case.is_compiled and not trial.backend.can_compile(trial.tensor([0])):
            raise Skip("the backend has no compiler here")
        with warnings.catch_warnings():
            # Many cases hold boxes that need repair.
            warnings.simplefilter("ignore", YoloSdkWarning)
            case.check(trial)

    def _load(self, device: str | None, compile: bool = False) -> Backend:
        if (device, compile) not in self._loaded:
            self._loaded[device, compile] = (
                get_backend(self.info.name, device=device, compile=compile)
                if self._is_registered
                else self.info.load(BackendConfig(device, compile))
            )
        return self._loaded[device, compile]

    def _failure(self, case: Case, rule: str, where: str, got: str) -> str:
        device = ["--device", self._device] if self._device else []
        command = ["yolosdk", "conformance", "--backend", self.info.name, *device, "--case", case.name]
        return (
            f"FAILED {case.name} [backend={self.info.name} device={self.device} dtype={case.dtype}]\n"
            f"  rule:   {rule}\n"
            f"  where:  {where}\n"
            f"  got:    {got}\n"
            f"  repeat: {shlex.join(command)}"
        )
