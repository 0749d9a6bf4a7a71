"""The cases, by group."""

from dataclasses import replace
from functools import cache

from yolosdk_conformance.case import Case
from yolosdk_conformance.checks import decode, golden, layers, loss, pitfalls, primitives, reorg, step, targets, tensors

GROUPS = (primitives, reorg, targets, loss, golden, decode, tensors, pitfalls, layers, step)


@cache
def all_cases() -> tuple[Case, ...]:
    eager = [case for group in GROUPS for case in group.cases()]
    return (*eager, *(replace(case, name=f"compiled/{case.name}") for case in eager if case.compilable))
