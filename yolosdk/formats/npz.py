"""NumPy's `.npz`, with the tensors under the names that checkpoints use."""

import math
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np

from yolosdk.backend import Weights
from yolosdk.errors import WeightsError
from yolosdk.formats.tensors import check_names
from yolosdk.spec import Graph

_HEADER_BYTES = 4096
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, MemoryError, OverflowError, SyntaxError,
           TokenError, TypeError)  # fmt: skip


def read_npz(path: Path, graph: Graph) -> Weights:
    """Names and sizes are checked before anything is unpacked."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
            check_names(graph, list(members), str(path))
            shapes, arrays = graph.tensor_shapes(), {}
            for name, member in members.items():
                if member.file_size > 8 * math.prod(shapes[name]) + _HEADER_BYTES:
                    raise WeightsError(
                        f"{path}: tensor {name}: expected the shape {shapes[name]}, found {member.file_size:,} bytes, "
                        "which is more: use the model that it was made for"
                    )
                with archive.open(member) as file:
                    arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
            return arrays
    except WeightsError:
        raise
    except _DAMAGE as cause:
        raise WeightsError(
            f"{path}: not a whole .npz of plain arrays ({cause!s:.200}): save it with np.savez"
        ) from None


def write_npz(path: Path, weights: Weights) -> None:
    with path.open("wb") as file:
        np.savez(file, **weights)  # type: ignore[arg-type]
