"""The options of dataset readers. Each can be given as a Python value, or as text in the DATA string."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from yolosdk.errors import ConfigError, suggest
from yolosdk.spec.base import Frozen, explain


def _items(value: Any) -> Any:
    return [item.strip() for item in value.split("+")] if isinstance(value, str) else value


def _pairs(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    pairs = [item.partition(":") for item in _items(value)]
    if not all(old and new for old, _, new in pairs):
        raise ValueError("write OLD:NEW, as in merge=Van:Car+Truck:Car")
    return {old.strip(): new.strip() for old, _, new in pairs}


Items = Annotated[tuple[str, ...], BeforeValidator(_items)]


class ReadOptions(Frozen):
    """What every reader takes. A reader with more options declares a subclass."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    names: Items | None = None
    """The classes in order, or a file with one on each line."""
    merge: Annotated[dict[str, str], BeforeValidator(_pairs)] = Field(default_factory=dict)
    """New names for classes. Those that get the same name become one."""
    keep: Items | None = None
    """Keep only these classes, after merging, and in this order."""
    train: Items | None = None
    """The splits to use as `train`."""
    val: Items | None = None
    """The splits to use as `val`."""
    seed: int = 0
    """For the split of a set that has none."""
    images: Path | None = None
    """The folder of the images, where they do not lie with the labels."""
    need_images: bool = True
    """If off, labels open without their images, and a size that they state is believed."""
    exif: bool = True
    skip_unknown: bool = False
    """Skip and count objects of a class that is not in the list."""
    skip_bad_images: bool = False
    """Decode every image while opening, and skip and count those that are damaged."""
    strict: bool = False
    """Raise in place of any repair."""

    @field_validator("names", mode="before")
    @classmethod
    def _names_from_a_file(cls, value: Any) -> Any:
        from yolosdk.data.names import read_class_list

        is_file = isinstance(value, str) and value.lower().endswith((".names", ".txt", ".labels"))
        return read_class_list(Path(value)) if is_file or isinstance(value, Path) else value

    @classmethod
    def checked(cls, values: dict[str, Any], source: str) -> Self:
        for key in values.keys() - cls.model_fields.keys():
            raise ConfigError(f"{source}: unknown dataset option {key!r}: {suggest(key, cls.model_fields)}")
        try:
            return cls(**values)
        except ValidationError as error:
            raise ConfigError(f"{source}: dataset option {explain(error)}") from None
