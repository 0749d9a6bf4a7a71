"""Rows of a word and numbers, as label files and results files hold them. Nothing depends on the locale."""

import math
import re
from typing import NamedTuple

from yolosdk.errors import DataError
from yolosdk.files import MIB, StrPath, read_text

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+]?(nan|inf|infinity)", re.ASCII | re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_PUNCTUATION = re.compile(r"[,;\"#\u2212\ufeff\x00\x1a]")


class Row(NamedTuple):
    line: int
    word: str
    """The first field as it is written: a class's number or name, or an image's id. A name may hold spaces."""
    numbers: list[float]
    """The other fields, all finite."""


def read_rows(path: StrPath, *, count: int | None = None, max_bytes: int = 16 * MIB) -> list[Row]:
    """Read rows whose fields are parted by spaces, tabs, commas or semicolons, with decimal points or commas.

    Blank lines and `#` comments are passed over, and so is a header above the first row.

    Args:
        count: How many numbers follow the word, if that is fixed. Then a name may end in a number, as `zone 2` does.
    """
    text = read_text(path, DataError, max_bytes=max_bytes)
    plain = not _PUNCTUATION.search(text)
    rows: list[Row] = []
    header = None
    for line, content in enumerate(text.split("\n"), 1):
        try:
            fields = content.split() if plain else _fields(content)
            if not fields:
                continue
            if not rows and not header and len(fields) > 2 and not any(map(_NUMBER.fullmatch, fields)):
                header = line
                continue
            rows.append(Row(line, *_word_and_numbers(fields, count)))
        except ValueError as problem:
            raise DataError(f"{path}, line {line}: {problem}") from None
    if header and not rows and len(text) > 200:
        raise DataError(f"{path}, line {header}: this is text, and not rows of numbers: is it the right file?")
    return rows


def parse_number(text: str) -> float:
    """Read a finite number with a decimal point or comma. Raises ValueError with the cause."""
    written = text.strip().replace("\u2212", "-")
    if _THOUSANDS.fullmatch(written):
        raise ValueError(f"the comma in {written} could mark decimals or thousands: write a decimal point or nothing")
    written = written.replace(",", ".")
    if not _NUMBER.fullmatch(written) or not math.isfinite(float(written)):
        raise ValueError(f"{text.strip()[:40]!r} is not a finite number: correct it")
    return float(written)


def _fields(content: str) -> list[str]:
    content = re.split(r"(?:^|\s)#", content, maxsplit=1)[0].replace('"', "").replace("\u2212", "-")
    content = content.strip("\ufeff\x1a").strip().rstrip(",; \t")
    if ";" in content:
        fields = [field.strip() for field in content.split(";")]
    elif len(parts := content.split()) >= 5 and not any(part[0] == "," or part[-1] == "," for part in parts):
        fields = parts
    elif "," in content:
        fields = [field.strip() for field in content.split(",")]
        if any(re.fullmatch(r"[-+]?0\d+", field) for field in fields[1:]) or _only_whole_numbers(fields):
            raise ValueError("commas seem to part both fields and decimals: part the fields with spaces")
    else:
        fields = parts
    if "" in fields:
        raise ValueError(f"field {fields.index('') + 1} is empty: fill it in, or remove the row")
    return fields


def _only_whole_numbers(fields: list[str]) -> bool:
    """Spot `0,0,5,0,5,0,2,0,2`, in which every other field is the 0 before a decimal comma."""
    return (
        len(fields) > 6
        and all(map(str.isdigit, fields[1:]))
        and fields[1:].count("0") >= (len(fields) - 1) // 2 > 2
        and len(fields) < 12
    )


def _word_and_numbers(fields: list[str], count: int | None) -> tuple[str, list[float]]:
    if count is None or len(fields) == count + 1:
        try:
            numbers = list(map(float, fields[1:]))
            if math.isfinite(sum(numbers)):
                return fields[0], numbers
        except ValueError:
            pass
    start = 1
    if not _NUMBER.fullmatch(fields[0].replace(",", ".")):
        while start < len(fields) and not _NUMBER.match(fields[start]):
            start += 1
        if count is not None and start < len(fields) - count:
            start = len(fields) - count if len(fields) - count - start == 1 and fields[start].isdigit() else start
    numbers = [parse_number(field) for field in fields[start:]]
    if count is not None and len(numbers) != count:
        raise ValueError(f"expected a class and {count} numbers, found {len(numbers)}: correct the row")
    return " ".join(fields[:start]), numbers
