"""Matching class names that are spelt in different ways."""

import re
import unicodedata
import warnings
from collections.abc import Sequence

from yolosdk.errors import DataError, YoloSdkWarning

_VOC_TO_COCO = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def plain_name(name: str) -> str:
    """Take case, spaces, underscores and the hyphens between words out of a name. A sign, as in `CD4-`, stays."""
    return re.sub(r"[\s_]|(?<=[^\W\d])-(?=\w)", "", unicodedata.normalize("NFKC", name).casefold())


class ClassIndex:
    """Finds a name among known ones: as it is, or else in the one other spelling that fits."""

    def __init__(self, names: Sequence[str]) -> None:
        self._exact = {name: index for index, name in reversed(list(enumerate(names)))}
        self._loose: dict[str, list[int]] = {}
        for name, index in self._exact.items():
            self._loose.setdefault(self._key(name), []).append(index)

    def find(self, name: str) -> int | None:
        if (index := self._exact.get(name.strip())) is not None:
            return index
        candidates = self._loose.get(self._key(name), [])
        return candidates[0] if len(candidates) == 1 else None

    @staticmethod
    def _key(name: str) -> str:
        plain = plain_name(name)
        return _VOC_TO_COCO.get(plain, plain)


def match_classes(model_names: Sequence[str], dataset_names: Sequence[str]) -> list[int | None]:
    """Give the model's index for each class of the dataset, or None where the model lacks it.

    Names match through case, spacing, and VOC's and COCO's spellings. Where one side has only numbers for names and
    both have as many classes, they match by position.
    """
    if list(model_names) == list(dataset_names):
        return list(range(len(model_names)))
    index = ClassIndex(model_names)
    matches = [index.find(name) for name in dataset_names]
    if any(match is not None for match in matches):
        return matches
    nameless = [side for side, names in (("model", model_names), ("dataset", dataset_names)) if _numbered(names)]
    if nameless and len(model_names) == len(dataset_names):
        message = f"the {nameless[0]} has no class names, so classes are matched by position"
        warnings.warn(message, YoloSdkWarning, stacklevel=2)
        return list(range(len(model_names)))
    raise DataError(
        f"the model's classes ({abridged(model_names)}) and the dataset's ({abridged(dataset_names)}) have no name in "
        "common: give the model's names with --names, or rename the dataset's with merge=OLD:NEW"
    )


def abridged(texts: Sequence[str], most: int = 6) -> str:
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def _numbered(names: Sequence[str]) -> bool:
    return all(name == str(index) for index, name in enumerate(names))
