"""YOLOv4."""

from yolosdk.spec.architectures.builder import Builder
from yolosdk.spec.architectures.v3 import DARKNET53_STAGES, tiny_heads

ANCHORS = ((12, 16), (19, 36), (40, 28), (36, 75), (76, 55), (72, 146), (142, 110), (192, 243), (459, 401))
_HEAD = {"iou_loss": "ciou", "iou_normalizer": 0.07, "nms_kind": "greedynms"}


def yolov4(net: Builder) -> None:
    net.conv(32, 3, activation="mish")
    skips = [_cross_stage(net, filters, blocks) for filters, blocks in DARKNET53_STAGES][2:4]
    net.pyramid_pool(net.alternate(512, 3))
    downward = {2: net.alternate(512, 3)}
    for level in (1, 0):
        filters = 128 << level
        enlarged = net.upsample(filters)
        net.route(skips[level])
        net.route(net.conv(filters, 1), enlarged)
        downward[level] = net.alternate(filters, 5)
    branch = downward[0]
    for level, scale_x_y in enumerate((1.2, 1.1, 1.05)):
        filters = 128 << level
        if level:
            net.route(branch)
            net.route(net.conv(filters, 3, 2), downward[level])
            branch = net.alternate(filters, 5)
        net.conv(2 * filters, 3)
        net.yolo(level, **_HEAD, scale_x_y=scale_x_y, iou_thresh=0.213, max_delta=5, random=1)


def yolov4_tiny(net: Builder) -> None:
    net.conv(32, 3, 2)
    net.conv(64, 3, 2)
    for filters in (64, 128, 256):
        whole = net.conv(filters, 3)
        net.route(whole, groups=2, group_id=1)
        first = net.conv(filters // 2, 3)
        net.route(net.conv(filters // 2, 3), first)
        skip = net.conv(filters, 1)
        net.route(whole, skip)
        net.pool()
    net.conv(512, 3)
    tiny_heads(net, skip, **_HEAD, scale_x_y=1.05, resize=1.5)


def _cross_stage(net: Builder, filters: int, blocks: int) -> int:
    part = max(filters // 2, 64)  # The first stage does not narrow its two paths.
    start = net.conv(filters, 3, 2, "mish")
    bypass = net.conv(part, 1, activation="mish")
    net.route(start)
    net.conv(part, 1, activation="mish")
    for _ in range(blocks):
        net.residual(filters // 2, part, "mish")
    net.route(net.conv(part, 1, activation="mish"), bypass)
    return net.conv(filters, 1, activation="mish")
