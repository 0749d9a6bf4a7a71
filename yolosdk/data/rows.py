"""Rows of a word and numbers, as label files and results files hold them. Nothing depends on the locale."""

import math
import os
import re
from pathlib import Path
from typing import NamedTuple

from yolosdk.errors import DataError
from yolosdk.files import MIB, StrPath, read_text

MAX_FRACTION = 1.5
"""A box may overhang its image a little. A larger number is no fraction of it, but pixels."""
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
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
        count: How many numbers follow the word, if that is fixed.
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
            if not rows and not header and len(fields) > 2 and not any(map(is_number, fields)):
                header = line
                continue
            rows.append(Row(line, *_word_and_numbers(fields, count)))
        except ValueError as problem:
            raise DataError(f"{path}, line {line}: {problem}") from None
    if header and not rows and len(text) > 200:
        raise DataError(f"{path}, line {header}: this is text, and not rows of numbers: is it the right file?")
    return rows


def read_bytes(path: Path, max_bytes: int) -> bytes:
    """Read a file for a parser that decodes it itself, as those of XML and JSON do."""
    try:
        with path.open("rb") as file:
            if (size := os.fstat(file.fileno()).st_size) > max_bytes:
                raise DataError(f"{path}: {size:,} bytes is over the limit of {max_bytes:,}: is it the right file?")
            return file.read()
    except OSError as cause:
        raise DataError(f"{path}: cannot be read ({cause.strerror}): check the path") from None


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text.replace(",", ".")))


def parse_number(text: str) -> float:
    """Read a finite number with a decimal point or comma. Raises ValueError with the cause."""
    if text.isdecimal() and len(text) < 16:
        return float(text)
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
        if _cut_at_decimals(fields):
            raise ValueError("commas seem to part both fields and decimals: part the fields with spaces")
    else:
        fields = parts
    if "" in fields:
        raise ValueError(f"field {fields.index('') + 1} is empty: fill it in, or remove the row")
    return fields


def _cut_at_decimals(fields: list[str]) -> bool:
    """Spot `0,0,5,0,5,0,2,0,2` and `0,0,05,...`, in which the numbers have fallen apart at their decimal commas."""
    rest = fields[1:]
    if not all(map(str.isdigit, rest)):
        return False
    return any(len(field) > 1 and field[0] == "0" for field in rest) or (6 <= len(rest) <= 10 and rest.count("0") >= 3)


def _word_and_numbers(fields: list[str], count: int | None) -> tuple[str, list[float]]:
    if count is None or len(fields) == count + 1:
        try:
            numbers = list(map(float, fields[1:]))
            if math.isfinite(sum(numbers)):
                return fields[0], numbers
        except ValueError:
            pass
    start = 1
    if not is_number(fields[0]):
        while start < len(fields) and not (_NUMBER.match(fields[start]) or fields[start].lower() in ("nan", "inf")):
            start += 1
    numbers = [parse_number(field) for field in fields[start:]]
    if count is not None and len(numbers) != count:
        raise ValueError(f"expected a class and {count} numbers, found {len(numbers)}: correct the row")
    return " ".join(fields[:start]), numbers
