"""Class names: one on each line of a text file."""

from collections.abc import Sequence
from pathlib import Path

from yolosdk.errors import CfgError
from yolosdk.files import StrPath, read_text
from yolosdk.spec import ModelSpec


def read_names(path: StrPath) -> tuple[str, ...]:
    """Blank lines, and spaces around a name, count for nothing."""
    return tuple(name for line in read_text(path, CfgError).split("\n") if (name := line.strip()))


def find_names(model: Path, classes: int) -> Path | None:
    """Find the names file with the model's stem, or else the only list in its folder that has the right length."""
    if (own := model.with_suffix(".names")).is_file():
        return own
    fitting = {}
    for path in sorted(model.parent.glob("*.names")):
        # One with another cfg's stem belongs to that model.
        if path.with_suffix(".cfg").exists():
            continue
        try:
            names = read_names(path)
        except CfgError:
            continue
        if len(names) == classes:
            fitting[names] = path
    return fitting.popitem()[1] if len(fitting) == 1 else None


def with_names(spec: ModelSpec, names: Sequence[str], source: str) -> ModelSpec:
    classes = spec.detection.num_classes
    if len(names) != classes:
        raise CfgError(f"{source}: found {len(names)} names for {classes} classes: give one name for each class")
    numbers = tuple(map(str, range(classes)))
    texts = tuple(map(str, names))
    return spec.replace(names=None if texts == numbers else texts)
