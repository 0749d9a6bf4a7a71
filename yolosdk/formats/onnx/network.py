"""A network as a model in memory, tuned for a backend to run."""

from collections.abc import Sequence

import numpy as np

from yolosdk.backend import Weights
from yolosdk.formats import fold_batch_norm
from yolosdk.formats.onnx.blocked import BlockedLayers, unpadded
from yolosdk.formats.onnx.builder import Builder
from yolosdk.formats.onnx.fitting import fitted_input
from yolosdk.formats.onnx.int8 import Int8Layers, Ranges
from yolosdk.formats.onnx.pool_first import run_pooling_first
from yolosdk.spec import Graph, Preprocessing

OPSET = 17


def serialise(
    graph: Graph,
    weights: Weights,
    *,
    layers: Sequence[int] | None = None,
    preprocessing: Preprocessing | None = None,
    ranges: Ranges | None = None,
    block: int = 1,
) -> bytes:
    """Map `images`, float32 [B, H, W, C], to the outputs of `layers`, or else the heads, as [B, C, H, W].

    Args:
        preprocessing: Take one image's `pixels` and the fields of its `Fitting` instead.
        ranges: Run in INT8, as in `QuantizedModel`.
        block: Pad channels to multiples of this.
    """
    graph, weights = fold_batch_norm(graph, weights)
    builder, channels = Builder(OPSET), graph.input_shape[0]
    if preprocessing is None:
        images = builder.input("images", np.float32, ["batch", "height", "width", channels]).transpose(0, 3, 1, 2)
    else:
        images = fitted_input(builder, channels, preprocessing)
    ops = BlockedLayers(builder, weights, block) if ranges is None else Int8Layers(builder, graph, weights, ranges)
    for index, value in enumerate(run_pooling_first(graph, ops, images, layers or graph.outputs)):
        builder.output(f"output{index}", unpadded(value), np.float32, None)
    return builder.finish().SerializeToString()
