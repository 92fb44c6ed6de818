"""The one reader: a file of any format, to blocks of typed rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from ctrflow.data.cells import DTYPES, Converter
from ctrflow.data.formats import open_raw_file
from ctrflow.data.lookup import Lookup, hashes
from ctrflow.data.raw import RawBlock, Request, match_names
from ctrflow.data.schema import Column, FileFormat, Schema, SideTable
from ctrflow.data.sources import partition_values, reading
from ctrflow.errors import DataError, suggest

BLOCK_BYTES = 1 << 22
ROWS_NAMED = 3


@dataclass
class Block:
    rows: pl.DataFrame
    kept: pa.Table
    """Columns that the caller asked to have unchanged."""
    bad: dict[int, str]
    """Index in `rows` to "file, line: reason"."""
    empty_rows: int

    def refuse_bad_rows(self, cure: str = "") -> None:
        if self.bad:
            raise DataError("\n".join([*(self.bad[row] for row in sorted(self.bad)[:ROWS_NAMED]), cure]).strip())


class Join:
    """A side table, in memory and indexed by its key."""

    def __init__(self, key: str, rows: pl.DataFrame) -> None:
        self.key, self.rows, self._lookup = key, rows, Lookup([rows[key]])

    def columns(self, keys: pl.Series, names: list[str]) -> dict[str, pl.Series]:
        places = pl.Series(self._lookup.find(hashes(keys)[None], np.zeros(1, int))[0])
        places = places.replace(-1, None)
        return {name: self.rows[name].gather(places) for name in names}


class Reader:
    def __init__(self, schema: Schema, joins: Sequence[Join] = ()) -> None:
        self.schema, self.joins = schema, joins
        joined = {name for join in joins for name in join.rows.columns if name != join.key}
        self.needed = [c.name for c in schema.columns if c.type != "extra" and c.name not in joined]

    @classmethod
    def with_side_tables(cls, schema: Schema, root: Path) -> "Reader":
        return cls(schema, [_read_side_table(table, schema, root) for table in schema.side_tables])

    def blocks(
        self, path: Path, name: str, keep: Sequence[str] = (), size: int = BLOCK_BYTES
    ) -> Iterator[Callable[[], Block]]:
        """Read in order. Each block is parsed when it is called, on whichever thread calls it."""
        label = self.schema.label
        expected = list(dict.fromkeys([*self.schema.names(), *keep, label]))
        features = [column for column in self.needed if column != label]
        with open_raw_file(path, name, Request(self.schema.format, expected, label, features)) as table:
            constants = {key: value for key, value in partition_values(path).items() if key not in table.names}
            found = self.match([*table.names, *constants], name, keep)
            wanted = [own for own in dict.fromkeys(found.values()) if own not in constants]

            def finish(parse: Callable[[], RawBlock]) -> Block:
                with reading(name):
                    raw = parse()
                    for key, value in constants.items():
                        raw.cells = raw.cells.append_column(
                            key, pa.repeat(pa.scalar(value, pa.string()), len(raw.lines))
                        )
                    return self.convert(raw, found, f"{name}, {table.unit}", keep)

            with reading(name):
                for parse in table.blocks(wanted, size):
                    yield partial(finish, parse)

    def match(self, names: list[str], source: str, keep: Sequence[str] = ()) -> dict[str, str]:
        found = match_names(list(dict.fromkeys([*self.schema.names(), *keep])), names, source)
        if absent := [name for name in dict.fromkeys([*self.needed, *keep]) if name not in found]:
            spare = [name for name in names if name not in found.values()]
            listed = ", ".join([*(f"'{name}'" for name in absent[:10]), *["..."] * (len(absent) > 10)])
            hint = (
                suggest(absent[0], spare) or f" Its columns start: {', '.join(repr(name[:40]) for name in names[:6])}."
            )
            raise DataError(
                f"{source}: no column {listed}.{hint} Add or rename it in the file, or change the settings."
            )
        return found

    def conform(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Rows that another schema typed, as this one would have."""
        found = self.match(rows.columns, "the rows")
        if not self.joins and all(rows[found[c.name]].dtype == DTYPES[c.type] for c in self.schema.columns):
            return pl.DataFrame({name: rows[own] for name, own in found.items()})
        # Joined columns are looked up again, since this reader's side tables may be older.
        found = {name: own for name, own in found.items() if name in self.needed}
        cells = rows[list(found.values())].to_arrow()
        reader = Reader(
            replace(self.schema, format=FileFormat(), columns=[_as_typed(c, rows) for c in self.schema.columns]),
            self.joins,
        )
        block = reader.convert(RawBlock(cells, range(1, len(rows) + 1)), found, "row")
        block.refuse_bad_rows()
        return block.rows

    def convert(self, raw: RawBlock, found: dict[str, str], place: str, keep: Sequence[str] = ()) -> Block:
        converter = Converter(self.schema.format.decimal_mark(raw.semicolons), raw.problems)
        cells = {own: _whole(raw.cells[own]) for own in found.values()}
        typed = converter.convert_all([(cells[found[c.name]], c) for c in self.schema.columns if c.name in found])
        for join in self.joins:
            names = [name for name in join.rows.columns if name not in typed]
            typed |= join.columns(typed[join.key], names)
        absent = pl.Series(pa.nulls(len(raw.lines), pa.string()))
        rows = pl.DataFrame({name: typed.get(name, absent) for name in self.schema.names()})
        bad = {row: f"{place} {raw.lines[row]}: {reason}." for row, reason in converter.problems.items()}
        return Block(rows, pa.table({name: cells[found[name]] for name in keep}), bad, raw.empty_rows)


def _as_typed(column: Column, rows: pl.DataFrame) -> Column:
    """A time that is already typed is in seconds, whatever its file's format was."""
    return replace(column, format="%s") if rows.schema.get(column.name) == DTYPES["time"] else column


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _read_side_table(table: SideTable, schema: Schema, root: Path) -> Join:
    path = root / table.path
    with open_raw_file(path, table.path, Request(table.format, schema.names(), "")) as opened:
        present = match_names(schema.names(), opened.names, table.path)
    columns = [c for c in schema.columns if c.name in present and c.name not in (table.key, schema.label)]
    reader = Reader(Schema([Column(table.key, "text", required=True), *columns], table.key, table.format))
    blocks = [parse() for parse in reader.blocks(path, table.path)]
    for block in blocks:
        block.refuse_bad_rows()
    if not blocks:
        raise DataError(f"{table.path}: this side table has no rows.")
    rows = pl.concat([block.rows for block in blocks], rechunk=True).unique(maintain_order=True)
    if (repeated := rows[table.key].filter(rows[table.key].is_duplicated())).len():
        raise DataError(f"{table.path}: column '{table.key}' has {repeated[0]!r} twice. Keep one row for each key.")
    return Join(table.key, rows)
