"""Preprocessing as the first nodes of a network: from one image's bytes to the normalised input."""

import numpy as np

from yolosdk.backend.network import FIXED_ONE, LETTERBOX_FILL
from yolosdk.formats.onnx.builder import Builder, Value
from yolosdk.spec import Preprocessing


def fitted_input(builder: Builder, channels: int, rules: Preprocessing) -> Value:
    """Declare `pixels` [H, W, C] and the fields of `Fitting` as inputs, and give float32 [1, C, rows, columns].

    Each axis is resized while it is the outer one, so that every node works on long runs of memory.
    """
    node = builder.node
    pixels = builder.input("pixels", np.uint8, ["height", "width", channels])
    rows, columns = (builder.input(axis, np.int64, [axis, 2]) for axis in ("rows", "columns"))
    row_weights = builder.input("row_weights", np.float32, ["rows", 2])
    column_weights = builder.input("column_weights", np.float32, ["columns", 2])
    by_column = pixels.reshape([0, -1]).transpose(1, 0).reshape(builder.concat([pixels.shape()[1:2], [-1]], 0))
    pairs = node("Gather", by_column, columns).cast(np.float32)
    width = columns.shape()[:1]

    def by_row(values: Value) -> Value:
        return values.reshape(builder.concat([width * [channels], [-1]], 0)).transpose(1, 0)

    if rules.interpolation == "opencv":
        # OpenCV's shifts to the right, as products that a cast then cuts off.
        wide = by_row(node("MatMul", column_weights[:, None] / 16, pairs).cast(np.int16))
        shares = row_weights / (FIXED_ONE * 32)
        upper, lower = (
            (node("Gather", wide, rows[:, tap : tap + 1]).cast(np.float32) * shares[:, tap : tap + 1, None]).cast(
                np.int32
            )
            for tap in range(2)
        )
        # A step just under 4 rounds the quarters' ties upwards, and changes no other sum up to 1020.
        resized = node("QuantizeLinear", (upper + lower).cast(np.float32), 3.999, np.uint8(0))
    else:
        wide = by_row(node("MatMul", column_weights[:, None], pairs))
        resized = node("MatMul", row_weights[:, None], node("Gather", wide, rows))
    image = resized.reshape(builder.concat([[1, -1], width, [channels]], 0)).transpose(0, 3, 1, 2).cast(np.float32)
    if rules.fit == "letterbox":
        margins = builder.input("margins", np.int64, [4])
        image = node("Pad", image, builder.concat([[0, 0], margins[:2], [0, 0], margins[2:]], 0), LETTERBOX_FILL)
    factor, offset = np.array(rules.affine(channels), np.float32)[:, :, None, None]
    return image * factor + offset if offset.any() else image * factor
