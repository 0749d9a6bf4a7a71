"""The PyTorch plugin. Its framework is imported only when the backend is chosen."""

from yolosdk.backend import Backend, BackendConfig, BackendInfo, hookimpl


@hookimpl
def yolosdk_backends() -> list[BackendInfo]:
    return [
        BackendInfo(
            name="torch",
            requires=("torch",),
            extra="torch",
            load=_load,
            capabilities=("ops", "network", "train"),
            priority=30,
            contract=1,
        )
    ]


def _load(config: BackendConfig) -> Backend:
    from yolosdk_torch.backend import TorchBackend

    return TorchBackend(config)
