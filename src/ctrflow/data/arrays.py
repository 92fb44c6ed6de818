"""What conversions ask of Arrow's arrays."""

from contextlib import suppress

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.layout import Array

_USUAL_TYPES = (pa.string(), pa.large_string(), pa.int64(), pa.float64())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())
_IN_A_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


def is_text(cells: pa.Array) -> bool:
    return cells.type in (pa.string(), pa.large_string())


def is_list(cells: pa.Array) -> bool:
    return isinstance(cells.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def text_bytes(cells: pa.Array) -> pa.Buffer:
    """All the cells of a text column, end to end."""
    return cells.buffers()[2]


def has_empty_text(cells: pa.Array) -> bool:
    """Whether a cell is "", and not null. Only the offsets and the validity bits are read."""
    validity, offsets, _ = cells.buffers()
    end = cells.offset + len(cells)
    offset_type = np.int32 if cells.type == pa.string() else np.int64
    bounds = np.frombuffer(offsets, offset_type, end + 1)[cells.offset :]
    is_empty = bounds[1:] == bounds[:-1]
    if cells.null_count:
        is_empty &= np.unpackbits(np.frombuffer(validity, np.uint8), count=end, bitorder="little")[cells.offset :] > 0
    return bool(is_empty.any())


def standard(cells: pa.Array) -> pa.Array:
    """Arrow has far more types than a model needs. This leaves few, and text with little else in its buffer."""
    if cells.type not in _USUAL_TYPES:
        cells = _as_usual_type(cells)
    if is_text(cells) and cells.get_total_buffer_size() > 2 * cells.nbytes:
        cells = pa.concat_arrays([cells])
    return cells


def _as_usual_type(cells: pa.Array) -> pa.Array:
    type = cells.type
    if pa.types.is_dictionary(type):
        return standard(cells.dictionary).take(cells.indices)
    if pa.types.is_run_end_encoded(type):
        return standard(pc.run_end_decode(cells))
    if type == pa.uuid():
        return pa.array([value and str(value) for value in cells.to_pylist()], pa.string())
    if isinstance(type, pa.BaseExtensionType):
        return standard(cells.storage)
    if type in _BYTES or pa.types.is_fixed_size_binary(type):
        return _bytes_as_text(cells)
    if type in (pa.null(), pa.string_view()):
        return cells.cast(pa.large_string())
    if pa.types.is_decimal(type):
        return cells if type.bit_width == 128 else _decimals_as_text(cells)
    if pa.types.is_timestamp(type) and type.tz:
        return cells.cast(pa.timestamp(type.unit, "UTC"))  # Polars knows no zone such as +05:30.
    if pa.types.is_duration(type):
        return pc.divide(cells.cast(pa.int64()).cast(pa.float64(), safe=False), _IN_A_SECOND[type.unit])
    if pa.types.is_float16(type):
        return cells.cast(pa.float32())
    if pa.types.is_union(type) or pa.types.is_interval(type):
        return pa.array([None if value is None else str(value) for value in cells.to_pylist()], pa.string())
    if pa.types.is_list_view(type) or pa.types.is_large_list_view(type):
        return pa.array(cells.to_pylist(), pa.large_list(type.value_type))
    return cells


def _bytes_as_text(cells: pa.Array) -> pa.Array:
    """Impala and Hive store text as bytes. Bytes that are no text, such as a hash, become hexadecimal."""
    with suppress(pa.ArrowInvalid):
        return cells.cast(pa.large_binary()).cast(pa.large_string())

    def as_text(value: bytes) -> str:
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value.hex()

    return pa.array([None if value is None else as_text(value) for value in cells.to_pylist()], pa.large_string())


def _decimals_as_text(cells: pa.Array) -> pa.Array:
    """With no exponent and no closing zeros, so that 0E-38 and 7.000 are the ids 0 and 7."""
    text = pc.replace_substring_regex(cells.cast(pa.string()), r"^0E-\d+$", "0")
    return pc.replace_substring_regex(text, r"\.0*$|(\.\d*[1-9])0*$", r"\1")


def from_numpy(numbers: Array) -> pa.Array:
    """By way of Polars, since pyarrow's own conversions first import pandas, which slows a command's start."""
    return pl.Series(numbers).to_arrow()


def to_numpy(numbers: pa.Array) -> Array:
    """As `from_numpy`."""
    return pl.Series(numbers).to_numpy()


def one_chunk(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def holds(content: bytes, word: bytes) -> bool:
    """`word in content`. One of its bytes is often absent, and a search for one byte is many times faster."""
    return all(byte in content for byte in set(word)) and word in content
