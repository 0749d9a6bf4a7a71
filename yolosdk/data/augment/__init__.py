"""Augmentation, once for all backends. Importing this package does not import OpenCV."""

from yolosdk.data.augment.config import Augmentation

__all__ = ["Augmentation"]
