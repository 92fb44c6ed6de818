"""What conversions ask of Arrow's arrays."""

import pyarrow as pa

_OTHER_TEXT = (pa.null(), pa.binary(), pa.large_binary(), pa.string_view(), pa.binary_view())


def is_text(cells: pa.Array) -> bool:
    return cells.type in (pa.string(), pa.large_string())


def is_list(cells: pa.Array) -> bool:
    return isinstance(cells.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def text_bytes(cells: pa.Array) -> pa.Buffer:
    """All the cells of a text column, end to end."""
    return cells.buffers()[2]


def standard(cells: pa.Array) -> pa.Array:
    """Arrow has many ways to hold text. This leaves two, each with little but its own bytes in its buffer."""
    if pa.types.is_dictionary(cells.type):
        cells = standard(cells.dictionary).take(cells.indices)
    if cells.type in _OTHER_TEXT:
        cells = cells.cast(pa.large_string())
    if is_text(cells) and cells.get_total_buffer_size() > 2 * cells.nbytes:
        cells = pa.concat_arrays([cells])
    return cells


def one_chunk(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
