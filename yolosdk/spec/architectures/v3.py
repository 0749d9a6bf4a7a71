"""YOLOv3, on Darknet-53, on the tiny backbone and on MobileNet."""

from yolosdk.spec.architectures.builder import Builder
from yolosdk.spec.architectures.v2 import tiny_backbone

ANCHORS = ((10, 13), (16, 30), (33, 23), (30, 61), (62, 45), (59, 119), (116, 90), (156, 198), (373, 326))
TINY_ANCHORS = ((10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319))
DARKNET53_STAGES = ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4))
"""Filters and residual blocks. Each stage halves the size."""


def yolov3(net: Builder) -> None:
    skips = _darknet53(net)
    _heads(net, net.alternate(512, 5), skips)


def yolov3_spp(net: Builder) -> None:
    skips = _darknet53(net)
    net.pyramid_pool(net.alternate(512, 3))
    _heads(net, net.alternate(512, 3), skips)


def yolov3_mobilenet(net: Builder) -> None:
    net.conv(32, 3, 2, "relu")
    stages, before = [], 32
    for filters, blocks in ((64, 1), (128, 2), (256, 2), (512, 6), (1024, 2)):
        for block in range(blocks):
            net.conv(before, 3, 2 if block == 0 and filters > 64 else 1, "relu", depthwise=True)
            last, before = net.conv(filters, 1, activation="relu"), filters
        stages.append(last)
    _heads(net, net.alternate(512, 5), stages[2:4])


def yolov3_tiny(net: Builder) -> None:
    tiny_heads(net, tiny_backbone(net), random=1)


def tiny_heads(net: Builder, skip: int, **keys: object) -> None:
    branch = net.conv(256, 1)
    net.conv(512, 3)
    net.yolo(1, **keys)
    net.route(branch)
    net.route(net.upsample(128), skip)
    net.conv(256, 3)
    net.yolo(0, **keys)


def _darknet53(net: Builder) -> list[int]:
    """Give the last layers of strides 8 and 16."""
    net.conv(32, 3)
    stages = []
    for filters, blocks in DARKNET53_STAGES:
        net.conv(filters, 3, 2)
        stages.append([net.residual(filters // 2, filters) for _ in range(blocks)][-1])
    return stages[2:4]


def _heads(net: Builder, branch: int, skips: list[int]) -> None:
    for level in (2, 1, 0):
        filters = 128 << level
        if level < 2:
            net.route(branch)
            net.route(net.upsample(filters), skips[level])
            branch = net.alternate(filters, 5)
        net.conv(2 * filters, 3)
        net.yolo(level, random=1)
