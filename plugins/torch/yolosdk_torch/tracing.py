"""The plan of a loss inside the caller's own `torch.compile`, which cannot trace how a plan is made.

Importing this imports Dynamo, so it is imported only while Dynamo runs.
"""

import torch
from torch import Tensor

from yolosdk.ops import Group, Tables, group_heads, host_tables
from yolosdk.spec import DetectionSpec, Size


def traced_plan(spec: DetectionSpec, size: Size, like: Tensor) -> tuple[tuple[Group, ...], tuple[Tables, ...]]:
    text, outlines = _outline(spec)
    groups = [
        Group(members, anchors, lanes, spec.heads[members[0]], spec.num_classes) for members, anchors, lanes in outlines
    ]
    return tuple(groups), tuple([Tables(*_tables(text, place, *size, like)) for place in range(len(groups))])


@torch.compiler.assume_constant_result
def _outline(spec: DetectionSpec) -> tuple[str, tuple[tuple[tuple[int, ...], ...], ...]]:
    outlines = tuple((group.members, group.anchor_counts, group.lane_counts) for group in group_heads(spec))
    return spec.model_dump_json(), outlines


@torch.compiler.allow_in_graph
def _tables(text: str, place: int, height: int, width: int, like: Tensor) -> list[Tensor]:
    spec = DetectionSpec.model_validate_json(text)
    arrays = host_tables(spec, group_heads(spec)[place], (int(height), int(width)))
    return [torch.tensor(array).to(like.device) for array in arrays]
