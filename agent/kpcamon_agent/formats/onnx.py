"""The little of onnx.proto that is needed. Importing `onnx` for it would cost a gateway 10 MiB."""

from typing import Any

import numpy as np

from kpcamon_agent.protoschema import message_classes

DOUBLE = 11
_ELEMENTS = {"float64": DOUBLE, "int64": 7, "bool": 9}
_FLOAT, _INT, _TENSOR = 1, 2, 4  # kinds of attribute

_CLASSES = message_classes(
    "onnx",
    {
        "Model": {
            "ir_version": (1, "int64"),
            "producer_name": (2, "string"),
            "producer_version": (3, "string"),
            "graph": (7, "Graph"),
            "opset_import": (8, "repeated Opset"),
            "metadata_props": (14, "repeated Entry"),
        },
        "Opset": {"domain": (1, "string"), "version": (2, "int64")},
        "Entry": {"key": (1, "string"), "value": (2, "string")},
        "Graph": {
            "node": (1, "repeated Node"),
            "name": (2, "string"),
            "initializer": (5, "repeated Tensor"),
            "input": (11, "repeated Value"),
            "output": (12, "repeated Value"),
        },
        "Node": {
            "input": (1, "repeated string"),
            "output": (2, "repeated string"),
            "op_type": (4, "string"),
            "attribute": (5, "repeated Attribute"),
        },
        "Attribute": {
            "name": (1, "string"),
            "f": (2, "float"),
            "i": (3, "int64"),
            "t": (5, "Tensor"),
            "type": (20, "int32"),
        },
        "Tensor": {
            "dims": (1, "repeated int64"),
            "data_type": (2, "int32"),
            "name": (8, "string"),
            "raw_data": (9, "bytes"),
            "data_location": (14, "int32"),
        },
        "Value": {"name": (1, "string"), "type": (2, "Type")},
        "Type": {"tensor_type": (1, "TensorType")},
        "TensorType": {"elem_type": (1, "int32"), "shape": (2, "Shape")},
        "Shape": {"dim": (1, "repeated Dimension")},
        "Dimension": {"dim_value": (1, "int64"), "dim_param": (2, "string")},
    },
)
File = _CLASSES["Model"]
Fields = dict[str, Any]  # a message, as its class takes it


def tensor(array: np.ndarray, name: str = "") -> Fields:
    if array.dtype.kind == "i":  # an index has only 32 bits on a 32-bit gateway
        array = array.astype(np.int64)
    raw = array.astype(array.dtype.newbyteorder("<")).tobytes()
    return {"dims": array.shape, "data_type": _ELEMENTS[array.dtype.name], "name": name, "raw_data": raw}


def attribute(name: str, value: int | float | np.ndarray) -> Fields:
    if isinstance(value, np.ndarray):
        return {"name": name, "type": _TENSOR, "t": tensor(value)}
    return {"name": name} | (
        {"type": _INT, "i": value} if isinstance(value, int) else {"type": _FLOAT, "f": value}
    )


def batch_of(name: str, *shape: int) -> Fields:
    """An input or output in float64."""
    dimensions = [{"dim_param": "batch"}, *({"dim_value": size} for size in shape)]
    return {"name": name, "type": {"tensor_type": {"elem_type": DOUBLE, "shape": {"dim": dimensions}}}}
