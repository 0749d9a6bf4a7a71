"""From what a user names to a sequence of inputs. Nothing is decoded here."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from yolosdk.data import IMAGE_SUFFIXES
from yolosdk.errors import ImageError
from yolosdk.files import MIB, read_text

UNREAD_SUFFIXES = frozenset({".avif", ".heic", ".heif"})
"""Photos that cannot be decoded. In a folder they are reported, rather than passed over."""
VIDEO_SUFFIXES = frozenset({
    ".264", ".3gp", ".asf", ".avi", ".dav", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v", ".mjpeg", ".mjpg",
    ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv", ".y4m",
})  # fmt: skip

# One slash counts, since `Path` collapses two; so does user:password@host with the scheme left out.
_ADDRESS = re.compile(r"\W*[A-Za-z][A-Za-z0-9+]+:/|[^/\\:]+:[^/\\].*@")
_CAMERA = re.compile(r"\d{1,2}|/dev/(video\d+|v4l/.+)|camera:.+")
_SECRET = re.compile(r"[?#;]|(pass(wd|word)?|pwd?|token|key|secret|auth)[=:]", re.IGNORECASE)


@dataclass(frozen=True)
class Input:
    kind: Literal["pixels", "image", "video", "address", "camera"]
    name: str
    """What results and messages call it. It never holds a password."""
    target: Any = field(repr=False)
    """The array or PIL image, the absolute path, the whole address, or the camera's number or name."""


def is_lazy(source: Any) -> bool:
    """Tell whether this is the caller's own iterable, which is never read ahead of need or from another thread."""
    if isinstance(source, list | tuple):
        return any(map(is_lazy, source))
    return isinstance(source, Iterable) and not isinstance(source, str | bytes | Mapping) and not _is_array(source)


def find_inputs(source: Any) -> Iterator[Input]:
    """Expand folders, globs, list files and batches. A missing file is left for its reader to report."""
    # A number inside a list is more likely a pixel or a label, and must not switch a camera on.
    for number, found in enumerate(_expanded(f"camera:{source}" if type(source) is int else source)):
        if isinstance(found, Input):
            yield found
        else:
            yield Input("pixels", str(getattr(found, "filename", "") or f"image{number}"), found)


def public_address(address: str) -> str:
    """Give an address without its user, password and query. Where those cannot be told apart, give the scheme only."""
    scheme = re.match(r"\W*([A-Za-z][A-Za-z0-9+]+):/+", address)
    login, _, place = address[scheme.end() if scheme else 0 :].rpartition("@")
    prefix = f"{scheme[1]}://" if scheme else ""
    return prefix + ("hidden" if _SECRET.search(login) else _SECRET.split(place)[0])


def _expanded(source: Any) -> Iterator[Any]:
    if isinstance(source, str | os.PathLike):
        yield from _named(os.fsdecode(source))
    elif isinstance(source, Input | Image.Image):
        yield source
    elif _is_array(source):
        pixels = np.asarray(source)
        yield from pixels if pixels.ndim == 4 else [pixels]
    elif isinstance(source, list | tuple) or is_lazy(source):
        for part in source:
            yield from _expanded(part)
    else:
        raise ImageError(
            f"cannot detect in a value of type {type(source).__name__}: give a path, an array, a PIL image, an address,"
            " or a list or iterator of those"
        )


def _is_array(source: Any) -> bool:
    return hasattr(source, "__array__") and hasattr(source, "shape") and len(source.shape) > 1


def _named(text: str) -> list[Input]:
    if not text:
        raise ImageError("the source is an empty name: give a file, a folder, a glob, an address or a camera's number")
    path = os.path.expanduser(text)  # noqa: PTH111 (Path would respell the name that results carry)
    if os.path.isdir(path):  # noqa: PTH112 (Path raises on an address that is too long for a file name)
        return _folder(path)
    if os.path.isfile(path):  # noqa: PTH113
        return _listed(path) if path.lower().endswith(".txt") else [_file(path)]
    if _CAMERA.fullmatch(text):
        camera = text.removeprefix("camera:")
        return [Input("camera", f"camera:{camera}", camera)]
    if _ADDRESS.match(text):
        return [Input("address", public_address(text), text.strip())]
    if not any(letter in path for letter in "*?["):
        return [_file(path)]
    if found := _media(glob.iglob(path, recursive=True)):  # noqa: PTH207 (Path.glob takes no absolute pattern)
        return found
    raise ImageError(f"{text}: no image or video matches: check the path and the pattern")


def _file(path: str) -> Input:
    return Input("video" if Path(path).suffix.lower() in VIDEO_SUFFIXES else "image", path, str(Path(path).absolute()))


def _media(paths: Iterable[str]) -> list[Input]:
    known = IMAGE_SUFFIXES | UNREAD_SUFFIXES | VIDEO_SUFFIXES
    return [_file(path) for path in sorted(paths) if Path(path).suffix.lower() in known and not Path(path).is_dir()]


def _folder(folder: str) -> list[Input]:
    try:
        found = _media(str(path) for path in Path(folder).iterdir() if not path.name.startswith("."))
    except OSError as cause:
        raise ImageError(f"{folder}: cannot be listed ({cause.strerror}): check its permissions") from None
    if not found:
        pattern = Path(folder, "**", "*")
        raise ImageError(f"{folder}: holds no images or videos: to search the folders inside it, give '{pattern}'")
    return found


def _listed(path: str) -> list[Input]:
    """Read one file name a line. A line is never an address or a camera: a file cannot make us open either."""
    lines = [line.strip().strip('"') for line in read_text(path, ImageError, max_bytes=256 * MIB).split("\n")]
    names = [line.replace("\\", "/") for line in lines if line and not line.startswith("#")]
    if not names:
        raise ImageError(f"{path}: names no files: write one path on each line")
    return [_listed_file(name, Path(path).parent) for name in names]


def _listed_file(name: str, folder: Path) -> Input:
    # Darknet's lists are relative to where it is run, and most others to the list itself.
    for candidate in (str(folder / name), name):
        if os.path.isfile(candidate):  # noqa: PTH113
            return _file(candidate)
    return _file(public_address(name) if _ADDRESS.match(name) else name)
