"""From images and video to detections."""

from typing import TYPE_CHECKING, Any

from yolosdk.inference.detections import Detections
from yolosdk.inference.detector import Detector
from yolosdk.inference.nms import suppress
from yolosdk.inference.options import DetectOptions

if TYPE_CHECKING:
    from yolosdk.inference.stream import predict

__all__ = ["DetectOptions", "Detections", "Detector", "predict", "suppress"]


def __getattr__(name: str) -> Any:
    """Sources and their readers are imported only by those who predict from them."""
    if name != "predict":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from yolosdk.inference.stream import predict

    return predict
