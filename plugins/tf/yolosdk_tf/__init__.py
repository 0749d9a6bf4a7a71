"""The TensorFlow plugin. Its framework is imported only when the backend is chosen."""

from yolosdk.backend import Backend, BackendConfig, BackendInfo, hookimpl


@hookimpl
def yolosdk_backends() -> list[BackendInfo]:
    return [
        BackendInfo(
            name="tf",
            requires=("tensorflow",),
            extra="tf",
            load=_load,
            capabilities=("ops", "network", "train"),
            priority=20,
            contract=1,
        )
    ]


def _load(config: BackendConfig) -> Backend:
    from yolosdk_tf.backend import TensorFlowBackend

    return TensorFlowBackend(config)
