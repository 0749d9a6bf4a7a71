"""The backend contract, and the choice of a backend. A plugin needs only the names listed here."""

from yolosdk.backend.base import Backend
from yolosdk.backend.contract import BackendConfig
from yolosdk.backend.hooks import CONTRACT, BackendInfo, Capability, hookimpl
from yolosdk.backend.interpreter import Binary, Interpreter, LayerOps, Unary
from yolosdk.backend.memory import host_buffer
from yolosdk.backend.network import Fitting, Network, Weights
from yolosdk.backend.results import RegionLoss, Targets
from yolosdk.backend.selection import backend_info, get_backend, list_backends
from yolosdk.backend.step import Cluster, Optimizer, StepConfig, TrainStep
from yolosdk.backend.truths import Truths

__all__ = [
    "CONTRACT", "Backend", "BackendConfig", "BackendInfo", "Binary", "Capability", "Cluster", "Fitting", "Interpreter",
    "LayerOps", "Network", "Optimizer", "RegionLoss", "StepConfig", "Targets", "TrainStep", "Truths", "Unary",
    "Weights", "backend_info", "get_backend", "hookimpl", "host_buffer", "list_backends",
]  # fmt: skip
