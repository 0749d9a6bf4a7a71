"""What `build_targets` and `region_loss` return."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from yolosdk.ops import Claims, DenseTargets, Tensor
from yolosdk.ops.targets import SparseTargets
from yolosdk.spec import DetectionSpec, Size

if TYPE_CHECKING:
    from yolosdk.backend.base import Backend


@dataclass(frozen=True)
class Targets:
    """Sparse targets for one spec and input size. They can be pickled, so a loader's workers may build them."""

    backend: "Backend"
    spec: DetectionSpec
    input_size: Size
    sparse: SparseTargets

    @property
    def claims(self) -> tuple[Claims, ...]:
        """The slots that the truths claim: one entry for each set of heads with the same rules."""
        return self.sparse.claims

    def dense(self) -> DenseTargets:
        """Build the five dense arrays: objectness, centre, scale, weights and classes."""
        return self.backend.dense_targets(self)


class RegionLoss(NamedTuple):
    """float32 tensors on the heads' device. `total` and `per_image` are differentiable; the rest is for logs."""

    total: Tensor
    """The mean of `per_image`."""
    per_image: Tensor
    """[B]: the sum over an image's slots."""
    summary: Tensor
    """[5]: the five values below, so that one transfer can fetch them."""

    @property
    def box(self) -> Tensor:
        """With `objectness` and `classes`, this adds up to `total`. It includes the early prior."""
        return self.summary[0]

    @property
    def objectness(self) -> Tensor:
        return self.summary[1]

    @property
    def classes(self) -> Tensor:
        return self.summary[2]

    @property
    def invalid(self) -> Tensor:
        """The number of truths that were masked out on the device."""
        return self.summary[3]

    @property
    def clipped(self) -> Tensor:
        """The number of truths that were clipped to the input."""
        return self.summary[4]
