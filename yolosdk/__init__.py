"""Exact and fast YOLO detectors in any framework."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from yolosdk.errors import YoloSdkError, YoloSdkWarning

if TYPE_CHECKING:
    from yolosdk.backend import get_backend
    from yolosdk.inference import Detections
    from yolosdk.model import Model, load

__version__ = "0.1.0"
__all__ = ["Detections", "Model", "YoloSdkError", "YoloSdkWarning", "get_backend", "load"]

# Imported on first use, so that `import yolosdk` and `yolosdk --help` stay quick.
_HOMES = {"Detections": "inference", "Model": "model", "get_backend": "backend", "load": "model"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'yolosdk' has no attribute {name!r}")
    return getattr(import_module(f"yolosdk.{_HOMES[name]}"), name)
