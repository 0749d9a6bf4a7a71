"""The ONNX Runtime backend. It runs networks, and nothing else."""

from importlib.util import find_spec
from typing import Any

import numpy as np

from yolosdk.backend import Backend, BackendConfig, Network, Weights
from yolosdk.errors import BackendError
from yolosdk.spec import Graph
from yolosdk_onnx.network import OnnxNetwork
from yolosdk_onnx.openvino_runtime import OpenVinoRuntime
from yolosdk_onnx.runtime import NUMBERED, OnnxRuntime, available_devices


class OnnxBackend(Backend):
    name = "onnx"

    def __init__(self, config: BackendConfig) -> None:
        super().__init__(config)
        available = self.available_devices()
        wanted = config.devices[0] if config.devices else "cuda" if "cuda:0" in available else "cpu"
        kind, _, number = wanted.partition(":")
        if (f"{kind}:0" if kind in NUMBERED else kind) not in available:
            raise BackendError(f"the backend 'onnx' has no device {wanted!r}: use {', '.join(available)}")
        self.device = f"{kind}:{number or 0}" if kind in NUMBERED else kind
        if self.device != "cpu":
            self._try_device(fall_back=not config.devices)

    def __getattr__(self, name: str) -> Any:
        if name == "ops":
            raise BackendError("the backend 'onnx' only runs networks: use numpy or torch for targets and losses")
        raise AttributeError(name)

    def to_numpy(self, x: Any) -> np.ndarray:
        return np.asarray(x)

    def device_of(self, x: Any) -> str | None:
        return None

    def available_devices(self) -> list[str]:
        return available_devices() + (["openvino"] if find_spec("openvino") else [])

    def build_network(self, graph: Graph, weights: Weights) -> Network:
        return OnnxNetwork(graph, weights, OpenVinoRuntime() if self.device == "openvino" else OnnxRuntime(self.device))

    def _try_device(self, *, fall_back: bool) -> None:
        """A build lists its providers whether or not the machine has their hardware."""
        probe = Graph.model_validate({"input_shape": (1, 1, 1), "layers": [{"kind": "upsample"}]})
        try:
            self.build_network(probe, {}).run(np.zeros((1, 1, 1, 1), np.float32))
        except Exception as cause:
            if not fall_back:
                raise BackendError(f"the backend 'onnx' cannot use the device {self.device!r} ({cause})") from cause
            self.device = "cpu"
