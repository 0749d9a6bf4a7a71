"""What a check is given: the backend under test, and the ways to feed and read it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from yolosdk.backend import Backend, Truths
from yolosdk.errors import BackendError
from yolosdk.ops import Tensor
from yolosdk_conformance.case import Skip
from yolosdk_conformance.compare import CLOSE, Axis, Tolerance, compare, require
from yolosdk_conformance.reference.targets import Label


@dataclass(frozen=True)
class Trial:
    backend: Backend
    on_device: Callable[[str], Backend]
    """Loads the same backend for another device."""

    def tensor(self, values: Any, dtype: Any = np.float32) -> Tensor:
        """Make a tensor from a copy, so that a faulty backend cannot spoil a later case."""
        return self.backend.ops.asarray(np.array(values, dtype, order="C"))

    def tensors(self, arrays: Sequence[np.ndarray]) -> list[Tensor]:
        return [self.tensor(array, array.dtype) for array in arrays]

    def truths(self, labels: Sequence[Sequence[Label]]) -> Truths:
        """Give truths as most callers do: one host array for each image."""
        rows = [np.array(image, np.float32).reshape(-1, 6) for image in labels]
        weights = [image[:, 5] for image in rows] if any((image[:, 5] != 1).any() for image in rows) else None
        return self.backend.truths([image[:, :4] for image in rows], [image[:, 4] for image in rows], weights=weights)

    def host(self, name: str, tensor: Tensor, dtype: Any = None) -> np.ndarray:
        """Fetch a result, which must lie on the backend's device, and have `dtype` if that is given."""
        device, own = self.backend.device_of(tensor), self.backend.device_of(self.tensor([0]))
        rule = "a result is the framework's own tensor, on the device of the inputs"
        require(device == own, f"the device of {name}", device or type(tensor).__name__, own, rule)
        array = np.array(self.backend.to_numpy(tensor))
        if dtype is not None:
            rule = "targets, losses and decoded boxes are float32; reorg and gradients keep the input's dtype"
            require(array.dtype == dtype, f"the dtype of {name}", array.dtype, np.dtype(dtype), rule)
        return array

    def expect(
        self,
        name: str,
        tensor: Tensor,
        expected: Any,
        tolerance: Tolerance = CLOSE,
        axes: Sequence[Axis] = (),
        rule: str | None = None,
    ) -> None:
        """Compare a float32 tensor with what it should hold."""
        array = self.host(name, tensor, np.float32)
        # Some frameworks have no tensors without axes.
        if np.ndim(expected) == 0 and array.shape == (1,):
            array = array[0]
        compare(name, array, expected, tolerance, axes, rule)

    def need_autodiff(self) -> None:
        """Skip on a backend that can differentiate nothing but the loss's `per_image`."""
        try:
            self.backend.vjp(lambda inputs: inputs[0] * 2, [self.tensor([1])], self.tensor([1]))
        except BackendError:
            raise Skip("the framework has no autodiff") from None
