"""Writes a network section by section. Each method gives the number of the last layer that it added."""

from yolosdk.spec.cfg.sections import section_text

Anchors = tuple[tuple[float, float], ...]
"""(width, height) in pixels."""


class Builder:
    def __init__(self, classes: int, anchors: Anchors, masks: tuple[tuple[int, ...], ...], width: float) -> None:
        self._classes, self._anchors, self._masks, self._width = classes, anchors, masks, width
        self._sections: list[str] = []

    def text(self) -> str:
        return "\n".join(self._sections)

    def add(self, name: str, /, **keys: object) -> int:
        self._sections.append(section_text(name, keys))
        return len(self._sections) - 2

    def conv(
        self, filters: int, size: int, stride: int = 1, activation: str = "leaky", *, depthwise: bool = False
    ) -> int:
        """With batch norm. The filters are scaled by the width, to a multiple of 8."""
        filters = 8 * max(1, round(filters * self._width / 8))
        groups = filters if depthwise else 1
        shape = {"filters": filters, "size": size, "stride": stride, "groups": groups}
        return self.add("convolutional", **shape, pad=1, batch_normalize=1, activation=activation)

    def alternate(self, filters: int, count: int) -> int:
        """Convolutions that are 1x1 with `filters`, and 3x3 with twice as many, by turns."""
        return [self.conv(2 * filters, 3) if step % 2 else self.conv(filters, 1) for step in range(count)][-1]

    def residual(self, inner: int, filters: int, activation: str = "leaky") -> int:
        self.conv(inner, 1, activation=activation)
        self.conv(filters, 3, activation=activation)
        return self.add("shortcut", **{"from": -3})

    def pool(self, size: int = 2, stride: int = 2) -> int:
        return self.add("maxpool", size=size, stride=stride)

    def route(self, *layers: int, **keys: int) -> int:
        return self.add("route", layers=layers, **keys)

    def upsample(self, filters: int) -> int:
        self.conv(filters, 1)
        return self.add("upsample", stride=2)

    def pyramid_pool(self, source: int) -> int:
        """Join `source`, which must be the last layer, with three poolings of it."""
        pools = [self.pool(5, 1)]
        for size in (9, 13):
            self.route(source)
            pools.append(self.pool(size, 1))
        return self.route(*reversed(pools), source)

    def yolo(self, level: int, **keys: object) -> int:
        """Add a prediction and its head. Level 0 is the finest."""
        self._prediction(level)
        return self._head("yolo", mask=self._masks[level], anchors=self._anchors, ignore_thresh=0.7, jitter=0.3, **keys)

    def region(self, stride: int, **keys: object) -> int:
        self._prediction(0)
        cells = [side / stride for anchor in self._anchors for side in anchor]
        return self._head("region", anchors=cells, softmax=1, bias_match=1, object_scale=5, thresh=0.6, **keys)

    def _prediction(self, level: int) -> int:
        return self.add("convolutional", filters=len(self._masks[level]) * (5 + self._classes), activation="linear")

    def _head(self, name: str, /, **keys: object) -> int:
        return self.add(name, classes=self._classes, num=len(self._anchors), **keys)
