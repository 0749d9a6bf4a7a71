"""The result for one image, the same on every backend."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from yolosdk.errors import ImageError

if TYPE_CHECKING:
    from PIL.Image import Image


@dataclass(frozen=True, eq=False)
class Detections:
    """What was found in one image, best first. Index it like an array: `found[found.confidence > 0.5]`."""

    xyxy: np.ndarray
    """float32 [N, 4], in the original image's pixels."""
    confidence: np.ndarray
    """float32 [N]: objectness times class probability."""
    class_id: np.ndarray
    """int64 [N]. A box that passes for several classes has a row for each."""
    names: tuple[str, ...] = field(default=(), repr=False)
    """The names of all the model's classes."""
    source: str = ""
    width: int = 0
    height: int = 0
    frame: int | None = None
    """In a video, counted from 0."""
    time: float | None = None
    """In a video, in seconds."""
    skipped: int = 0
    """The frames of a live source that were passed over since the result before."""
    image: np.ndarray | Callable[[], np.ndarray] | None = field(default=None, repr=False)
    """uint8 [H, W, C], or a function that reads it again."""

    def __post_init__(self) -> None:
        count = len(self.confidence)
        shapes = self.xyxy.shape, self.confidence.shape, self.class_id.shape
        if shapes != ((count, 4), (count,), (count,)):
            raise ValueError(f"xyxy, confidence and class_id must be [N, 4], [N] and [N], but are {shapes}")

    def __len__(self) -> int:
        return len(self.confidence)

    def __getitem__(self, which: Any) -> Self:
        """Select by a mask, a slice, an index or several."""
        rows = np.atleast_1d(np.arange(len(self))[which])
        return replace(self, xyxy=self.xyxy[rows], confidence=self.confidence[rows], class_id=self.class_id[rows])

    @property
    def class_name(self) -> list[str]:
        """Each detection's class, by name."""
        return [self.names[index] if self.names else str(index) for index in self.class_id.tolist()]

    def plot(self, image: Any = None, *, side: int | None = None) -> "Image":
        """Draw the boxes on a copy of their own image, or of the one given, scaled to fit `side` pixels if set."""
        from yolosdk.data import draw_boxes, read_image

        if image is None:
            image = self.image() if callable(self.image) else self.image
        if image is None:
            raise ImageError("these detections do not hold their image: pass it, as in found.plot(image)")
        labels = [f"{name} {score:.2f}" for name, score in zip(self.class_name, self.confidence, strict=True)]
        return draw_boxes(read_image(image), self.xyxy, self.class_id, labels, side=side)

    def to_json(self) -> dict[str, Any]:
        """Give the line of `predict --json`, as plain values."""
        boxes, scores = self.xyxy.astype(float).round(3).tolist(), self.confidence.astype(float).round(6).tolist()
        rows = zip(boxes, scores, self.class_id.tolist(), self.class_name, strict=True)
        moment = {} if self.frame is None else {"frame": self.frame, "time": self.time}
        moment |= {"skipped": self.skipped} if self.skipped else {}
        found = [dict(zip(("xyxy", "confidence", "class_id", "class_name"), row, strict=True)) for row in rows]
        return {"source": self.source, "width": self.width, "height": self.height, **moment, "detections": found}
