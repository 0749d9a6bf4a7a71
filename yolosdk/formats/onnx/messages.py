"""ONNX's protobuf messages, and arrays and attributes in them."""

from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any

import numpy as np


def _message_classes() -> Any:
    """Load the generated module alone. The rest of `onnx` is not needed, and would add a third to the start-up."""
    package = find_spec("onnx")
    spec = package and PathFinder.find_spec("onnx_ml_pb2", package.submodule_search_locations)
    if not (spec and spec.loader):
        import onnx

        return onnx
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


proto = _message_classes()
ELEMENT_TYPES: dict[np.dtype, int] = {
    np.dtype(name): getattr(proto.TensorProto, "FLOAT" if name == "float32" else name.upper())
    for name in ("float32", "float16", "uint8", "int8", "int16", "int32", "int64", "bool")
}


def add_tensor(tensors: Any, name: str, values: np.ndarray) -> None:
    raw = values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()
    tensors.add(name=name, dims=values.shape, data_type=ELEMENT_TYPES[values.dtype], raw_data=raw)


def tensor_values(tensor: Any) -> np.ndarray:
    """Raise KeyError or ValueError for a tensor that `add_tensor` did not write."""
    dtype = {code: dtype for dtype, code in ELEMENT_TYPES.items()}[tensor.data_type]
    return np.frombuffer(tensor.raw_data, dtype.newbyteorder("<")).reshape(tuple(tensor.dims))


def add_declaration(declarations: Any, name: str, dtype: Any, shape: Any) -> None:
    """In `shape`, a length is a number, a name or None. The shape itself may be None."""
    declared = declarations.add(name=name).type.tensor_type
    declared.elem_type = ELEMENT_TYPES[np.dtype(dtype)]
    if shape is not None:
        declared.shape.SetInParent()
        for length in shape:
            declared.shape.dim.add(**{"dim_param" if isinstance(length, str) else "dim_value": length})


def add_attribute(node: Any, name: str, value: Any) -> None:
    match value:
        case int():
            node.attribute.add(name=name, type="INT", i=value)
        case float():
            node.attribute.add(name=name, type="FLOAT", f=value)
        case str():
            node.attribute.add(name=name, type="STRING", s=value.encode())
        case list() | tuple():
            node.attribute.add(name=name, type="INTS", ints=value)
        case _:
            node.attribute.add(name=name, type="GRAPH", g=value)
