"""OpenVINO on the CPU, as the device `openvino`."""

import sys
import threading
from functools import cache
from typing import Any

import numpy as np

from yolosdk_onnx.runtime import Session, thread_limit

CONVERTER = "openvino.tools.ovc"


class OpenVinoRuntime:
    resizes = False
    block = 1

    def load(self, model: bytes) -> Session:
        # Left alone, it computes in bfloat16 where the processor can, and pins threads to cores.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
        core, own = _core(), threading.local()
        compiled = core.compile_model(
            core.read_model(model), "CPU", settings | {"INFERENCE_NUM_THREADS": thread_limit()}
        )

        def run(inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
            if not hasattr(own, "request"):
                own.request = compiled.create_infer_request()
            return list(own.request.infer(inputs, share_inputs=True).to_tuple())

        return Session(compiled, run)


@cache
def _core() -> Any:
    # The package imports its converter if it can, and that import sends a usage event. The runtime sends none.
    modules: dict[str, Any] = sys.modules
    modules.setdefault(CONVERTER, None)
    try:
        import openvino
    finally:
        if modules[CONVERTER] is None:
            del modules[CONVERTER]
    return openvino.Core()
