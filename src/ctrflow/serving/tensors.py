"""Tensors of the Open Inference Protocol, in JSON and in Triton's binary form, to and from cells."""

import math
import struct
from typing import Annotated, Any

import msgspec
import numpy as np

from ctrflow.layout import Array
from ctrflow.serving.candidates import Cell, check_row_count
from ctrflow.serving.messages import Refusal

Size = Annotated[int, msgspec.Meta(ge=0)]
NUMPY_TYPES = {
    "BOOL": "?",
    "UINT8": "<u1",
    "UINT16": "<u2",
    "UINT32": "<u4",
    "UINT64": "<u8",
    "INT8": "<i1",
    "INT16": "<i2",
    "INT32": "<i4",
    "INT64": "<i8",
    "FP16": "<f2",
    "FP32": "<f4",
    "FP64": "<f8",
}
SHORT_FLOATS = ("FP16", "FP32")
# In binary, each element of a BYTES tensor follows its length.
LENGTH = struct.Struct("<I")


class InputParameters(msgspec.Struct):
    binary_data_size: Size | None = None


class Input(msgspec.Struct):
    name: str
    shape: list[Size]
    datatype: str
    data: list[Cell] | None = None
    parameters: InputParameters = msgspec.field(default_factory=InputParameters)

    def refusal(self, problem: str) -> Refusal:
        return Refusal(422, f"Input '{self.name[:60]}' {problem}.", column=self.name)


def read_cells(tensor: Input, binary: bytes) -> list[Cell]:
    """One cell for each row. With a second dimension above 1, each cell is a list."""
    if len(tensor.shape) > 2:
        raise tensor.refusal(f"has {len(tensor.shape)} dimensions. Give it the shape [rows], or [rows, items]")
    if tensor.datatype != "BYTES" and tensor.datatype not in NUMPY_TYPES:
        raise tensor.refusal(f"has an unknown datatype. Give BYTES, or one of {', '.join(NUMPY_TYPES)}")
    rows = tensor.shape[0] if tensor.shape else 1
    check_row_count(rows)
    width = math.prod(tensor.shape[1:])
    values = _from_binary(tensor, binary) if tensor.data is None else _flattened(tensor.data)
    if len(values) != rows * width:
        raise tensor.refusal(f"has {len(values):,} values, but the shape {tensor.shape}. Make the two agree")
    if width == 1:
        return values
    return [values[row * width : (row + 1) * width] for row in range(rows)]


def _flattened(data: list[Cell]) -> list[Any]:
    if list not in set(map(type, data)):
        return data
    return [value for cell in data for value in (cell if isinstance(cell, list) else [cell])]


def _from_binary(tensor: Input, binary: bytes) -> list[Any]:
    try:
        if tensor.datatype == "BYTES":
            return _texts(binary)
        numbers = np.frombuffer(binary, NUMPY_TYPES[tensor.datatype])
    except UnicodeError:
        raise tensor.refusal("holds bytes that are no text. Send it in UTF-8") from None
    except (ValueError, struct.error):
        raise tensor.refusal(f"is not a whole number of {tensor.datatype} values. Check binary_data_size") from None
    if tensor.datatype in SHORT_FLOATS:
        # By way of its shortest text, float32's 0.1 is the 0.1 of the training files, and falls in the same bucket.
        numbers = numbers.astype(str).astype(np.float64)
    values: list[Any] = numbers.tolist()
    return values


def _texts(binary: bytes) -> list[str]:
    texts = []
    end = 0
    while end < len(binary):
        start = end + LENGTH.size
        end = start + LENGTH.unpack_from(binary, end)[0]
        if end > len(binary):
            raise ValueError("The last element is cut short.")
        texts.append(binary[start:end].decode())
    return texts


def to_binary(values: Array, datatype: str) -> bytes:
    if datatype == "BYTES":
        return b"".join(LENGTH.pack(len(text)) + text for text in map(str.encode, values))
    return values.astype(NUMPY_TYPES[datatype]).tobytes()
