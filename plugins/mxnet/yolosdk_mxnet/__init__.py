"""The MXNet plugin. Its framework is imported only when the backend is chosen."""

from yolosdk.backend import Backend, BackendConfig, BackendInfo, hookimpl


@hookimpl
def yolosdk_backends() -> list[BackendInfo]:
    return [
        BackendInfo(
            name="mxnet",
            requires=("mxnet",),
            extra="mxnet",
            load=_load,
            capabilities=("ops", "network", "train"),
            priority=10,
            contract=1,
        )
    ]


def _load(config: BackendConfig) -> Backend:
    from yolosdk_mxnet.backend import MxnetBackend

    return MxnetBackend(config)
