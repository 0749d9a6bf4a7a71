"""What a user pointed at, and the files under it."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path

from yolosdk.data.dataset import standard_split
from yolosdk.data.images import IMAGE_SUFFIXES
from yolosdk.errors import DataError

MAX_DEPTH = 16
MAX_FOLDERS = 200_000
_SPLIT_WORD = re.compile(r"(?<![a-z])(trainval|training|train|validation|valid|val|testing|test)(?![a-z])")


@dataclass(frozen=True)
class Folder:
    path: Path
    parts: tuple[str, ...]
    """The way here from where the walk began."""
    by_suffix: dict[str, list[str]]
    """The names of the files, sorted, under their suffixes in lower case."""
    subfolders: list[str]

    def names(self, *suffixes: str) -> list[str]:
        return sorted(name for suffix in suffixes for name in self.by_suffix.get(suffix, ()))

    def files(self, *suffixes: str) -> list[Path]:
        return [self.path / name for name in self.names(*suffixes)]

    @cached_property
    def images(self) -> list[str]:
        return self.names(*IMAGE_SUFFIXES)


@dataclass(frozen=True)
class Source:
    """The DATA that a user gave, without its reader's name and its options."""

    location: str
    formats: dict[Path, list[str]] = field(default_factory=dict, init=False, repr=False, compare=False)
    """Which built-in formats each folder was found to hold, so that no reader has to look again."""

    @cached_property
    def path(self) -> Path:
        """Absolute, so that a dataset outlives a change of the working directory."""
        return absolute(self.location)

    @property
    def root(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    @cached_property
    def folders(self) -> list[Folder]:
        """`root` and every folder below it, shallowest first. They are listed once, for all readers."""
        return list(walk(self.root))


def absolute(path: str | Path) -> Path:
    """Unlike `resolve`, this leaves links alone: the labels of a linked image lie beside the link."""
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111


def list_folder(path: Path, parts: tuple[str, ...] = ()) -> Folder:
    """List one folder, without what is hidden. One that does not exist is empty."""
    by_suffix: dict[str, list[str]] = {}
    subfolders = []
    try:
        with os.scandir(path) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name in ("__MACOSX", "@eaDir", "lost+found"):
                    continue
                if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
                    subfolders.append(entry.name)
                else:
                    by_suffix.setdefault(split_suffix(entry.name)[1].lower(), []).append(entry.name)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as cause:
        raise DataError(f"{path}: cannot be listed ({cause.strerror}): check its permissions") from None
    return Folder(path, parts, {suffix: sorted(names) for suffix, names in by_suffix.items()}, sorted(subfolders))


def walk(root: Path) -> Iterator[Folder]:
    """List `root` and the folders below it, shallowest first. Links are followed, each target once."""
    waiting: deque[tuple[str, ...]] = deque([()])
    seen = set()
    while waiting:
        parts = waiting.popleft()
        path = root.joinpath(*parts)
        if (real := os.path.realpath(path)) in seen:
            continue
        seen.add(real)
        if len(parts) > MAX_DEPTH or len(seen) > MAX_FOLDERS:
            raise DataError(
                f"{root}: over the limit of {MAX_FOLDERS:,} folders, {MAX_DEPTH} deep: give the dataset's own folder"
            )
        folder = list_folder(path, parts)
        yield folder
        waiting.extend((*parts, name) for name in folder.subfolders)


def nearest_branches(folders: Sequence[Folder]) -> list[Folder]:
    """Keep the shallowest of these folders and those in the same branches, but not copies that lie deeper elsewhere."""
    if not folders:
        return []
    branches = {folder.parts[:1] for folder in folders if len(folder.parts) == len(folders[0].parts)}
    return [folder for folder in folders if () in branches or folder.parts[:1] in branches]


def split_in(names: Iterable[str]) -> str | None:
    """Find a split's name in the parts of a path, as in `valid`, `obj_train_data` or `instances_val2017`."""
    words = (_SPLIT_WORD.search(name.lower()) for name in names)
    return next((standard_split(word[1]) for word in words if word), None)


def split_suffix(name: str) -> tuple[str, str]:
    """Give a file name's stem and last suffix. This runs for every file, where `Path` would be slow."""
    stem, dot, suffix = name.rpartition(".")
    return (stem, dot + suffix) if dot else (name, "")


def written_parts(written: str) -> list[str]:
    """Give the parts of a path as a label file states it, from any operating system."""
    return [part for part in written.strip().strip('"').replace("\\", "/").split("/") if part not in ("", ".")]


def rebased(written: str, homes: Sequence[Path], others: Sequence[Path] = ()) -> Path | None:
    """Find what a description file names, though it was written for another machine or working directory.

    An absolute path that exists wins; then its longest end under one of `homes`; then all of it under one of `others`.
    """
    stated = Path(os.path.expanduser(written.strip().strip('"').replace("\\", "/")))  # noqa: PTH111
    parts = written_parts(written)
    endings = [parts[start:] for start in range(max(0, len(parts) - MAX_DEPTH), len(parts))] or [[]]
    # Where `valid/images` is absent, `images` is not that split.
    inside = [end for end in endings if ".." not in end and split_in(end[::-1][:2]) == split_in(parts[::-1][:2])]
    whole = [end for end in inside[:1] if set(parts[: len(parts) - len(end)]) <= {".."}]
    candidates = [stated] if stated.is_absolute() else []
    candidates += [home.joinpath(*end) for home in homes for end in whole] + [home / stated for home in homes]
    candidates += [home.joinpath(*end) for end in inside for home in homes] + [other / stated for other in others]
    existing = (absolute(path) for path in candidates if os.path.exists(path))  # noqa: PTH110
    return next(chain(existing, filter(None, (_in_any_case(home, end) for end in inside for home in homes))), None)


def _in_any_case(home: Path, parts: Sequence[str]) -> Path | None:
    """Follow a path as Windows does."""
    for part in parts:
        folder = list_folder(home)
        names = [name for name in chain(folder.subfolders, *folder.by_suffix.values()) if name.lower() == part.lower()]
        if len(names) != 1:
            return None
        home /= names[0]
    return home
