"""What runs a serialised model: ONNX Runtime, with its execution providers."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from yolosdk.errors import BackendError

PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
    "rocm": "MIGraphXExecutionProvider",
    "directml": "DmlExecutionProvider",
    "coreml": "CoreMLExecutionProvider",
}
NUMBERED = ("cuda", "tensorrt", "rocm", "directml")


@dataclass(frozen=True)
class Session:
    native: Any
    run: Callable[[dict[str, np.ndarray]], list[np.ndarray]]
    """From the inputs by name to the outputs in order. Several threads may call it at once."""


class Runtime(Protocol):
    """All that a network needs from whatever runs ONNX models."""

    resizes: bool
    """Whether an image is best resized by the network's first nodes, and run alone."""
    block: int
    """Channel counts are padded to multiples of this."""

    def load(self, model: bytes) -> Session: ...


class OnnxRuntime:
    def __init__(self, device: str) -> None:
        self._device, self.resizes = device, device == "cpu"
        self.block = _vector_width() if device == "cpu" else 1

    def load(self, model: bytes) -> Session:
        runtime, (kind, _, number) = _library(), self._device.partition(":")
        options = runtime.SessionOptions()
        options.log_severity_level = 3
        # It would keep a plan for every image size that it ever sees.
        options.enable_mem_pattern = False
        options.intra_op_num_threads = thread_limit()
        settings = {"device_id": number} if number else {}
        if kind == "cuda":
            settings |= {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}
        providers = [(PROVIDERS[kind], settings), *([] if kind == "cpu" else [PROVIDERS["cpu"]])]
        session = runtime.InferenceSession(model, options, providers=providers)
        if PROVIDERS[kind] not in session.get_providers():
            raise BackendError(f"ONNX Runtime cannot start on {self._device}: check its drivers, or use the device cpu")
        return Session(session, partial(session.run, [output.name for output in session.get_outputs()]))


def thread_limit() -> int:
    """Give the threads that one run may use, or 0 for the runtime's choice of one for each core."""
    if (wanted := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return int(wanted)
    # ONNX Runtime counts the machine's cores, though a container or a job may be given only some.
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    return allowed if allowed < (os.cpu_count() or 0) else 0


def available_devices() -> list[str]:
    providers = _library().get_available_providers()
    return [f"{kind}:0" if kind in NUMBERED else kind for kind, name in PROVIDERS.items() if name in providers]


@cache
def _library() -> ModuleType:
    # Its builds report usage to their maker, unless this is set before they load.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def _vector_width() -> int:
    """Give the floats in a vector register of an x86 processor, or else 1."""
    extensions = np.show_config("dicts")["SIMD Extensions"]
    found = {*extensions.get("baseline", ()), *extensions.get("found", ())}
    return 16 if found & {"AVX512F", "X86_V4"} else 8 if found & {"SSE2", "X86_V2", "X86_V3"} else 1
