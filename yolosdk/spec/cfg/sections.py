"""The grammar of a cfg: sections of keys, each of which knows its line."""

import math
import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import ValidationError

from yolosdk.errors import CfgError, YoloSdkWarning, suggest
from yolosdk.spec.base import explain
from yolosdk.spec.graph import MAX_LAYERS

NOTE = "#yolosdk:"
"""Starts a comment that holds a setting for which Darknet has no key. It is read as the key `#yolosdk:<name>`."""
MAX_WARNINGS = 20
ALIASES = {"network": "net", "conv": "convolutional", "max": "maxpool", "avg": "avgpool", "conn": "connected",
           "soft": "softmax"}  # fmt: skip

_INTEGER = re.compile(r"([+-]?[0-9]{1,15})(\.[0-9]*)?")
_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")


class Entry(NamedTuple):
    value: str
    line: int


@dataclass
class Section:
    """Gives typed values, and remembers which keys were asked for."""

    source: str
    name: str
    line: int
    entries: dict[str, Entry] = field(default_factory=dict)
    asked: set[str] = field(default_factory=set)
    remarks: list[str] = field(default_factory=list)
    """Warnings, which are given only once the whole cfg is accepted."""

    def place(self, key: str | None = None) -> str:
        entry = self.entries.get(key or "")
        if entry is None:
            return f"{self.source}, line {self.line}: [{self.name}]"
        return f"{self.source}, line {entry.line}: {_short(key or '')}={_short(entry.value)}"

    def error(self, key: str | None, problem: str) -> CfgError:
        return CfgError(f"{self.place(key)}: {problem}")

    def remark(self, key: str | None, problem: str) -> None:
        self.remarks.append(f"{self.place(key)}: {problem}")

    def has(self, key: str) -> bool:
        self.asked.add(key)
        return key in self.entries

    def require(self, key: str) -> None:
        if not self.has(key):
            raise self.error(None, f"the key {key} is missing: add a line {key}=...")

    def integers(self, key: str) -> list[int]:
        """As in Darknet, a fraction is cut off."""
        matches = [_INTEGER.fullmatch(part) for part in self._parts(key)]
        if not all(matches):
            raise self.error(key, "write whole numbers, in digits")
        return [int(match[1]) for match in matches if match]

    def numbers(self, key: str) -> list[float]:
        parts = self._parts(key)
        if not all(_NUMBER.fullmatch(part) and math.isfinite(float(part)) for part in parts):
            raise self.error(key, "write numbers in digits, with a point for fractions")
        return [float(part) for part in parts]

    def integer(self, key: str, default: int, least: int | None = None) -> int:
        return self._single(key, self.integers(key), default, least)

    def number(self, key: str, default: float, least: float | None = None) -> float:
        return self._single(key, self.numbers(key), default, least)

    def flag(self, key: str, default: bool = False) -> bool:
        return bool(self.integer(key, default))

    def choice(self, key: str, default: str, known: Collection[str]) -> Any:
        value = self.entries[key].value if self.has(key) else default
        if value not in known:
            raise self.error(key, f"this {key.removeprefix(NOTE)} is not supported: {suggest(_short(value), known)}")
        return value

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turn a spec's complaint about a value into one about this section."""
        try:
            yield
        except ValidationError as cause:
            fields = cause.errors()[0]["loc"]
            raise self.error(str(fields[0]) if fields else None, explain(cause)) from None

    def _parts(self, key: str) -> list[str]:
        return self.entries[key].value.removesuffix(",").split(",") if self.has(key) else []

    def _single(self, key: str, values: list[Any], default: float, least: float | None) -> Any:
        if len(values) > 1:
            raise self.error(key, "write one number, with a point for fractions")
        if values and least is not None and values[0] < least:
            raise self.error(key, f"use {least} or more")
        return values[0] if values else default


def split_sections(text: str, source: str) -> list[Section]:
    """Split a cfg into `[net]` and the sections after it. As in Darknet, spaces count for nothing."""
    sections: list[Section] = []
    for number, written in enumerate(text.split("\n"), start=1):
        line = "".join(written.split())
        if not (sections and line.startswith(NOTE)):
            line = re.split("[#;]", line, maxsplit=1)[0]
        if not line:
            continue
        key, equals, value = line.partition("=")
        name = _short(ALIASES.get(line[1:-1], line[1:-1])) if line[0] == "[" and line[-1] == "]" else None
        if not sections and name != "net":
            raise CfgError(
                f"{source}, line {number}: not a Darknet cfg, which starts with [net], but here is {_short(line)!r}: "
                "check that it is the right file, and if you saved it from a web page, download the raw file"
            )
        if name is not None:
            sections.append(Section(source, name, number))
            if len(sections) > MAX_LAYERS + 1:
                raise CfgError(f"{source}, line {number}: over the limit of {MAX_LAYERS} layers: use fewer")
        elif not (key and equals):
            raise CfgError(f"{source}, line {number}: {_short(line)!r}: write key=value, [section] or # comment")
        elif sections[-1].entries.setdefault(key, Entry(value, number)).value != value:
            sections[-1].remark(key, f"line {number} sets it again, to {_short(value)}; as in Darknet, the first wins")
    if not sections:
        raise CfgError(f"{source}: not a Darknet cfg, since it has no [net] section: check that it is the right file")
    return sections


def section_text(name: str, keys: Mapping[str, object]) -> str:
    """Write one section. Keys whose value is None are left out."""
    return "".join([f"[{name}]\n", *(f"{key}={_text(value)}\n" for key, value in keys.items() if value is not None)])


def give_remarks(sections: list[Section]) -> None:
    remarks = [remark for section in sections for remark in section.remarks]
    if len(remarks) > MAX_WARNINGS:
        remarks[MAX_WARNINGS:] = [f"{sections[0].source}: there are more warnings like these"]
    for remark in remarks:
        warnings.warn(remark, YoloSdkWarning, stacklevel=4)


def _short(text: str) -> str:
    shown = "".join(letter if letter.isprintable() else "?" for letter in text[:60])
    return f"{shown}..." if len(text) > 60 else shown


def _text(value: object) -> str:
    if isinstance(value, tuple | list):
        return ",".join(map(_text, value))
    return str(int(value)) if isinstance(value, bool) else str(value).removesuffix(".0")
