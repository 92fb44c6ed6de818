"""The one reader: a file of any format, to blocks of typed rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from ctrflow.data.arrays import one_chunk
from ctrflow.data.cells import DTYPES, RawColumn, convert_all
from ctrflow.data.counts import flag_excess_clicks
from ctrflow.data.formats import open_raw_file
from ctrflow.data.lookup import Lookup, OneByOneLookup, hashes
from ctrflow.data.names import match_names
from ctrflow.data.raw import RawBlock, Request
from ctrflow.data.schema import Column, FileFormat, Schema, SideTable
from ctrflow.data.sources import DataFile, partition_values, reading
from ctrflow.errors import DataError, suggest

BLOCK_BYTES = 1 << 22
ROWS_NAMED = 3
PAST_PREFIX = "ctrflow past "
"""Starts the names of typed columns that hold what was known of the past at each row."""


@dataclass
class Block:
    rows: pl.DataFrame
    kept: pa.Table
    """Columns that the caller asked to have unchanged."""
    bad: dict[int, str]
    """Index in `rows` to "file, line: reason"."""
    empty_rows: int

    @property
    def good_rows(self) -> pl.DataFrame:
        return self.rows.filter(~pl.int_range(pl.len()).is_in(list(self.bad))) if self.bad else self.rows

    def refuse_bad_rows(self, cure: str = "") -> None:
        if self.bad:
            first = [self.bad[row] for row in sorted(self.bad)[:ROWS_NAMED]]
            raise DataError("\n".join([*first, cure]).strip())


@dataclass
class MatchedBlock:
    """Raw cells, with what `Reader.convert` must know of their file."""

    raw: RawBlock
    found: dict[str, str]
    source: str
    unit: str
    decimal_marks: dict[str, str | None]


class Join:
    """A side table, in memory and indexed by its key."""

    def __init__(self, key: str, rows: pl.DataFrame) -> None:
        self.key = key
        self.rows = rows
        self.names = [name for name in rows.columns if name != key]
        self._lookup = Lookup([rows[key]])

    @cached_property
    def _one_by_one(self) -> OneByOneLookup:
        return OneByOneLookup(self.rows[self.key])

    def row(self, key: str | None) -> dict[str, Any]:
        """The key's typed cells, which are none if the table lacks the key."""
        place = -1 if key is None else self._one_by_one.place(key)
        return {} if place < 0 else self.rows.row(place, named=True)

    def fill(self, typed: dict[str, pl.Series]) -> None:
        """Add this table's columns. A value that a row gives itself wins, and no row's choice affects another."""
        places = self._lookup.find(hashes(typed[self.key])[None], np.zeros(1, int))[0]
        rows = pl.Series(places).replace(-1, None)
        for name in self.names:
            looked_up = self.rows[name].gather(rows)
            typed[name] = typed[name].zip_with(_is_filled(typed[name]), looked_up) if name in typed else looked_up


def _is_filled(column: pl.Series) -> pl.Series:
    if column.dtype == pl.List:
        return column.list.len().gt(0).fill_null(False)
    if column.dtype.is_float():
        return column.is_not_nan().fill_null(False)
    return column.is_not_null()


