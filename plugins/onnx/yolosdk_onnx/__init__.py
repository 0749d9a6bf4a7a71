"""The ONNX Runtime plugin. Its framework is imported only when the backend is chosen."""

from yolosdk.backend import Backend, BackendConfig, BackendInfo, hookimpl


@hookimpl
def yolosdk_backends() -> list[BackendInfo]:
    return [
        BackendInfo(
            name="onnx",
            requires=("onnx", "onnxruntime"),
            extra="onnx",
            load=_load,
            capabilities=("network",),
            priority=40,
            contract=1,
        )
    ]


def _load(config: BackendConfig) -> Backend:
    from yolosdk_onnx.backend import OnnxBackend

    return OnnxBackend(config)
