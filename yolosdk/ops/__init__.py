"""The mathematics of YOLO, written once over `ArrayOps`. Shapes are static, and nothing branches on a value."""

from yolosdk.ops.assign import Claims
from yolosdk.ops.coding import Boxes
from yolosdk.ops.decode import Decoded
from yolosdk.ops.iou import best_overlap, paired_iou
from yolosdk.ops.plan import Group, Tables, group_heads, host_tables
from yolosdk.ops.protocol import ArrayOps, Dim, Tensor
from yolosdk.ops.reordering import REORG_AXES, reorg
from yolosdk.ops.targets import DenseTargets

__all__ = [
    "REORG_AXES", "ArrayOps", "Boxes", "Claims", "Decoded", "DenseTargets", "Dim", "Group", "Tables", "Tensor",
    "best_overlap", "group_heads", "host_tables", "paired_iou", "reorg",
]  # fmt: skip
