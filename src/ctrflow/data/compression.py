"""Unpack a file as it is read, and refuse one that unpacks to far more than any log does."""

import bz2
import io
import lzma
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, Any

import pyarrow as pa

from ctrflow.data.companions import is_companion
from ctrflow.errors import DataError

FREE_BYTES = 128 << 20
MAX_RATIO = 200
_BUFFER_BYTES = 1 << 16
_ZIP = b"PK\x03\x04"
# By the first bytes.
_CODECS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b|\x78[\x9c\xda]": partial(pa.input_stream, compression="gzip"),  # The second is Hadoop's .deflate.
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": partial(pa.input_stream, compression="zstd"),  # The second: pzstd.
    rb"\x04\x22\x4d\x18": partial(pa.input_stream, compression="lz4"),
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.BZ2File,
    rb"\xfd7zXZ\x00": lzma.LZMAFile,
}


def refuse_if_inflated(name: str, packed: int, unpacked: int) -> None:
    if unpacked > FREE_BYTES + MAX_RATIO * packed:
        raise DataError(
            f"{name}: it unpacks to more than the limit, which is {FREE_BYTES >> 20} MiB plus {MAX_RATIO} times its "
            "size. If it is sound, save it without compression."
        )


class _Counted(io.RawIOBase):
    """A stream that counts the bytes that pass, and reports each new total."""

    def __init__(self, stream: Any, report: Callable[[int], None] = lambda total: None) -> None:
        self._stream = stream
        self._report = report
        self.total = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            size: int = self._stream.readinto(buffer)
        except (EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
            raise OSError(str(error)) from None
        self.total += size
        self._report(self.total)
        return size


@contextmanager
def unpacked(file: IO[bytes], name: str) -> Iterator[tuple[io.BufferedReader, IO[bytes] | None]]:
    """-> the bytes, unpacked; and `file` itself, if it holds those same bytes and can seek."""
    packed = _Counted(file)
    stream: io.BufferedReader = io.BufferedReader(packed, _BUFFER_BYTES)
    start = stream.peek()[:16]
    codec = next((codec for magic, codec in _CODECS.items() if re.match(magic, start)), None)
    if codec:
        yield _limited(codec(stream), name, lambda: packed.total), None
    elif start.startswith(_ZIP):
        with ExitStack() as stack:
            archive = file if file.seekable() else stack.enter_context(spooled(stream))
            size = archive.seek(0, io.SEEK_END)
            yield _limited(stack.enter_context(_only_member(archive, name, size)), name, lambda: size), None
    else:
        yield stream, file if file.seekable() else None


def _limited(stream: Any, name: str, packed_bytes: Callable[[], int]) -> io.BufferedReader:
    counted = _Counted(stream, lambda total: refuse_if_inflated(name, packed_bytes(), total))
    return io.BufferedReader(counted, _BUFFER_BYTES)


def _only_member(file: IO[bytes], name: str, size: int) -> IO[bytes]:
    try:
        archive = zipfile.ZipFile(file)
        members = [info for info in archive.infolist() if not info.is_dir()]
        if any(info.filename in ("[Content_Types].xml", "mimetype") for info in members):
            raise DataError(f"{name}: this is a workbook. Save its sheet as CSV.")
        members = [info for info in members if not is_companion(info.filename.removeprefix("./").split("/"))]
        if len(members) != 1:
            raise DataError(f"{name}: this zip archive holds {len(members)} data files, not one. Unpack it.")
        refuse_if_inflated(name, size, members[0].file_size)
        return archive.open(members[0])
    except zipfile.BadZipFile as error:
        raise OSError(str(error)) from None
    except RuntimeError:
        raise DataError(f"{name}: this zip archive has a password, or a rare compression. Unpack it.") from None


@contextmanager
def spooled(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    """A copy on disk, for a format that must seek."""
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        yield copy
