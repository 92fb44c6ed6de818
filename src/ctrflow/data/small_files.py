"""Read small files together. Converting a column costs much the same for a hundred rows as for a few thousand."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Generic, TypeVar

import pyarrow as pa

from ctrflow.data.raw import RawBlock
from ctrflow.data.reader import Block, MatchedBlock, Reader
from ctrflow.data.sources import STANDARD_STREAM, DataFile
from ctrflow.data.tables.parts import TablePart

File = TypeVar("File")
# A file is small if this many of it fit in a block.
_FILES_IN_A_BLOCK = 2
_BYTES_IN_A_CELL = 4


def small_groups(files: Iterable[File], path_of: Callable[[File], DataFile], size: int) -> Iterator[list[File]]:
    """In order: small files in groups of up to `size` bytes, and each other file by itself."""
    group: list[File] = []
    group_bytes = 0
    for file in files:
        file_bytes = _bytes_if_small(path_of(file), size)
        if group and group_bytes + file_bytes > size:
            yield group
            group = []
            group_bytes = 0
        group.append(file)
        group_bytes += file_bytes
    if group:
        yield group


def _bytes_if_small(path: DataFile, size: int) -> int:
    """Any other file counts as more than a block."""
    if isinstance(path, TablePart) or path == STANDARD_STREAM or not path.is_file():
        return size + 1
    file_bytes: int = path.stat().st_size
    return file_bytes if file_bytes * _FILES_IN_A_BLOCK <= size else size + 1


@dataclass
class Together(Generic[File]):
    files: list[File]
    sizes: list[int]
    """The rows of each."""
    block: Block | None
    """Their rows, end to end. None if each file has to be read by itself, as one with a bad row has."""


def read_together(
    reader: Reader,
    files: Iterable[File],
    blocks_of: Callable[[File], Iterator[Callable[[], MatchedBlock]]],
    size: int,
    keep: Sequence[str] = (),
) -> Iterator[Together[File]]:
    """In order. Files are joined while they have the same columns, and their cells would take up to `size` bytes."""
    run: list[tuple[File, MatchedBlock]] = []
    cells = 0
    for file in files:
        block = _only_block(blocks_of(file))
        if run and (block is None or cells * _BYTES_IN_A_CELL > size or not _are_alike(run[0][1], block)):
            yield _converted(reader, run, keep)
            run = []
            cells = 0
        if block is None:
            yield Together([file], [], None)
        else:
            run.append((file, block))
            cells += len(block.raw.lines) * len(block.found)
    if run:
        yield _converted(reader, run, keep)


def _only_block(blocks: Iterator[Callable[[], MatchedBlock]]) -> MatchedBlock | None:
    """None if the file has no rows, has bad ones, or unpacks to more than one block."""
    first_two = list(islice(blocks, 2))
    if len(first_two) != 1:
        return None
    block = first_two[0]()
    return block if len(block.raw.lines) and not block.raw.problems else None


def _are_alike(first: MatchedBlock, other: MatchedBlock) -> bool:
    same_columns = first.found == other.found and first.raw.cells.schema == other.raw.cells.schema
    return same_columns and first.decimal_marks == other.decimal_marks


def _converted(reader: Reader, run: list[tuple[File, MatchedBlock]], keep: Sequence[str]) -> Together[File]:
    raws = [block.raw for _, block in run]
    sizes = [len(raw.lines) for raw in raws]
    cells = pa.concat_tables(raw.cells for raw in raws)
    raw = RawBlock(cells, range(sum(sizes)), empty_rows=sum(raw.empty_rows for raw in raws))
    block = reader.typed(replace(run[0][1], raw=raw), keep)
    return Together([file for file, _ in run], sizes, None if block.bad else block)
