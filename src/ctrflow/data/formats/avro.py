"""Avro's container files, through Apache's Rust reader."""

import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa

from ctrflow.data.compression import unpacked
from ctrflow.data.formats.columnar import Columnar
from ctrflow.data.raw import Source
from ctrflow.errors import missing_extra

_MARKER_BYTES = 16
_LONGEST_HEADER = 1 << 22
_CHUNK_BYTES = 1 << 20
# A block starts with two varints: its rows and its bytes.
_BLOCK_START = re.compile(rb"(?:[\x80-\xff]{0,9}[\x00-\x7f]){0,2}")


class Avro(Columnar):
    @classmethod
    def recognises(cls, source: Source) -> bool:
        return source.starts_with(b"Obj\x01") and b"avro." in source.stream.peek()

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        try:
            # The package's own calls go through Polars, which holds no union, UUID or wide decimal.
            from polars_avro._avro_rs import AvroSource
        except ImportError:
            raise missing_extra(f"{source.name}: Avro", "avro") from None
        self._refuse_inflated_blocks(_sync_marker(source.file))
        with _as_damage():
            self.reader = AvroSource([self._rewound], False, False)
            self.use_schema(pa.record_batch(self.reader.schema()).schema)

    @contextmanager
    def _rewound(self) -> Iterator[Any]:
        self.source.file.seek(0)
        yield self.source.file

    def batches(self, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        with _as_damage():
            batches = self.reader.batch_iter(rows, columns)
            try:
                for batch in map(pa.record_batch, batches):
                    yield batch.cast(pa.schema(map(_with_uuids, batch.schema)))
            finally:
                # Dropping it calls back into Python, which crashes while an exception is still on its way.
                del batches

    def _refuse_inflated_blocks(self, marker: bytes) -> None:
        """The reader unpacks a block whole, however large it turns out to be."""
        header, *blocks = self.source.content_if_small().split(marker)
        total = 0
        for block in blocks:
            for size in self._unpacked_sizes(_BLOCK_START.sub(b"", block, count=1), b"\x0edeflate" in header):
                total += size
                self.source.refuse_if_inflated(total)

    def _unpacked_sizes(self, block: bytes, is_deflated: bool) -> Iterator[int]:
        if not is_deflated:
            with unpacked(io.BytesIO(block), self.source.name) as (stream, _):
                yield from iter(lambda: len(stream.read(_CHUNK_BYTES)), 0)
            return
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        with _as_damage():
            while chunk := inflater.decompress(block, _CHUNK_BYTES):
                block = inflater.unconsumed_tail
                yield len(chunk)


def _with_uuids(field: pa.Field) -> pa.Field:
    """The reader gives a UUID as its 16 bytes, and says only in a note what they are."""
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct(map(_with_uuids, field.type)))
    return field.with_type(pa.uuid()) if (field.metadata or {}).get(b"logicalType") == b"uuid" else field


def _sync_marker(file: IO[bytes]) -> bytes:
    """It ends the header and every block. The reader would take a file that is cut short for a shorter one."""
    size = file.seek(0, io.SEEK_END)
    file.seek(max(size - _MARKER_BYTES, 0))
    marker = file.read()
    file.seek(0)
    # The header's last entry is followed by a zero.
    if b"\0" + marker not in file.read(_LONGEST_HEADER):
        raise OSError("it ends within a block")
    return marker


@contextmanager
def _as_damage() -> Iterator[None]:
    from polars_avro import AvroError, AvroSpecError

    try:
        yield
    except (AvroError, AvroSpecError, zlib.error) as error:
        raise OSError(str(error)) from None
