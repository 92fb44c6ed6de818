"""Find the files behind a path, and open one as bytes or text."""

import glob
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from charset_normalizer import from_bytes

from ctrflow.data.schema import MAX_CELL_BYTES, MAX_LINE_CHARACTERS
from ctrflow.errors import DataError, UsageError

STANDARD_STREAM = Path("-")
MARKER_SUFFIXES = (".done", ".ready")
_NOT_DATA = (*MARKER_SUFFIXES, ".crc", ".dvc", ".md", ".part", ".tmp")
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5": "zstd"}
HEAD_BYTES = 1 << 20


def _is_data(path: Path, top: Path) -> bool:
    hidden = any(part.startswith((".", "_", "~$")) and "=" not in part for part in path.relative_to(top).parts)
    return path.is_file() and not hidden and path.suffix.lower() not in _NOT_DATA


def files_in(folder: Path) -> list[Path]:
    found = (folder / name for name in glob.glob("**", root_dir=folder, recursive=True))
    return sorted(path for path in found if _is_data(path, folder))


def list_files(pattern: str | Path, root: Path = Path()) -> list[Path]:
    """The data files of a file, folder or glob, in name order."""
    path = root / Path(pattern).expanduser()
    if path.exists():
        files = files_in(path) if path.is_dir() else [path]
    else:
        matches = (root / name for name in glob.glob(str(Path(pattern).expanduser()), root_dir=root, recursive=True))
        found = (files_in(match) if match.is_dir() else [match] * _is_data(match, match.parent) for match in matches)
        files = sorted({file for group in found for file in group})
    if not files:
        raise DataError(f"{pattern}: no data file is there. Give a file, a folder or a glob.")
    return files


def partition_values(path: Path) -> dict[str, str | None]:
    """Columns that Hive-style folders such as day=2024-01-31 stand for."""
    pairs = (folder.split("=", 1) for folder in path.parent.parts if "=" in folder[1:])
    return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Name the file in whatever goes wrong with its bytes."""
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        raise DataError(f"{name}: {error.strerror}.") from None
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise DataError(f"{name}: the file is damaged or half-written ({error}). Copy it again.") from None


def open_bytes(path: Path) -> io.BufferedReader:
    raw = open(sys.stdin.fileno(), "rb", closefd=False) if path == STANDARD_STREAM else path.open("rb")  # noqa: SIM115
    return io.BufferedReader(pa.input_stream(raw, _COMPRESSIONS.get(raw.peek(2)[:2])), HEAD_BYTES)


def open_text(stream: io.BufferedReader, encoding: str | None, name: str) -> io.TextIOWrapper:
    """Bytes that the encoding does not allow become surrogates, so that their line can be named."""
    if encoding is None:
        head = stream.peek()
        # Whole lines only, and an even length, so that no character is cut in two.
        end = head.rfind(b"\n") if len(head) == HEAD_BYTES else -1
        sample = head[: end + end % 2] if end > 0 else head
        match = from_bytes(sample, cp_isolation=["utf_8", "utf_16", "cp1252"], preemptive_behaviour=False).best()
        if match is None:
            raise DataError(
                f"{name}: this is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8, "
                "or name its encoding in data.encoding (--encoding when scoring)."
            )
        encoding = match.encoding
    try:
        is_utf8 = encoding.lower().replace("_", "").replace("-", "") == "utf8"
        return io.TextIOWrapper(stream, "utf-8-sig" if is_utf8 else encoding, "surrogateescape")
    except LookupError:
        raise UsageError(f"data.encoding: '{encoding}' is not a known encoding.") from None


def read_lines(text: io.TextIOWrapper, size: int, name: str) -> str:
    """About `size` characters of whole lines."""
    lines = text.read(size)
    rest = text.readline(MAX_LINE_CHARACTERS)
    if len(rest) == MAX_LINE_CHARACTERS:
        raise DataError(f"{name}: a line is longer than the limit of {MAX_LINE_CHARACTERS:,} characters.")
    return lines + rest


def text_blocks(
    head: str, text: io.TextIOWrapper, size: int, name: str, line: int = 1, quoted: bool = False
) -> Iterator[tuple[bytes, int, int]]:
    """Blocks of whole records as UTF-8, each with its first line's number and its line count."""
    while lines := head + read_lines(text, max(size - len(head), 0), name):
        head, extra, extra_size = "", [], 0
        open_quote = quoted and '"' in lines and lines.count('"') % 2
        # A quoted cell may hold line breaks. A stray quote only makes the block a little longer.
        while open_quote and extra_size <= MAX_CELL_BYTES and (more := read_lines(text, 0, name)):
            extra.append(more)
            extra_size += len(more)
            open_quote = not more.count('"') % 2
        block = "".join([lines, *extra]).encode(errors="surrogateescape")
        block += b"\n" * (not block.endswith(b"\n"))
        count = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        yield block, line, count
        line += count
