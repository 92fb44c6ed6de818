"""Arrow's file format, also called Feather, and its streaming format."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ctrflow.data.formats.columnar import Columnar
from ctrflow.data.raw import Source

_FILE = b"ARROW1\0\0"
_STREAM = b"\xff\xff\xff\xff"
_ZSTD_FRAME = 0xFD2FB528


class Arrow(Columnar):
    @classmethod
    def recognises(cls, source: Source) -> bool:
        return source.starts_with(_FILE) or source.starts_with(_STREAM)

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.is_stream = source.starts_with(_STREAM)
        source.refuse_if_inflated(_unpacked_bytes(source.content_if_small()))
        open_reader = pa.ipc.open_stream if self.is_stream else pa.ipc.open_file
        self.reader = open_reader(source.file, options=pa.ipc.IpcReadOptions(use_threads=False))
        self.use_schema(self.reader.schema)

    def batches(self, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        reader = self.reader
        for batch in reader if self.is_stream else map(reader.get_batch, range(reader.num_record_batches)):
            batch = batch.select(columns)
            batch.validate(full=True)  # The library takes the file's offsets on trust.
            yield batch


def _unpacked_bytes(content: bytes) -> int:
    """Of the buffers that zstd packed. Each is aligned to eight bytes, and follows its unpacked length."""
    words = np.frombuffer(content, "<u8", len(content) // 8)
    lengths = words[:-1][words[1:] & 0xFFFFFFFF == _ZSTD_FRAME]
    return int(lengths[lengths < 1 << 40].sum())
