"""Reading users' text and writing results, with named errors."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from yolosdk.errors import OutputError, YoloSdkError

StrPath = str | os.PathLike[str]
MIB = 1 << 20


def read_text(path: StrPath, error: type[YoloSdkError], *, max_bytes: int = 16 * MIB) -> str:
    """Read UTF-8 text, with or without a byte order mark. Every line ending becomes a newline."""
    try:
        size = Path(path).stat().st_size
        if size > max_bytes:
            raise error(
                f"{path}: {size:,} bytes is over the limit of {max_bytes:,} for such a file: is it the right one?"
            )
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as cause:
        line = cause.object.count(b"\n", 0, cause.start) + 1
        raise error(
            f"{path}, line {line}: not UTF-8 text: check that it is the right file, and save it as UTF-8"
        ) from None
    except OSError as cause:
        raise error(f"{path}: cannot be read ({cause.strerror}): check the path") from None


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` only once it is whole. Missing folders are made."""
    target = Path(path)
    temporary = target.with_name(f".{target.stem[:64]}.{uuid.uuid4().hex[:8]}.partial{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OutputError:
        raise
    except OSError as cause:
        raise OutputError(f"{target}: cannot be written ({cause.strerror}): choose another place") from None


def csv_text(text: str) -> str:
    """Keep a user's text from being run as a formula when a spreadsheet opens the CSV."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def file_name(text: str) -> str:
    """Turn a user's text into one path component. Distinct texts stay distinct; `urllib.parse.unquote` undoes it."""
    unsafe = '%/\\:*?"<>|'
    name = "".join(f"%{ord(letter):02X}" if letter in unsafe or letter < " " else letter for letter in text)
    return f"%2E{name[1:]}" if name.startswith(".") else name
