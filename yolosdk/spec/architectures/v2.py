"""YOLOv2."""

from yolosdk.spec.architectures.builder import Builder

_STRIDE = 32
_CELLS = ((0.57273, 0.677385), (1.87446, 2.06253), (3.33843, 5.47434), (7.88282, 3.52778), (9.77052, 9.16828))
ANCHORS = tuple((width * _STRIDE, height * _STRIDE) for width, height in _CELLS)


def yolov2(net: Builder) -> None:
    stages: list[int] = []
    for filters, narrowings in ((32, 0), (64, 0), (128, 1), (256, 1), (512, 2), (1024, 2)):  # Darknet-19
        if stages:
            net.pool()
        last = net.conv(filters, 3)
        stages.append(net.alternate(filters // 2, 2 * narrowings) if narrowings else last)
    net.conv(1024, 3)
    deep = net.conv(1024, 3)
    net.route(stages[-2])
    net.conv(64, 1)
    net.route(net.add("reorg", stride=2), deep)
    net.conv(1024, 3)
    net.region(_STRIDE, jitter=0.3, rescore=1, random=1)


def yolov2_tiny(net: Builder) -> None:
    tiny_backbone(net)
    net.conv(512, 3)
    net.region(_STRIDE, jitter=0.2, random=1)


def tiny_backbone(net: Builder) -> int:
    """Give the last convolution of stride 16."""
    for filters in (16, 32, 64, 128, 256):
        skip = net.conv(filters, 3)
        net.pool()
    net.conv(512, 3)
    net.pool(2, 1)
    net.conv(1024, 3)
    return skip
