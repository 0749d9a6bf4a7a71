"""Choosing and loading a backend."""

import os
import shutil
from importlib.util import find_spec
from typing import Literal

from yolosdk.backend.base import Backend
from yolosdk.backend.contract import BackendConfig
from yolosdk.backend.hooks import CONTRACT, BackendInfo, Capability, registered
from yolosdk.config import read_config
from yolosdk.errors import BackendError, YoloSdkError, suggest
from yolosdk.files import StrPath

JOBS: dict[Capability, str] = {"ops": "compute targets and losses", "network": "run networks", "train": "train"}


def get_backend(
    name: str | None = None,
    *,
    device: str | None = None,
    compile: bool | Literal["auto"] | None = None,
    config: StrPath | None = None,
    needs: Capability | None = None,
) -> Backend:
    """Load a backend: the named one, else the config file's, else `YOLOSDK_BACKEND`, else the best one installed.

    Args:
        device: `cpu`, `cuda`, `cuda:1`, or several with commas for training. By default, a GPU if there is one.
        compile: Whether to compile targets and loss. By default (`auto`), once there is enough work to repay it.
        needs: What the backend must be able to do. Without a name, the default is `ops`.
    """
    options = read_config(config) if config is not None else {}
    settings = BackendConfig(
        device=device or options.get("device"), compile=options.get("compile", "auto") if compile is None else compile
    )
    name = name or options.get("backend") or os.environ.get("YOLOSDK_BACKEND")
    if not name:
        return _load_best(settings, needs or "ops")
    info = backend_info(str(name))
    if needs is not None and needs not in info.capabilities:
        able = ", ".join(other.name for other in list_backends() if needs in other.capabilities)
        raise BackendError(f"the backend {name!r} cannot {JOBS[needs]}: use one of {able}")
    return _load(info, settings)


def list_backends() -> list[BackendInfo]:
    """List every registered backend, installed or not, the preferred ones first."""
    return sorted(registered("yolosdk_backends").entries, key=lambda info: (-info.priority, info.name))


def backend_info(name: str) -> BackendInfo:
    known = {info.name: info for info in list_backends()}
    if name in known:
        return known[name]
    if failure := registered("yolosdk_backends").failures.get(name):
        raise BackendError(f"the plugin {name!r} failed to register ({failure}): reinstall or update it")
    raise BackendError(f"unknown backend {name!r}: {suggest(name, known)}")


def install_command(info: BackendInfo) -> str:
    return f'pip install ".[{info.extra}]"' if info.extra else f"pip install {' '.join(info.requires)}"


def missing_modules(info: BackendInfo) -> list[str]:
    return [module for module in info.requires if find_spec(module) is None]


def _load(info: BackendInfo, settings: BackendConfig) -> Backend:
    if info.contract != CONTRACT:
        raise BackendError(
            f"the backend {info.name!r} was built for contract version {info.contract}, and this yolosdk has version"
            f" {CONTRACT}: update the older of the two"
        )
    if missing := missing_modules(info):
        raise BackendError(f"the backend {info.name!r} needs {' and '.join(missing)}: run {install_command(info)}")
    try:
        return info.load(settings)
    except YoloSdkError:
        raise
    except Exception as cause:
        raise BackendError(
            f"the backend {info.name!r} failed to load ({type(cause).__name__}: {cause}): reinstall it with"
            f" {install_command(info)}"
        ) from cause


def _load_best(settings: BackendConfig, needs: Capability) -> Backend:
    # The best runner on a CPU is often built without CUDA, beside a framework that has it.
    seeks_gpu = needs == "network" and not settings.devices and shutil.which("nvidia-smi") is not None
    on_cpu, problems = None, []
    for info in list_backends():
        if needs in info.capabilities:
            try:
                backend = _load(info, settings)
            except BackendError as problem:
                problems.append(f"\n  {problem}")
                continue
            if not seeks_gpu or backend.device != "cpu":
                return backend
            on_cpu = on_cpu or backend
    if on_cpu:
        return on_cpu
    raise BackendError(f"no installed backend can {JOBS[needs]}:{''.join(problems)}")