class Reader:
    cure_for_absence = "Add or rename it in the file, or change the settings."

    def __init__(self, schema: Schema, joins: Sequence[Join] = ()) -> None:
        self.schema = schema
        self.joins = joins
        joined = {name for join in joins for name in join.names}
        self._own = [column for column in schema.columns if column.type != "extra" and column.name not in joined]
        self.needed = [column.name for column in self._own if not column.optional]
        self.own_vector_cells = sum(column.length or 0 for column in self._own)
        self.joined_vector_cells = sum(column.length or 0 for column in schema.columns if column.name in joined)
        """These make a typed row far larger than it is in its file."""

    @classmethod
    def with_side_tables(cls, schema: Schema, files_of: Callable[[str], Sequence[DataFile]]) -> "Reader":
        """`files_of` gives the files behind a side table's path."""
        return cls(schema, [_read_side_table(table, schema, files_of(table.path)) for table in schema.side_tables])

    def request(self, keep: Sequence[str] = ()) -> Request:
        label = self.schema.label
        expected = list(dict.fromkeys([*self.schema.names(), *keep, label]))
        types = {column.name: column.type for column in self.schema.columns if column.type not in ("extra", "label")}
        return Request(self.schema.format, expected, label, types, self.own_vector_cells, keep)

    def blocks(
        self, path: DataFile, name: str, keep: Sequence[str] = (), size: int = BLOCK_BYTES
    ) -> Iterator[Callable[[], Block]]:
        """Read in order. Each block is parsed when it is called, on whichever thread calls it."""
        for parse in self.matched_blocks(path, name, keep, size):
            yield partial(lambda parse: self.typed(parse(), keep), parse)

    def matched_blocks(
        self, path: DataFile, name: str, keep: Sequence[str] = (), size: int = BLOCK_BYTES
    ) -> Iterator[Callable[[], MatchedBlock]]:
        """The same, up to the conversion of the cells."""
        with open_raw_file(path, name, self.request(keep)) as file, reading(name):
            constants = {key: value for key, value in partition_values(path).items() if key not in file.names}
            found = self.match([*file.names, *constants], name, keep)
            wanted = [own for own in dict.fromkeys(found.values()) if own not in constants]
            decimal_marks = {own: file.decimal_mark(own) for own in wanted}

            def finish(parse: Callable[[], RawBlock]) -> MatchedBlock:
                with reading(name):
                    raw = parse()
                    raw.add_constants(constants)
                    return MatchedBlock(raw, found, name, file.unit, decimal_marks)

            for parse in file.blocks(wanted, size):
                yield partial(finish, parse)

    def typed(self, block: MatchedBlock, keep: Sequence[str] = ()) -> Block:
        with reading(block.source):
            return self.convert(block.raw, block.found, f"{block.source}, {block.unit}", keep, block.decimal_marks)

    def match(self, names: list[str], source: str, keep: Sequence[str] = ()) -> dict[str, str]:
        """Each of the schema's columns that is among `names`, to its spelling there."""
        found = match_names(list(dict.fromkeys([*self.schema.names(), *keep])), names, source)
        absent = [name for name in dict.fromkeys([*self.needed, *keep]) if name not in found]
        if not absent:
            return found
        listed = ", ".join(f"'{name}'" for name in absent[:10])
        if len(absent) > 10:
            listed += ", ..."
        hint = suggest(absent[0], [name for name in names if name not in found.values()])
        hint = hint or f" Its columns start: {', '.join(repr(name[:40]) for name in names[:6])}."
        raise DataError(f"{source}: no column {listed}.{hint} {self.cure_for_absence}")

    def convert(
        self,
        raw: RawBlock,
        found: dict[str, str],
        place: str,
        keep: Sequence[str] = (),
        decimal_marks: Mapping[str, str | None] = {},
    ) -> Block:
        """`found` is from `match`. `place` starts each message, as in "log.csv, line"."""
        cells = {own: one_chunk(raw.cells[own]) for own in found.values()}
        usual_mark = self.schema.format.decimal_mark
        columns = [
            RawColumn(cells[own], column, decimal_marks.get(own, usual_mark), self.schema.format.missing)
            for column in self.schema.columns
            if (own := found.get(column.name)) is not None
        ]
        typed = convert_all(columns, raw.problems)
        for join in self.joins:
            join.fill(typed)
        if self.schema.impressions:
            flag_excess_clicks(typed[self.schema.label], typed[self.schema.impressions], raw.problems)
        names = self.schema.names()
        for name in set(names) - typed.keys():
            typed[name] = pl.Series(name, pa.nulls(len(raw.lines), pa.string()))
        rows = pl.DataFrame([typed[name] for name in names])
        bad = {row: f"{place} {raw.lines[row]}: {reason}." for row, reason in raw.problems.items()}
        return Block(rows, pa.table({name: cells[found[name]] for name in keep}), bad, raw.empty_rows)

    def conform(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Rows that another schema typed, as this one would have."""
        past = [column for column in rows if column.name.startswith(PAST_PREFIX)]
        return self._retyped(rows).hstack(past)

    def _retyped(self, rows: pl.DataFrame) -> pl.DataFrame:
        found = self.match(rows.columns, "the rows")
        is_typed = all(c.name in found and rows[found[c.name]].dtype == DTYPES[c.type] for c in self.schema.columns)
        if is_typed and not self.joins:
            return pl.DataFrame({name: rows[own] for name, own in found.items()})
        # Joined columns are looked up again, since this reader's side tables may be older.
        found = {column.name: found[column.name] for column in self._own if column.name in found}
        columns = [_as_typed(column, rows) for column in self.schema.columns]
        reader = Reader(replace(self.schema, format=FileFormat(), columns=columns), self.joins)
        cells = rows[list(found.values())].to_arrow()
        block = reader.convert(RawBlock(cells, range(1, len(rows) + 1)), found, "row")
        block.refuse_bad_rows()
        return block.rows


def _as_typed(column: Column, rows: pl.DataFrame) -> Column:
    """A time that is already typed is in seconds, whatever its file's format was."""
    return replace(column, format="%s") if rows.schema.get(column.name) == DTYPES["time"] else column


def _read_side_table(table: SideTable, schema: Schema, files: Sequence[DataFile]) -> Join:
    present: dict[str, str] = {}
    for path in files:
        with open_raw_file(path, table.path, Request(table.format, schema.names(), "")) as file:
            present |= match_names(schema.names(), file.names, table.path)
    of_the_log = {table.key, *schema.names("label", "count")}
    columns = [column for column in schema.columns if column.name in present and column.name not in of_the_log]
    reader = Reader(Schema([Column(table.key, "text", required=True), *columns], table.key, table.format))
    blocks = [parse() for path in files for parse in reader.blocks(path, table.path if len(files) == 1 else str(path))]
    if not blocks:
        raise DataError(f"{table.path}: this side table has no rows.")
    for block in blocks:
        block.refuse_bad_rows()
    rows = pl.concat([block.rows for block in blocks], rechunk=True).unique(maintain_order=True)
    repeated = rows[table.key].filter(rows[table.key].is_duplicated())
    if len(repeated):
        raise DataError(f"{table.path}: column '{table.key}' has {repeated[0]!r} twice. Keep one row for each key.")
    return Join(table.key, rows)
