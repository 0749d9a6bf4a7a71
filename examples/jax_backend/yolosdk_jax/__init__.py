"""A JAX backend for yolosdk. JAX is imported only when the backend is chosen."""

from yolosdk.backend import Backend, BackendConfig, BackendInfo, hookimpl


@hookimpl
def yolosdk_backends() -> list[BackendInfo]:
    return [BackendInfo(name="jax", requires=("jax",), load=_load, capabilities=("ops",), contract=1)]


def _load(config: BackendConfig) -> Backend:
    from yolosdk_jax.backend import JaxBackend

    return JaxBackend(config)
