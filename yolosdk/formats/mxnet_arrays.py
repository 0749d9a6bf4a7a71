"""The file in which MXNet saves named arrays, read without MXNet.

Little-endian: a magic number and a reserved one, a count and the arrays, then a count and their names.
"""

import math
import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np

from yolosdk.errors import WeightsError
from yolosdk.files import StrPath

FILE_MAGIC = 0x112
ARRAY_V1, ARRAY_V2, ARRAY_V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
"""Version 2 adds a storage type, and version 3 allows a shape without axes."""
DTYPES = ("<f4", "<f8", "<f2", "u1", "<i4", "i1", "<i8", "?")
MAX_ARRAYS, MAX_AXES, MAX_NAME_BYTES = 65_536, 8, 4096


def read_mxnet_arrays(path: StrPath) -> dict[str, np.ndarray]:
    """Read what `mx.nd.save` wrote from a dictionary of dense arrays."""
    try:
        with Path(path).open("rb") as file:
            return _Reader(file, path).named_arrays()
    except OSError as cause:
        raise WeightsError(f"{path}: cannot be read ({cause.strerror}): check the path") from None


class _Reader:
    def __init__(self, file: BinaryIO, path: StrPath) -> None:
        self._file, self._path, self._size, self._place = file, path, Path(path).stat().st_size, "the header"

    def named_arrays(self) -> dict[str, np.ndarray]:
        if self._size < 8 or self._numbers("Q") != (FILE_MAGIC,):
            raise WeightsError(
                f"{self._path}: not an MXNet .params file ({self._size:,} bytes): if it is an archive, unpack it;"
                " if it is a web page or a Git LFS pointer, download the file itself"
            )
        _, count = self._numbers("2Q")
        if count > MAX_ARRAYS:
            raise self._damaged(f"{count:,} arrays are over the limit of {MAX_ARRAYS:,}")
        arrays = [self._array(f"array {number + 1} of {count}") for number in range(count)]
        self._place = "the names"
        if (names := self._numbers("Q")[0]) != count:
            raise WeightsError(f"{self._path}: {names:,} names for {count} arrays: save it with save_parameters")
        named = {self._name(): array for array in arrays}
        if len(named) < count:
            raise self._damaged("a name stands twice")
        if surplus := self._size - self._file.tell():
            raise self._damaged(f"{surplus:,} bytes are left over")
        return named

    def _array(self, place: str) -> np.ndarray:
        self._place = place
        (version,) = self._numbers("I")
        if version not in (ARRAY_V1, ARRAY_V2, ARRAY_V3):
            raise self._damaged(f"the version {version:#x} is unknown")
        if version != ARRAY_V1 and self._numbers("i") != (0,):
            raise WeightsError(f"{self._path}, {place}: it is sparse or empty: save dense, initialised parameters")
        (axes,) = self._numbers("I")
        if not (version != ARRAY_V3) <= axes <= MAX_AXES:
            raise self._damaged(f"it has {axes} axes")
        *shape, _, _, kind = self._numbers(f"{axes}q3i")  # The two that are passed over name a device.
        if min(shape, default=1) < 1 or not 0 <= kind < len(DTYPES):
            raise self._damaged(f"the shape {tuple(shape)} or the type {kind} is not valid")
        self._need(math.prod(shape) * np.dtype(DTYPES[kind]).itemsize)
        return np.fromfile(self._file, DTYPES[kind], math.prod(shape)).reshape(shape)

    def _name(self) -> str:
        (length,) = self._numbers("Q")
        if length > MAX_NAME_BYTES:
            raise self._damaged(f"a name has {length:,} bytes")
        self._need(length)
        return self._file.read(length).decode(errors="replace")

    def _numbers(self, codes: str) -> tuple[int, ...]:
        layout = struct.Struct(f"<{codes}")
        self._need(layout.size)
        return layout.unpack(self._file.read(layout.size))

    def _need(self, size: int) -> None:
        if (end := self._file.tell() + size) > self._size:
            raise self._damaged(f"expected {end:,} bytes or more, found {self._size:,}")

    def _damaged(self, problem: str) -> WeightsError:
        return WeightsError(
            f"{self._path}, {self._place}: {problem}: the file is cut short or damaged, so copy it again"
        )
