"""Writing ONNX nodes as if they were arithmetic on tensors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from itertools import count
from typing import Any

import numpy as np

from yolosdk.formats.onnx.messages import ELEMENT_TYPES, add_attribute, add_declaration, add_tensor, proto

END = np.iinfo(np.int64).max
IR_VERSIONS = {13: 7, 14: 7, 15: 8, 16: 8, 17: 8, 18: 8, 19: 9, 20: 9, 21: 10, 22: 10, 23: 11}
"""For each opset, the oldest file format that holds it."""
SMALL = 8
"""Equal constants of up to so many values are stored once."""
Shape = Sequence[int | str | None]


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the graph that is being written. Operators and slices add nodes; numbers become float32."""

    builder: "Builder"
    name: str

    def __add__(self, other: Any) -> "Value":
        return self.builder.node("Add", self, other)

    def __sub__(self, other: Any) -> "Value":
        return self.builder.node("Sub", self, other)

    def __mul__(self, other: Any) -> "Value":
        return self.builder.node("Mul", self, other)

    def __truediv__(self, other: Any) -> "Value":
        return self.builder.node("Div", self, other)

    def __gt__(self, other: Any) -> "Value":
        return self.builder.node("Greater", self, other)

    def __and__(self, other: Any) -> "Value":
        return self.builder.node("And", self, other)

    def __getitem__(self, index: slice | tuple[slice | None, ...]) -> "Value":
        parts = index if isinstance(index, tuple) else (index,)
        slices = enumerate(part for part in parts if part is not None)
        cuts = [(part.start or 0, part.stop or END, axis) for axis, part in slices if part != slice(None)]
        value = self.builder.node("Slice", self, *map(list, zip(*cuts, strict=True))) if cuts else self
        new_axes = [axis for axis, part in enumerate(parts) if part is None]
        return self.builder.node("Unsqueeze", value, new_axes) if new_axes else value

    def cast(self, dtype: Any) -> "Value":
        return self.builder.node("Cast", self, to=ELEMENT_TYPES[np.dtype(dtype)])

    def reshape(self, shape: "Sequence[int] | Value") -> "Value":
        """A length of 0 is kept as it is."""
        return self.builder.node("Reshape", self, shape)

    def transpose(self, *axes: int) -> "Value":
        return self.builder.node("Transpose", self, perm=axes)

    def shape(self) -> "Value":
        return self.builder.node("Shape", self)


class Builder:
    """Collects a graph. The primitives that `ops.coding` uses make it an `ArrayOps` for decoding."""

    def __init__(self, opset: int) -> None:
        self.opset, self.model = opset, proto.ModelProto()
        self._graph, self._numbers = self.model.graph, count()
        self._constants: dict[Any, Value] = {}

    def input(self, name: str, dtype: Any, shape: Shape | None) -> Value:
        add_declaration(self._graph.input, name, dtype, shape)
        return Value(self, name)

    def output(self, name: str, value: Value, dtype: Any, shape: Shape | None) -> None:
        self._graph.node.add(op_type="Identity", input=[value.name], output=[name], name=name)
        add_declaration(self._graph.output, name, dtype, shape)

    def constant(self, values: Any, name: str | None = None) -> Value:
        """A number becomes float32, and a list int64. An array keeps its dtype."""
        if not isinstance(values, np.ndarray | np.generic):
            values = np.array(values, np.int64 if isinstance(values, list | tuple) else np.float32)
        key = name or ((values.dtype, values.shape, values.tobytes()) if values.size <= SMALL else object())
        if key not in self._constants:
            self._constants[key] = Value(self, name or f"constant_{next(self._numbers)}")
            add_tensor(self.model.graph.initializer, self._constants[key].name, np.asarray(values))
        return self._constants[key]

    def nodes(self, operator: str, outputs: int, *inputs: Any, **attributes: Any) -> list[Value]:
        """Add a node with several outputs. An input is a `Value`, a constant, or None if it is left out."""
        given = ["" if x is None else (x if isinstance(x, Value) else self.constant(x)).name for x in inputs]
        names = [f"{operator}_{next(self._numbers)}" for _ in range(outputs)]
        node = self._graph.node.add(op_type=operator, input=given, output=names, name=names[0])
        for name, value in attributes.items():
            add_attribute(node, name, value)
        return [Value(self, name) for name in names]

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        return self.nodes(operator, 1, *inputs, **attributes)[0]

    @contextmanager
    def body(self, name: str) -> Iterator[Any]:
        """Write the body of a loop."""
        outer, self._graph = self._graph, proto.GraphProto(name=name)
        yield self._graph
        self._graph = outer

    def finish(self) -> Any:
        """Give the `ModelProto`."""
        self.model.opset_import.add(domain="", version=self.opset)
        self.model.ir_version = IR_VERSIONS[self.opset]
        self.model.graph.name = self.model.producer_name = "yolosdk"
        self.model.producer_version = version("yolosdk")
        return self.model

    def concat(self, xs: Sequence[Any], axis: int) -> Value:
        return self.node("Concat", *xs, axis=axis)

    def sigmoid(self, x: Value) -> Value:
        return self.node("Sigmoid", x)

    def exp(self, x: Value) -> Value:
        return self.node("Exp", x)

    def log(self, x: Value) -> Value:
        return self.node("Log", x)

    def clip(self, x: Value, low: Any, high: Any) -> Value:
        return self.node("Clip", x, low, high)

    def sum(self, x: Value, axis: int) -> Value:
        return self.node("ReduceSum", x, [axis], keepdims=0)

    def max(self, x: Value, axis: int) -> Value:
        if self.opset < 18:
            return self.node("ReduceMax", x, axes=[axis], keepdims=0)
        return self.node("ReduceMax", x, [axis], keepdims=0)
