"""Images that occur in two splits: as one file, as copies, or as pictures that look the same."""

import hashlib
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolosdk.data.classes import abridged
from yolosdk.data.dataset import Dataset, Sample
from yolosdk.data.images import read_thumbnail
from yolosdk.errors import ImageError
from yolosdk.progress import track

_SIDE = 16
_LIKENESS = 0.97
"""The least correlation of two thumbnails that look the same."""
_MOST_GREY_LEVELS = 32
"""And the most that they differ by, on average."""
_BANDS, _BAND_BITS = 16, 16
_MOST_COMPARED = 64


@dataclass(frozen=True)
class Overlap:
    splits: tuple[str, str]
    kind: str
    pairs: list[tuple[Sample, Sample]]
    """Each image of the second split that the first has too, after its twin there."""

    def __str__(self) -> str:
        one, other = (str(sample.image) if isinstance(sample.image, Path) else sample.id for sample in self.pairs[0])
        example = one if one == other else f"{one} and {other}"
        return f"{' and '.join(self.splits)} share images ({self.kind}): {len(self.pairs):,} (first: {example})"


class _Print(NamedTuple):
    digest: bytes
    thumbnail: np.ndarray


def find_overlaps(dataset: Dataset) -> list[Overlap]:
    """Decode every image, and compare the splits. Damaged images are an error that lists them."""
    prints = _fingerprints(dataset.split("all"))
    overlaps = []
    for (name, samples), (other_name, others) in combinations(dataset.splits.items(), 2):
        # VOC's trainval is made of two other splits, and a seeded split is made of those that are not standard.
        pair = {name, other_name}
        if pair in ({"train", "trainval"}, {"val", "trainval"}):
            continue
        if dataset.split_seed is not None and len(pair & {"train", "val"}) == 1 and "test" not in pair:
            continue
        found: dict[str, list[tuple[Sample, Sample]]] = {}
        for kind, twin, sample in _twins(samples, others, prints):
            found.setdefault(kind, []).append((twin, sample))
        overlaps += [Overlap((name, other_name), kind, pairs) for kind, pairs in found.items()]
    return overlaps


def _fingerprints(samples: Sequence[Sample]) -> dict[Hashable, _Print]:
    def take(group: Sequence[Sample]) -> list[_Print | ImageError]:
        return [_fingerprint(sample) for sample in group]

    present = [sample for sample in samples if not isinstance(sample.image, Path) or sample.image.is_file()]
    groups = [present[start : start + 32] for start in range(0, len(present), 32)]
    with ThreadPoolExecutor(8) as pool:
        results = [one for group in track(pool.map(take, groups), "Decoding images", len(groups)) for one in group]
    if damaged := [str(result) for result in results if isinstance(result, ImageError)]:
        raise ImageError(f"{abridged(damaged, 10)}; or give the dataset option skip_bad_images=true")
    return {sample.image_key: one for sample, one in zip(present, results, strict=True) if isinstance(one, _Print)}


def _fingerprint(sample: Sample) -> _Print | ImageError:
    try:
        thumbnail = read_thumbnail(sample.image, _SIDE)
    except ImageError as error:
        return error
    content = sample.image.read_bytes() if isinstance(sample.image, Path) else sample.image.tobytes()
    return _Print(hashlib.sha256(content).digest(), thumbnail.ravel())


def _twins(
    samples: Sequence[Sample], others: Sequence[Sample], prints: dict[Hashable, _Print]
) -> Iterator[tuple[str, Sample, Sample]]:
    files = {sample.image_key: sample for sample in samples}
    decoded = [sample for sample in samples if sample.image_key in prints]
    digests = {prints[sample.image_key].digest: sample for sample in decoded}
    origins = {sample.original: sample for sample in samples if sample.original}
    rest = []
    for other in others:
        key = other.image_key
        if key in files:
            yield "the same file", files[key], other
        elif key in prints and prints[key].digest in digests:
            yield "copies", digests[prints[key].digest], other
        elif other.original in origins:
            yield "exported from one original", origins[other.original], other
        elif key in prints:
            rest.append(other)
    if decoded and rest:
        known, asked = (np.stack([prints[one.image_key].thumbnail for one in part]) for part in (decoded, rest))
        for twin, place in _look_alikes(known, asked):
            if np.abs(known[twin].astype(int) - asked[place]).mean() <= _MOST_GREY_LEVELS:
                yield "looking the same", decoded[twin], rest[place]


def _look_alikes(known: np.ndarray, asked: np.ndarray) -> Iterator[tuple[int, int]]:
    """Pair thumbnails that correlate. Only those that share a band of random signs are compared, to stay linear."""
    planes = np.random.default_rng(0).standard_normal((_SIDE * _SIDE, _BANDS * _BAND_BITS)).astype(np.float32)
    known, asked = _standardised(known), _standardised(asked)
    known_bands, asked_bands = (np.packbits(part @ planes > 0, axis=1).view(np.uint16) for part in (known, asked))
    order = np.argsort(known_bands, axis=0, kind="stable")
    bands = [(known_bands[order[:, band], band], asked_bands[:, band]) for band in range(_BANDS)]
    starts = np.stack([np.searchsorted(*band, side="left") for band in bands], axis=1)
    ends = np.minimum(
        np.stack([np.searchsorted(*band, side="right") for band in bands], axis=1), starts + _MOST_COMPARED
    )
    for place, spans in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        candidates = np.concatenate(
            [order[start:end, band] for band, (start, end) in enumerate(zip(*spans, strict=True))]
        )
        likeness = known[candidates] @ asked[place]
        if len(candidates) and likeness.max() >= _LIKENESS:
            yield int(candidates[likeness.argmax()]), place


def _standardised(thumbnails: np.ndarray) -> np.ndarray:
    """Make dot products correlations. A flat picture is like no other."""
    values = thumbnails.astype(np.float32)
    values -= values.mean(axis=1, keepdims=True)
    values /= np.maximum(np.sqrt(np.einsum("ij,ij->i", values, values))[:, None], _SIDE)
    return values
