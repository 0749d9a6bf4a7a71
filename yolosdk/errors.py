"""Everything that yolosdk raises on purpose. A message names the file, the place and the mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class YoloSdkError(Exception):
    """The base of all named errors. The command line prints its message and exits 2."""


class SpecError(YoloSdkError, ValueError):
    """A spec is invalid, or tensors or sizes do not fit it."""


class CfgError(SpecError):
    """A Darknet cfg or names file cannot be used."""


class WeightsError(YoloSdkError, ValueError):
    """A weights file or checkpoint is damaged, or does not fit the network."""


class TruthError(YoloSdkError, ValueError):
    """Boxes or classes given to a backend are invalid."""


class DataError(YoloSdkError, ValueError):
    """A dataset, label file or results file cannot be used."""


class ImageError(DataError):
    """An image or a video cannot be read."""


class ConfigError(YoloSdkError, ValueError):
    """An option or a config file is invalid."""


class OutputError(YoloSdkError, OSError):
    """A result cannot be written where it was asked for."""


class BackendError(YoloSdkError, RuntimeError):
    """A backend is unknown, not installed, or cannot do the job."""


class TrainingError(YoloSdkError, RuntimeError):
    """A run cannot start or go on."""


class YoloSdkWarning(UserWarning):
    """Reports a repair to the input, or something in it that was passed over."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Give the mend for an unknown word: the nearest known one, or else all of them."""
    choices = list(known)
    nearest = get_close_matches(word.lower(), choices, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"use one of {', '.join(choices)}"
