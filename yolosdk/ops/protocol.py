"""The primitives that a backend supplies. Everything else in `ops` is written once, over these."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

type Tensor = Any
"""A framework's own tensor. Besides the primitives, ops use only `+ - * /`, unary minus, the six comparisons (all with
broadcasting and with Python numbers), `.dtype`, and indexing by slices, integers and None. `-=`, `*=` and `/=` are
applied only to new tensors, and need not work in place."""

type Dim = Any
"""An int, or the framework's symbol for a length that is not known while it traces."""


class ArrayOps(Protocol):
    """Names follow the array API standard where it has them.

    To suit every framework, no tensor is empty or has more than 6 axes, and broadcasting spans 5 at most. A *mask* is
    whatever a comparison gives; it is used only by `where`, `logical_and` and `astype`. Both sides of an operator
    have one dtype, and index tensors are only added and multiplied. Results lie on the device of the inputs, and no
    primitive copies to the host.

    A backend with a faster way may also supply `highest_iou(boxes, truths)`: for corners [B, 4, S] and [B, 4, M],
    each box's highest IoU, [B, S]. A truth without area meets nothing. One whose tensors can lie in the host's memory
    may supply `host_view(x)`: a NumPy view of that memory, or None for a traced tensor or another device's.
    """

    float32: Any
    index: Any
    """The integer dtype of indices."""

    def shape(self, x: Tensor) -> tuple[Dim, ...]: ...

    def asarray(self, x: Any, like: Tensor | None = None) -> Tensor:
        """Put a NumPy array or a tensor on the device of `like`, or else on the backend's. The dtype is kept."""

    def astype(self, x: Tensor, dtype: Any) -> Tensor: ...

    def full(self, shape: Sequence[Dim], value: float, like: Tensor) -> Tensor:
        """Make a new float32 tensor on the device of `like`."""

    def arange(self, stop: Dim, like: Tensor) -> Tensor:
        """Count from 0 in float32, on the device of `like`."""

    def reshape(self, x: Tensor, shape: Sequence[Dim]) -> Tensor:
        """In row-major order. One length may be -1."""

    def permute_dims(self, x: Tensor, axes: Sequence[int]) -> Tensor: ...

    def concat(self, xs: Sequence[Tensor], axis: int) -> Tensor: ...

    def pad(self, x: Tensor, axis: int, before: int, after: int) -> Tensor:
        """Make a new tensor, with zeros around `x` on one axis. This allocates the gradient, so make it fast."""

    def where(self, mask: Tensor, x: Tensor | float, y: Tensor | float) -> Tensor:
        """Select, with broadcasting; a NaN on the other side has no effect. Two numbers give float32."""

    def logical_and(self, a: Tensor, b: Tensor) -> Tensor: ...

    def minimum(self, x: Tensor, y: Tensor | float) -> Tensor: ...

    def maximum(self, x: Tensor, y: Tensor | float) -> Tensor: ...

    def clip(self, x: Tensor, low: Tensor | float, high: Tensor | float) -> Tensor:
        """The bounds are both numbers, or both tensors of one shape that broadcast with `x`."""

    def abs(self, x: Tensor) -> Tensor: ...

    def floor(self, x: Tensor) -> Tensor: ...

    def exp(self, x: Tensor) -> Tensor: ...

    def log(self, x: Tensor) -> Tensor: ...

    def atan(self, x: Tensor) -> Tensor: ...

    def sigmoid(self, x: Tensor) -> Tensor: ...

    def softplus(self, x: Tensor) -> Tensor:
        """ln(1 + e^x), finite for every finite x."""

    def sum(self, x: Tensor, axis: int) -> Tensor:
        """The axis is dropped, as in `mean`, `max` and `argmax`."""

    def mean(self, x: Tensor, axis: int) -> Tensor: ...

    def max(self, x: Tensor, axis: int) -> Tensor: ...

    def argmax(self, x: Tensor, axis: int) -> Tensor:
        """Give the first of equal maxima, in any numeric dtype."""

    def take_along_axis(self, x: Tensor, indices: Tensor) -> Tensor:
        """out[b, n] = x[b, indices[b, n]], for x [B, S] and indices [B, N], all in range."""

    def scatter_add(self, x: Tensor, indices: Tensor, values: Tensor) -> Tensor:
        """x[b, indices[b, n]] += values[b, n], with repeats adding up. It may overwrite `x`.

        Callers see to it that the order of the additions cannot change the result.
        """

    def scatter_max(self, x: Tensor, indices: Tensor, values: Tensor) -> Tensor:
        """As `scatter_add`, for float32, but the largest value stays."""

    def stop_gradient(self, x: Tensor) -> Tensor: ...

    def custom_gradient(
        self, inputs: Sequence[Tensor], value: Tensor, saved: Any, backward: Callable[[Any, Tensor], list[Tensor]]
    ) -> Tensor:
        """Give `value`, tied to `inputs` in the framework's autodiff.

        `backward(saved, upstream)` gives one gradient for each input. `saved` is a nest of tuples and lists of
        tensors, and `upstream` has the shape of `value`.
        """

    def chunk_size(self, like: Tensor) -> int | None:
        """Say how many elements a temporary on this device should hold, or None where a compiler fuses the work."""
