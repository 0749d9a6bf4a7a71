"""pjreddie's Darknet as an oracle and a peer, through Debian's `libdarknet.so` (amd64, CPU).

Each public function runs in a child process, because the library logs to the C streams and ends the process on a cfg
that it dislikes. Images and heads are float32 [B, C, H, W]. Truths are what `darknet_truths` gives.
"""

import ctypes
import functools
import inspect
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

LIBRARY = Path("/usr/lib/darknet/libdarknet.so")
_Floats = ctypes.POINTER(ctypes.c_float)
_REGION_ROWS = 30


def _struct(size: int, **fields: tuple[int, Any]) -> Any:
    """Declare a C struct by its size, and the offsets of the fields that are needed."""
    layout, end = [], 0
    for name, (offset, kind) in fields.items():
        layout += [(f"before_{name}", ctypes.c_char * (offset - end)), (name, kind)]
        end = offset + ctypes.sizeof(kind)
    return type("Struct", (ctypes.Structure,), {"_fields_": [*layout, ("rest", ctypes.c_char * (size - end))]})


_int = ctypes.c_int
_Layer = _struct(
    1184, forward=(16, ctypes.c_void_p), outputs=(88, _int), truths=(104, _int), out_h=(120, _int), out_w=(124, _int),
    out_c=(128, _int), delta=(608, _Floats), output=(616, _Floats),
)  # fmt: skip
_Network = _struct(
    272, n=(0, _int), batch=(4, _int), seen=(8, ctypes.POINTER(ctypes.c_size_t)), layers=(32, ctypes.POINTER(_Layer)),
    input=(216, _Floats), truth=(224, _Floats), delta=(232, _Floats), train=(248, _int),
)  # fmt: skip


def darknet_truths(
    boxes: Sequence[np.ndarray], classes: Sequence[np.ndarray], input_size: tuple[int, int]
) -> np.ndarray:
    """Turn each image's xyxy pixels into [B, M, 5] rows of (x, y, w, h, class) in fractions, padded with zeros."""
    truths, sides = np.zeros((len(boxes), max(map(len, boxes)), 5), np.float32), np.array(input_size[::-1])
    for rows, xyxy, ids in zip(truths, boxes, classes, strict=True):
        low, high = np.reshape(xyxy, (-1, 2, 2)).transpose(1, 0, 2) / sides
        rows[: len(ids)] = np.column_stack([(low + high) / 2, high - low, ids])
    return truths


