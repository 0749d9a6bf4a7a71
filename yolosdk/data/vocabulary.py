"""From the class names that label files use to a dataset's list of classes."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from yolosdk.data.classes import ClassIndex, abridged, plain_name
from yolosdk.data.options import ReadOptions
from yolosdk.data.repairs import Repairs
from yolosdk.errors import DataError
from yolosdk.spec.detection import MAX_CLASSES

DROPPED = -2


class Vocabulary:
    """Numbers each spelling as it is met. What it means is settled once, when all are known."""

    def __init__(self, options: ReadOptions, source: str) -> None:
        self.declared: Sequence[str] | None = None
        """The source's own list of classes, if it has one."""
        self._options, self._source = options, source
        self._numbers: dict[str, int] = {}
        self._places: list[str] = []

    def number(self, name: str, place: object) -> int:
        """Give a spelling's number. `place` is kept for messages."""
        if name not in self._numbers:
            if len(self._places) >= MAX_CLASSES:
                raise DataError(f"{place}: over the limit of {MAX_CLASSES:,} classes: are these the right labels?")
            self._numbers[name] = len(self._places)
            self._places.append(str(place))
        return self._numbers[name]

    def settle(self, uses: np.ndarray, repairs: Repairs) -> tuple[tuple[str, ...], np.ndarray]:
        """Give the classes, and for each spelling its class or `DROPPED`. `uses` are the spellings of all objects."""
        counts = np.bincount(uses, minlength=len(self._places)).tolist()
        given = self._options.names or self.declared
        self._check_distinct(given or ())
        known = list(given or self._discovered(counts))
        merged = self._merged(known)
        names = self._kept(list(dict.fromkeys(merged.get(name, name) for name in known)))

        for name in names:
            if not name.strip() or any(letter < " " and letter != "\t" for letter in name):
                raise DataError(f"{self._source}: the class name {name!r} is empty or has a control code: correct it")

        # A merged name need not be in the list itself: `names=Car` with `merge=Van:Car` takes vans.
        spellings = known + [old for old in merged if old not in known]
        index, positions = ClassIndex(spellings), {name: place for place, name in enumerate(names)}
        classes = np.full(len(counts), DROPPED)
        for spelling, number in self._numbers.items():
            place, found = self._places[number], index.find(spelling)
            if found is not None:
                name = spellings[found]
                # KITTI's rows have no other way to write a space.
                respelt = spelling not in (name, name.replace(" ", "_"))
                classes[number] = positions.get(merged.get(name, name), DROPPED)
                repairs.add("class names spelt another way", place, counts[number] * respelt)
            elif self._options.skip_unknown:
                repairs.add("objects of unknown classes, skipped", place, counts[number])
            elif counts[number]:
                raise DataError(
                    f"{place}: the class {spelling!r} is not one of {abridged(known, 20)}: correct it, "
                    "or give the dataset option merge=OLD:NEW or skip_unknown=true"
                )
        return names, classes

    def _discovered(self, counts: list[int]) -> list[str]:
        """Sort the names that were met. Of those that differ only in case or spacing, the commonest stands for all."""
        groups: dict[str, Counter[str]] = {}
        for spelling, number in self._numbers.items():
            groups.setdefault(plain_name(spelling), Counter())[spelling] = counts[number]
        names = [min(group, key=lambda name: (-group[name], name)) for group in groups.values()]
        return sorted(names, key=lambda name: (name.zfill(20) if name.isdecimal() else name.casefold(), name))

    def _merged(self, known: list[str]) -> dict[str, str]:
        every = list(dict.fromkeys([*known, *self._numbers]))
        index, met = ClassIndex(known), ClassIndex(every)
        merged = {}
        for old, new in self._options.merge.items():
            found = met.find(old) if (listed := index.find(old)) is None else listed
            if found is None:
                raise self._no_such_class("merge", old, every)
            target = index.find(new)
            merged[every[found]] = new if target in (None, found) else known[target or 0]
        return merged

    def _kept(self, names: list[str]) -> tuple[str, ...]:
        if self._options.keep is None:
            return tuple(names)
        index, kept = ClassIndex(names), []
        for name in self._options.keep:
            if (found := index.find(name)) is None:
                raise self._no_such_class("keep", name, names)
            kept.append(names[found])
        return tuple(dict.fromkeys(kept))

    def _no_such_class(self, option: str, name: str, names: list[str]) -> DataError:
        return DataError(f"{self._source}: {option} names the class {name!r}: use one of {abridged(names, 20)}")

    def _check_distinct(self, names: Sequence[str]) -> None:
        for name, count in Counter(names).items():
            if count > 1:
                raise DataError(f"{self._source}: {count} classes are named {name!r}: give each its own name")
