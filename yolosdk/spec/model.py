"""The whole description of a model, apart from its weights."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from yolosdk.files import StrPath
from yolosdk.spec.base import Fraction, Frozen, Size
from yolosdk.spec.detection import DetectionSpec, checked_input_size
from yolosdk.spec.graph import Graph, LayerError, Shape
from yolosdk.spec.layers import Output
from yolosdk.spec.schedule import CfgTraining

DialectName = Literal["pjreddie", "alexeyab", "gluoncv", "opencv"]


class Preprocessing(Frozen):
    """From an RGB image to the network's input: resize, then (pixel / 255 - mean) / std."""

    fit: Literal["stretch", "letterbox"] = "stretch"
    """A letterbox keeps the aspect, floors the shorter side and the offset, and is filled with 0.5 before `mean`."""
    interpolation: Literal["aligned", "opencv", "gluoncv"] = "aligned"
    """Darknet's bilinear (aligned corners); OpenCV's bilinear; or cubic to enlarge, area to shrink, else bilinear."""
    mean: tuple[float, float, float] = (0, 0, 0)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (1, 1, 1)

    def affine(self, channels: int) -> tuple[list[float], list[float]]:
        """Give each channel's factor and offset, from pixels of 0 to 255 to the network's input."""
        pairs = list(zip(self.mean, self.std, strict=True))[:channels]
        return [1 / (255 * std) for _, std in pairs], [-mean / std for mean, std in pairs]


class Suppression(Frozen):
    """Greedy NMS within each class."""

    iou: Fraction = 0.45
    distance_exponent: PositiveFloat | None = None
    """If set, IoU - (squared centre distance / squared diagonal of the enclosing box) ^ this is compared, with
    boxes in fractions of the image."""
    max_candidates: PositiveInt | None = None
    max_detections: PositiveInt | None = None


class ModelSpec(Frozen):
    graph: Graph
    detection: DetectionSpec
    preprocessing: Preprocessing = Field(default_factory=Preprocessing)
    suppression: Suppression = Field(default_factory=Suppression)
    names: tuple[str, ...] | None = None
    training: CfgTraining = Field(default_factory=CfgTraining)
    trained_on: str | None = None
    """The fingerprint of the labels that yolosdk trained it on. A run resumes only on those, and they are not scored
    by default."""
    dialect: DialectName = "alexeyab"
    """Where the values came from, for reports and for writing a cfg. No computation asks."""

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        classes = self.detection.num_classes
        if self.names is not None and len(self.names) != classes:
            raise ValueError(f"there are {len(self.names)} names for {classes} classes: give one name for each class")
        outputs = [index for index, layer in enumerate(self.graph.layers) if isinstance(layer, Output)]
        if len(outputs) != len(self.detection.heads):
            raise ValueError(f"the network has {len(outputs)} outputs for {len(self.detection.heads)} heads")
        shapes = self.graph.shapes()
        for index, expected in zip(outputs, self.detection.head_shapes(self.input_size), strict=True):
            if shapes[index] != expected:
                raise LayerError(index, f"expected {Shape(*expected)} for this head, found {shapes[index]}")
        return self

    @staticmethod
    def preset(
        name: str,
        *,
        num_classes: int = 80,
        anchors: Sequence[Sequence[float]] | None = None,
        dialect: str | None = None,
        width: float = 1,
    ) -> "ModelSpec":
        """Generate a built-in architecture. `anchors` are in pixels; `width` scales the number of filters."""
        from yolosdk.spec.architectures import build_architecture

        return build_architecture(name, num_classes=num_classes, anchors=anchors, dialect=dialect, width=width)

    @staticmethod
    def from_cfg(path: StrPath, *, dialect: str | None = None) -> "ModelSpec":
        """Read a Darknet cfg, as `alexeyab` unless told otherwise."""
        from yolosdk.spec.cfg import read_cfg

        return read_cfg(path, dialect=dialect)

    @property
    def channels(self) -> int:
        return self.graph.input_shape[0]

    @property
    def input_size(self) -> Size:
        return self.graph.input_shape[1:]

    @property
    def class_names(self) -> tuple[str, ...]:
        """The names, or else the classes' numbers."""
        return self.names or tuple(map(str, range(self.detection.num_classes)))

    def resized(self, input_size: Size | int) -> Self:
        """Copy with another input size."""
        size = checked_input_size(input_size, self.detection.stride)
        self.graph.shapes(size)
        return self.replace(graph=self.graph.replace(input_shape=(self.channels, *size)))