def _in_child(function: Callable[..., Any]) -> Callable[..., Any]:
    """Arguments and the result are arrays, numbers, paths, or lists of those."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        given = inspect.signature(function).bind(*arguments, **keywords).arguments
        with tempfile.TemporaryDirectory() as folder:
            _save(Path(folder, "arguments.npz"), given)
            command = [sys.executable, __file__, function.__name__, folder]
            child = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=False)
            if child.returncode or not Path(folder, "result.npz").exists():
                raise RuntimeError(f"Darknet ended with {child.returncode}:\n{child.stderr[-2000:].decode()}")
            return _load(Path(folder, "result.npz"))["result"]

    return call


@_in_child
def reorg(x: np.ndarray, stride: int) -> np.ndarray:
    """Give what `reorg_cpu` makes of `x`."""
    batch, channels, height, width = x.shape
    moved = np.zeros((batch, channels * stride**2, height // stride, width // stride), np.float32)
    _library().reorg_cpu(_pointer(x), width, height, channels, batch, stride, 0, _pointer(moved))
    return moved


@_in_child
def forward(cfg: Path, weights: Path, images: np.ndarray, layers: Sequence[int]) -> list[np.ndarray]:
    """Give the outputs of `layers`, at the size of `images`. The raw head is the output of the layer before a head."""
    net = _open(cfg, weights, batch=len(images), height=images.shape[2], width=images.shape[3])
    pointer = _pointer(images)
    net.input, net.train = pointer, 0
    _library().forward_network(ctypes.byref(net))
    return [_read(net, net.layers[index], "output") for index in layers]


@_in_child
def head_gradients(cfg: Path, heads: list[np.ndarray], truths: np.ndarray, seen: int = 1 << 20) -> list[np.ndarray]:
    """Give the gradient of the loss, summed over the images, for each raw head. The cfg's size is the input's.

    For `[region]` this is the gradient of Darknet's GPU code, since the CPU code passes none down.
    """
    net, layers, run = _head_runner(cfg, heads, truths, seen)
    run()
    gradients = [-_read(net, layer, "delta").reshape(head.shape) for layer, head in zip(layers, heads, strict=True)]
    for layer, gradient in zip(layers, gradients, strict=True):
        if layer.truths == 5 * _REGION_ROWS:
            shape = (len(gradient), -1, 5 + _classes(cfg), *gradient.shape[2:])
            y = _read(net, layer, "output").reshape(shape)[:, :, [0, 1, 4]]
            gradient.reshape(shape)[:, :, [0, 1, 4]] *= y * (1 - y)
    return gradients


@_in_child
def time_heads(cfg: Path, heads: list[np.ndarray], truths: np.ndarray, calls: int, seen: int = 1 << 20) -> np.ndarray:
    """Give the milliseconds of each of `calls` runs of all head layers: activation, targets, cost and delta."""
    run, times = _head_runner(cfg, heads, truths, seen)[2], []
    for _ in range(calls):
        start = time.perf_counter()
        run()
        times.append(1000 * (time.perf_counter() - start))
    return np.array(times)


@_in_child
def learning_rates(cfg: Path, updates: Sequence[int]) -> np.ndarray:
    """Give `get_current_rate` at each of these updates, of which the first is number 1."""
    net, rates = _open(cfg, None, batch=1), []
    for update in updates:
        net.seen[0] = update
        rates.append(_library().get_current_rate(ctypes.byref(net)))
    return np.array(rates)


@_in_child
def train(cfg: Path, weights: Path, images: list[np.ndarray], truths: list[np.ndarray], out: Path) -> np.ndarray:
    """Run `train_network_datum` on each mini-batch, under the cfg's batch and subdivisions, and save to `out`.

    Gives the costs. Darknet's CPU gradients are wrong below a `[region]`, and around a 1x1 convolution in a
    residual block.
    """
    net, costs = _open(cfg, weights), []
    for batch, rows in zip(images, truths, strict=True):
        if len(batch) != net.batch:
            raise ValueError(f"the cfg's mini-batch has {net.batch} images, not {len(batch)}")
        # A first layer that pools writes to the network's delta without asking whether there is one.
        pointers = [_pointer(x) for x in (batch, _padded(rows, net.layers[net.n - 1]), np.zeros_like(batch))]
        net.input, net.truth, net.delta = pointers
        costs.append(_library().train_network_datum(ctypes.byref(net)))
    _library().save_weights(ctypes.byref(net), str(out).encode())
    return np.array(costs)


def _head_runner(cfg: Path, heads: list[np.ndarray], truths: np.ndarray, seen: int) -> tuple[Any, list[Any], Any]:
    net = _open(cfg, None, batch=len(truths))
    net.seen[0], net.train = seen, 1
    layers = [layer for layer in net.layers[: net.n] if layer.truths]
    if [layer.outputs for layer in layers] != [head[0].size for head in heads]:
        raise ValueError("the heads do not fit the cfg")
    calls = [
        (
            ctypes.CFUNCTYPE(None, _Layer, _Network)(layer.forward),
            layer,
            _pointer(head),
            _pointer(_padded(truths, layer)),
        )
        for layer, head in zip(layers, heads, strict=True)
    ]

    def run() -> None:
        for function, layer, net.input, net.truth in calls:
            function(layer, net)

    return net, layers, run


@functools.cache
def _library() -> Any:
    library = ctypes.CDLL(str(LIBRARY))
    library.load_network.restype = ctypes.POINTER(_Network)
    library.get_current_rate.restype = library.train_network_datum.restype = ctypes.c_float
    return library


def _open(cfg: Path, weights: Path | None, **net_keys: int) -> Any:
    """Of two equal keys the first wins, so `net_keys` go right after `[net]`."""
    net_keys |= {"subdivisions": 1} if "batch" in net_keys else {}
    lines = "".join(f"\n{key}={value}" for key, value in net_keys.items())
    with tempfile.NamedTemporaryFile("w", suffix=".cfg") as changed:
        changed.write(Path(cfg).read_text().replace("[net]", f"[net]{lines}", 1))
        changed.flush()
        return _library().load_network(changed.name.encode(), weights and str(weights).encode(), 0).contents


def _classes(cfg: Path) -> int:
    stated = re.search(r"^classes\s*=\s*(\d+)", Path(cfg).read_text(), re.MULTILINE)
    return int(stated[1]) if stated else 20


def _padded(truths: np.ndarray, layer: Any) -> np.ndarray:
    """Raises if an image has more truths than Darknet has rows."""
    return np.pad(truths, [(0, 0), (0, layer.truths // 5 - truths.shape[1]), (0, 0)])


def _pointer(array: np.ndarray) -> Any:
    """The pointer keeps its array alive, but a copy of it in a struct does not."""
    return np.ascontiguousarray(array, np.float32).ctypes.data_as(_Floats)


def _read(net: Any, layer: Any, field: str) -> np.ndarray:
    shape = layer.out_c, layer.out_h, layer.out_w
    values = np.ctypeslib.as_array(getattr(layer, field), (net.batch, layer.outputs)).copy()
    return values.reshape(net.batch, *(shape if np.prod(shape) == layer.outputs else (-1, 1, 1)))


def _save(path: Path, values: dict[str, Any]) -> None:
    arrays = {}
    for name, value in values.items():
        if isinstance(value, list | tuple | range):
            arrays |= {f"{name}/{place}": item for place, item in enumerate(value)}
        else:
            arrays[name] = str(value) if isinstance(value, Path) else value
    np.savez(path, **arrays)


def _load(path: Path) -> dict[str, Any]:
    values: dict[str, Any] = {}
    with np.load(path) as arrays:
        for key, array in arrays.items():
            name, in_list, _ = key.partition("/")
            value = array if array.ndim else array.item()
            if in_list:
                values.setdefault(name, []).append(value)
            else:
                values[name] = value
    return values


if __name__ == "__main__":
    _function, _folder = globals()[sys.argv[1]].__wrapped__, Path(sys.argv[2])
    _save(_folder / "result.npz", {"result": _function(**_load(_folder / "arguments.npz"))})
