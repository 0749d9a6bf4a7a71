"""Registers the built-in dataset readers. This module is imported whenever backends are listed, so it stays light."""

from typing import TYPE_CHECKING

from yolosdk.backend.hooks import hookimpl

if TYPE_CHECKING:
    from yolosdk.data.opening import DatasetReader


@hookimpl
def yolosdk_datasets() -> "list[DatasetReader]":
    from yolosdk.data.opening import DatasetReader
    from yolosdk.data.options import ReadOptions
    from yolosdk.data.readers import coco, darknet, kitti, text, voc, yolo
    from yolosdk.data.readers.layout import recogniser
    from yolosdk.data.readers.yolo_labels import YoloOptions

    return [
        DatasetReader("voc", voc.read_voc, recogniser("voc"), voc.VocOptions, priority=-1),
        DatasetReader("coco", coco.read_coco, recogniser("coco"), ReadOptions, priority=-1),
        DatasetReader("yolo", yolo.read_yolo, recogniser("yolo"), YoloOptions, priority=-1),
        DatasetReader("darknet", darknet.read_darknet, recogniser("darknet"), YoloOptions, priority=-1),
        DatasetReader("kitti", kitti.read_kitti, recogniser("kitti"), kitti.KittiOptions, priority=-1),
        DatasetReader("text", text.read_text_labels, recogniser("text"), text.TextOptions, priority=-1),
    ]
