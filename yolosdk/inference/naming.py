"""Names for outputs, which never take the place of a file that exists."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, count
from pathlib import Path

from yolosdk.files import file_name
from yolosdk.inference.sources import Input

MAX_STEM_BYTES = 220
"""Leaves room for a frame's number and a suffix within the 255 bytes of a file name."""


class Names:
    """Gives each input a stem of its own: its file's where it can, since label files are matched by stem."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self.renamed = 0
        """How many outputs got a number because a file had their name."""
        distinct = list({origin.name: origin for origin in inputs}.values())
        uses = Counter(_stem(origin).casefold() for origin in distinct)
        self._taken = set(uses)
        self._stems = {origin.name: _stem(origin) for origin in distinct}
        self.shared = [origin for origin in distinct if uses[_stem(origin).casefold()] > 1]
        """The inputs that have their stem in common with another."""
        for origin in self.shared:
            stem = next(each for each in _numbered(_longer_stem(origin)) if each.casefold() not in self._taken)
            self._stems[origin.name] = stem
            self._taken.add(stem.casefold())

    def stem(self, origin: Input) -> str:
        return self._stems[origin.name]

    def frame_stem(self, origin: Input, number: int) -> str:
        """A folder may hold a video beside frames taken from it, under the very names that its frames would get."""
        names = _numbered(f"{self.stem(origin)}_{number:06}")
        return next(each for each in names if each.casefold() not in self._taken)

    def free_path(self, folder: Path, stem: str, suffix: str) -> Path:
        """Give `folder/stem.suffix`, or if that exists the first free numbered name that is no other input's stem."""
        names = (each for each in _numbered(stem) if each == stem or each.casefold() not in self._taken)
        name = next(each for each in names if not os.path.lexists(folder / (each + suffix)))
        self.renamed += name != stem
        return folder / (name + suffix)


def _numbered(stem: str) -> Iterable[str]:
    return chain([stem], (f"{stem}-{number}" for number in count(2)))


def _stem(origin: Input) -> str:
    if origin.kind in ("image", "video"):
        return _shortened(Path(origin.target).stem)
    place = origin.name.rpartition("://")[2].strip("/")
    return _shortened(file_name(place.replace("/", "_").replace(":", "_")))


def _longer_stem(origin: Input) -> str:
    """Spell out the folder and the suffix: `train_dog_jpg`."""
    if origin.kind not in ("image", "video"):
        return _stem(origin)
    path = Path(origin.target)
    return _shortened(f"{path.parent.name}_{path.stem}_{path.suffix[1:]}".strip("._"))


def _shortened(stem: str) -> str:
    while len(os.fsencode(stem)) > MAX_STEM_BYTES:
        stem = stem[:-1]
    return stem
