"""From images to detections, on any backend."""

import warnings
from collections.abc import Sequence
from typing import Self

import numpy as np

from yolosdk.backend import Backend, Network
from yolosdk.errors import ImageError, YoloSdkWarning
from yolosdk.formats import StoredModel, fold_batch_norm
from yolosdk.formats.quantized import QuantizedModel
from yolosdk.inference.candidates import find_candidates
from yolosdk.inference.detections import Detections
from yolosdk.inference.nms import MAX_CANDIDATES, suppress
from yolosdk.inference.options import DetectOptions
from yolosdk.inference.preprocess import Placement, fitting, place, preprocess
from yolosdk.spec import ModelSpec, Size, checked_input_size


class Detector:
    """A network with its model's preprocessing, decoding and NMS. Several threads may use one at once."""

    def __init__(self, spec: ModelSpec, network: Network) -> None:
        self.spec, self.network = spec, network
        self._names = spec.class_names
        self._checked_sizes = {spec.input_size}

    @classmethod
    def build(cls, stored: StoredModel, backend: Backend) -> Self:
        """Make the network for inference alone, with batch norm folded into the weights."""
        network = backend.build_network(*fold_batch_norm(stored.spec.graph, stored.complete().weights))
        if not isinstance(stored, QuantizedModel):
            return cls(stored.spec, network)
        quantized = network.in_int8(stored.ranges)
        if quantized is None:
            message = f"the backend {backend.name!r} runs this INT8 model in float32: use the backend 'onnx' for INT8"
            warnings.warn(message, YoloSdkWarning, stacklevel=2)
        return cls(stored.spec, quantized or network)

    def detect(self, images: Sequence[np.ndarray], options: DetectOptions | None = None) -> list[Detections]:
        """Detect in a batch of uint8 RGB images [H, W, C] of any sizes. No result depends on the other images."""
        options = options or DetectOptions()
        classes = options.class_ids(self._names)
        images = [self._checked(pixels) for pixels in images]
        placements = [self.placement(pixels.shape[:2], options) for pixels in images]
        batches: dict[Size, list[int]] = {}
        for index, placement in enumerate(placements):
            batches.setdefault(placement.canvas, []).append(index)
        found = {}
        for members in batches.values():
            heads = self._heads([images[index] for index in members], [placements[index] for index in members])
            for index, own in zip(members, heads, strict=True):
                found[index] = self._detections(own, placements[index], options, classes)
        return [found[index] for index in range(len(images))]

    def placement(self, image_size: Size, options: DetectOptions) -> Placement:
        """Say at which input size an image runs, and where in that input it lies."""
        spec, stride = self.spec, self.spec.detection.stride
        size = spec.input_size if options.imgsz is None else checked_input_size(options.imgsz, stride)
        placement = place(image_size, size, spec.preprocessing.fit, stride=stride if options.rect else None)
        if placement.canvas not in self._checked_sizes:
            spec.resized(placement.canvas)
            self._checked_sizes.add(placement.canvas)
        return placement

    def _checked(self, pixels: np.ndarray) -> np.ndarray:
        if not (isinstance(pixels, np.ndarray) and pixels.dtype == np.uint8 and pixels.ndim in (2, 3) and pixels.size):
            found = f"{pixels.dtype} {pixels.shape}" if isinstance(pixels, np.ndarray) else type(pixels).__name__
            raise ImageError(f"an image must be a uint8 array [H, W, C], but found {found}: read it with read_image")
        if pixels.shape[2:] == (self.spec.channels,):
            return pixels
        from yolosdk.data import read_image

        return read_image(pixels, channels=self.spec.channels)

    def _heads(self, images: list[np.ndarray], placements: list[Placement]) -> list[tuple[np.ndarray, ...]]:
        """Give each image's raw heads."""
        rules, heads = self.spec.preprocessing, []
        for pixels, placement in zip(images, placements, strict=True):
            bilinear = rules.interpolation != "gluoncv"
            own = self.network.run_pixels(pixels, rules, fitting(placement, rules.interpolation)) if bilinear else None
            if own is None:
                return list(zip(*self.network.run(preprocess(images, placements, rules)), strict=True))
            heads.append(tuple(head[0] for head in own))
        return heads

    def _detections(
        self, heads: Sequence[np.ndarray], placement: Placement, options: DetectOptions, classes: np.ndarray | None
    ) -> Detections:
        rules, (height, width) = self.spec.suppression, placement.image
        # One more than NMS takes, so that it can tell when some were left out.
        most = rules.max_candidates or MAX_CANDIDATES + 1
        xyxy, scores, class_ids = find_candidates(self.spec.detection, heads, options.conf, classes, most)
        if len(scores):
            xyxy = placement.to_image(xyxy)
            kept = suppress(
                xyxy,
                scores,
                class_ids,
                iou=rules.iou if options.iou is None else options.iou,
                agnostic=options.agnostic,
                distance_exponent=rules.distance_exponent,
                image_size=placement.image,
                max_candidates=rules.max_candidates,
                max_detections=options.max_detections or rules.max_detections,
            )
            xyxy = np.minimum(np.maximum(xyxy[kept], 0), np.array([width, height] * 2, np.float32))
            scores, class_ids = scores[kept], class_ids[kept]
        return Detections(xyxy, scores, class_ids, self._names, width=width, height=height)
