"""The first rows of a few of the user's files, as raw cells."""

import math
from dataclasses import dataclass, field
from typing import Any

import polars as pl
import pyarrow as pa

from ctrflow.data.arrays import standard
from ctrflow.data.cells import RawColumn, convert
from ctrflow.data.formats import open_raw_file
from ctrflow.data.formats.sparse import Sparse
from ctrflow.data.names import match_names
from ctrflow.data.raw import RawBlock, RawFile, Request
from ctrflow.data.schema import Column
from ctrflow.data.sources import DataFile, partition_values, reading
from ctrflow.data.text import NOT_TEXT
from ctrflow.errors import DataError, suggest
from ctrflow.layout import Array

SAMPLE_BYTES = 1 << 24
SAMPLE_FILES = 8


@dataclass
class Sample:
    cells: dict[str, pa.Array] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    """What the files' format adds to the `data` section."""
    missing: list[str] = field(default_factory=list)
    """The words that are read as missing values."""
    is_sparse: bool = False
    labels: pl.Series | None = None
    """0 or 1 for each row, once it is known which column says so."""
    _decimal_marks: dict[str, str | None] = field(default_factory=dict)
    _partitions: set[str] = field(default_factory=set)
    _blocks: list[tuple[str, RawBlock]] = field(default_factory=list)
    """Each with the start of its messages, as in "log.csv, line"."""

    def convert(self, name: str, type: str, rows: int | None = None, **options: Any) -> tuple[pl.Series, int]:
        """The column, or its first `rows`, as that type, and how many cells did not fit."""
        misfits: dict[int, str] = {}
        typed = convert(self._raw(self.cells[name][:rows], Column(name, type, **options)), misfits)
        if type == "number":
            # An ambiguous number is still a number. Validation will ask what it means.
            return typed, typed.gather(list(misfits)).null_count()
        return typed, len(misfits)

    def text(self, name: str) -> pl.Series:
        """The cells that are filled."""
        return self.convert(name, "extra")[0].drop_nulls()

    def labels_where(self, chosen: pl.Series) -> Array | None:
        """None if the labels are unknown, or only some of the sampled files have the column that chose."""
        if self.labels is None or len(self.labels) != len(chosen) or self.labels.drop_nulls().n_unique() < 2:
            return None
        return self.labels.filter(chosen).fill_null(0).to_numpy().astype(float)

    def spelling(self, wanted: str, option: str, source: str) -> str:
        """The files' own name for the column that `option` asks for."""
        found = match_names([wanted], self.cells, source)
        if not found:
            hint = suggest(wanted, self.cells) or f" Its columns: {', '.join(list(self.cells)[:30])}."
            raise DataError(f"{source}: no column '{wanted}' for {option}.{hint}")
        return found[wanted]

    def is_stored_as_text(self, name: str) -> bool:
        """Whether the file has columns of numbers, and this is not one. In a CSV file, every column is text."""

        def is_number(cells: pa.Array) -> bool:
            return bool(pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type))

        is_text = pl.Series(self.cells[name][:1]).dtype in (pl.String, pl.Categorical)
        return is_text and name not in self._partitions and any(map(is_number, self.cells.values()))

    def refuse_misfits(self, name: str, type: str, cure: str) -> None:
        """Raise what validation and scoring would say of the first cell that does not fit."""
        for place, block in self._blocks:
            misfits: dict[int, str] = {}
            if name in block.cells.column_names:
                convert(self._raw(block.cells[name].combine_chunks(), Column(name, type)), misfits)
            if misfits:
                row = min(misfits)
                raise DataError(f"{place} {block.lines[row]}: {misfits[row]}.\n{cure}")

    def _raw(self, cells: pa.Array, column: Column) -> RawColumn:
        return RawColumn(cells, column, self._decimal_marks.get(column.name, "."), self.missing)

    def add(self, file: RawFile, size: int) -> bool:
        """-> whether the file has any rows"""
        source = file.source
        names = list(match_names(file.names, file.names, source.name))
        if not self._blocks:
            self.settings = file.guessed_settings()
        self.is_sparse |= isinstance(file, Sparse)
        block = _first_rows(file, names, size)
        if block is None:
            return False
        place = f"{source.name}, {file.unit}"
        for row, problem in block.problems.items():
            if problem == NOT_TEXT:
                raise DataError(f"{place} {block.lines[row]}: {NOT_TEXT}. Here: --set data.encoding=NAME.")
        partitions = {key: value for key, value in partition_values(source.path).items() if key not in names}
        block.add_constants(partitions)
        self._partitions.update(partitions)
        self._blocks.append((place, block))
        for name in (*partitions, *names):
            self._decimal_marks.setdefault(name, file.decimal_mark(name))
            cells = standard(block.cells[name].combine_chunks())
            if name not in self.cells:
                self.cells[name] = cells
            elif self.cells[name].type == cells.type:
                self.cells[name] = pa.concat_arrays([self.cells[name], cells])
        return True


def _first_rows(file: RawFile, names: list[str], size: int) -> RawBlock | None:
    block = next((parse() for parse in file.blocks(names, size)), None)
    return block if block and len(block.lines) else None


def sample_files(files: list[DataFile], request: Request) -> Sample:
    step = math.ceil(len(files) / SAMPLE_FILES)
    groups = [files[start : start + step] for start in range(0, len(files), step)]
    sample = Sample(missing=request.format.missing)
    for group in groups:
        # The first of them that has rows.
        for path in group:
            with open_raw_file(path, str(path), request) as file, reading(str(path)):
                if sample.add(file, SAMPLE_BYTES // len(groups)):
                    break
    return sample
