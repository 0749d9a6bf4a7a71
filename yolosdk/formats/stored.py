"""A model as files hold it: a spec, and arrays on the host."""

import math
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from yolosdk.backend import Weights
from yolosdk.errors import OutputError, WeightsError
from yolosdk.spec import ModelSpec, split_name


@dataclass(frozen=True)
class StoredModel:
    spec: ModelSpec
    weights: Weights = field(repr=False)
    """Whole layers may be missing: after a backbone file, or where no weights were found."""
    seen: int = 0
    """The number of images that it was trained on."""
    source: str = ""
    """What the user called it, for messages."""
    files: tuple[Path, ...] = ()
    """What it was read from, the weights last. No export replaces these."""
    builtin: str = ""
    """The built-in name whose published weights fit, if it was read by that name and without weights."""

    @property
    def missing_layers(self) -> list[int]:
        """The layers that need tensors and have none."""
        names = self.spec.graph.tensor_shapes()
        return list(dict.fromkeys(split_name(name)[0] for name in names if name not in self.weights))

    def complete(self) -> "StoredModel":
        """Give the model with all its weights, or raise. A built-in name fetches its published ones."""
        missing = self.missing_layers
        if not missing:
            return self
        if self.builtin and not self.weights:
            from yolosdk.formats.reading import with_weights
            from yolosdk.formats.zoo import published_weights

            return with_weights(replace(self, builtin=""), published_weights(self.builtin)).complete()
        name = self.source or "the model"
        if not self.weights:
            beside = f", or put {Path(name).stem}.weights beside it" if self.files else ""
            raise WeightsError(f"{name}: there are no weights: give them with --weights{beside}")
        found = 4 * sum(array.size for array in self.weights.values())
        expected = 4 * sum(map(math.prod, self.spec.graph.tensor_shapes().values()))
        origin = f" from {self.files[-1]}" if self.files else ""
        raise WeightsError(
            f"{name}: the weights{origin} are a backbone only: they end before layer {missing[0]}, so {len(missing)} "
            f"layers have none (expected {expected:,} bytes of tensors, found {found:,}): train from them, or give "
            "the weights of a whole detector"
        )

    def protect_sources(self, path: Path) -> None:
        """Raise if writing `path` would replace a file that the model was read from."""
        if os.path.exists(path) and any(file.exists() and file.samefile(path) for file in self.files):  # noqa: PTH110
            raise OutputError(f"{path}: the model was read from this file, so it is not replaced: choose another name")
