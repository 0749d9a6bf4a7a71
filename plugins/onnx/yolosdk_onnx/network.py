"""A graph as sessions of a runtime. Each is made when it is first needed, and serves every batch and size."""

from collections.abc import Sequence
from threading import Lock
from typing import Any

import numpy as np

from yolosdk.backend import Fitting, Network, Weights
from yolosdk.formats import onnx_network
from yolosdk.spec import Graph, Preprocessing
from yolosdk_onnx.runtime import Runtime, Session

CACHED_SESSIONS = 4


class OnnxNetwork(Network):
    def __init__(
        self, graph: Graph, weights: Weights, runtime: Runtime, ranges: Sequence[tuple[float, float]] | None = None
    ) -> None:
        self.graph, self._runtime, self._ranges = graph, runtime, ranges
        self._lock = Lock()
        self._sessions: dict[Any, Session] = {}
        self.assign(weights)

    @property
    def native(self) -> Any:
        """The runtime's session, from `images`, normalised float32 [B, H, W, C], to the raw heads."""
        return self._session(None, None).native

    def run(self, images: np.ndarray, layers: Sequence[int] | None = None) -> list[np.ndarray]:
        session = self._session(None if layers is None else tuple(layers), None)
        return session.run({"images": np.ascontiguousarray(images, np.float32)})

    def run_pixels(self, pixels: np.ndarray, rules: Preprocessing, fitting: Fitting) -> list[np.ndarray] | None:
        if not self._runtime.resizes:
            return None
        inputs = fitting._asdict()
        if rules.fit != "letterbox":
            del inputs["margins"]
        # Of a tall image, most rows are never read.
        if len(pixels) > fitting.rows.size:
            pixels, inputs["rows"] = pixels[fitting.rows.ravel()], np.arange(fitting.rows.size).reshape(-1, 2)
        return self._session(None, rules).run({"pixels": np.ascontiguousarray(pixels), **inputs})

    def in_int8(self, ranges: Sequence[tuple[float, float]]) -> Network:
        return OnnxNetwork(self.graph, self._weights, self._runtime, ranges)

    def weights(self) -> Weights:
        return {name: values.copy() for name, values in self._weights.items()}

    def assign(self, weights: Weights) -> None:
        own = {name: np.array(weights[name], np.float32) for name in self.graph.tensor_shapes()}
        with self._lock:
            self._weights, self._sessions = own, {}

    def _session(self, layers: tuple[int, ...] | None, rules: Preprocessing | None) -> Session:
        with self._lock:
            if (session := self._sessions.get((layers, rules))) is None:
                if len(self._sessions) == CACHED_SESSIONS:
                    del self._sessions[next(iter(self._sessions))]
                options = {"layers": layers, "preprocessing": rules, "ranges": self._ranges}
                model = onnx_network(self.graph, self._weights, block=self._runtime.block, **options)
                session = self._sessions[layers, rules] = self._runtime.load(model)
            return session
