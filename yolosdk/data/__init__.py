"""Datasets, images and drawing.

Listing plugins imports this package, so each name is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from yolosdk.data.anchors import anchor_quality as anchor_quality
    from yolosdk.data.anchors import box_sizes as box_sizes
    from yolosdk.data.anchors import fit_anchors as fit_anchors
    from yolosdk.data.check import check_dataset as check_dataset
    from yolosdk.data.classes import ClassIndex as ClassIndex
    from yolosdk.data.classes import match_classes as match_classes
    from yolosdk.data.dataset import ANY_CLASS as ANY_CLASS
    from yolosdk.data.dataset import Dataset as Dataset
    from yolosdk.data.dataset import Sample as Sample
    from yolosdk.data.drawing import class_colour as class_colour
    from yolosdk.data.drawing import contact_sheet as contact_sheet
    from yolosdk.data.drawing import draw_boxes as draw_boxes
    from yolosdk.data.images import IMAGE_SUFFIXES as IMAGE_SUFFIXES
    from yolosdk.data.images import image_size as image_size
    from yolosdk.data.images import read_image as read_image
    from yolosdk.data.opening import DatasetReader as DatasetReader
    from yolosdk.data.opening import open_dataset as open_dataset
    from yolosdk.data.options import ReadOptions as ReadOptions
    from yolosdk.data.own import DatasetLike as DatasetLike
    from yolosdk.data.rows import read_rows as read_rows
    from yolosdk.data.source import Source as Source
    from yolosdk.data.writing import write_dataset as write_dataset

_MODULES = {
    "anchors": ("anchor_quality", "box_sizes", "fit_anchors"),
    "check": ("check_dataset",),
    "classes": ("ClassIndex", "match_classes"),
    "dataset": ("ANY_CLASS", "Dataset", "Sample"),
    "drawing": ("class_colour", "contact_sheet", "draw_boxes"),
    "images": ("IMAGE_SUFFIXES", "image_size", "read_image"),
    "opening": ("DatasetReader", "open_dataset"),
    "options": ("ReadOptions",),
    "own": ("DatasetLike",),
    "rows": ("read_rows",),
    "source": ("Source",),
    "writing": ("write_dataset",),
}
_MODULE_OF = {name: module for module, names in _MODULES.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
        return globals()[name]
