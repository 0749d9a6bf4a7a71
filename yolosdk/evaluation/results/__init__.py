"""Results files: VOC's per class, COCO's, KITTI's, text for each image, and the JSON lines of `predict`."""
