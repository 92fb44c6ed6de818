"""Nested records as columns with dotted names: {"ad": {"price": 2}} has the column `ad.price`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.data.names import plain_name

Keys = tuple[str, ...]
"""The way to a value, from the outermost record in."""


class Nesting:
    """Which records to open. One that the settings name as a column of its own stays whole."""

    def __init__(self, columns: Collection[str], opens_all: bool = False) -> None:
        self._columns = set(map(plain_name, columns))
        self._parents = {name[:at] for name in self._columns for at, letter in enumerate(name) if letter == "."}
        self._opens_all = opens_all

    def __bool__(self) -> bool:
        return self._opens_all or bool(self._parents)

    def opens(self, keys: Keys) -> bool:
        name = plain_name(".".join(keys))
        return name in self._parents or (self._opens_all and name not in self._columns)

    def values(self, record: Mapping[Any, Any], outer: Keys = ()) -> Iterator[tuple[Keys, Any]]:
        for key, value in record.items():
            keys = (*outer, str(key))
            if isinstance(value, dict) and self.opens(keys):
                yield from self.values(value, keys)
            else:
                yield keys, value

    def flat_record(self, record: Mapping[Any, Any]) -> dict[str, Any]:
        return {".".join(keys): value for keys, value in self.values(record)}

    def fields(self, record: pa.Schema | pa.StructType, outer: Keys = ()) -> Iterator[Keys]:
        for field in record:
            keys = (*outer, field.name)
            if pa.types.is_struct(field.type) and self.opens(keys):
                yield from self.fields(field.type, keys)
            else:
                yield keys


def column_at(table: pa.Table, keys: Keys) -> pa.ChunkedArray:
    column = table[keys[0]]
    for key in keys[1:]:
        column = pc.struct_field(column, column.type.get_field_index(key))
    return column


def flat_rows(rows: Any, nesting: Nesting) -> Any:
    """Rows in memory, of any type that `Scorer.score` takes, with their records opened."""
    if isinstance(rows, Mapping):
        return nesting.flat_record(rows)
    if isinstance(rows, Sequence):
        return [nesting.flat_record(row) if isinstance(row, Mapping) else row for row in rows]
    names = rows.column_names if isinstance(rows, pa.Table | pa.RecordBatch) else getattr(rows, "columns", ())
    if not any(nesting.opens((str(name),)) for name in names):
        return rows
    if hasattr(rows, "iloc"):  # pandas holds records as dicts.
        return flat_rows(rows.to_dict("records"), nesting)
    table = pa.table(rows)
    return pa.table({".".join(keys): column_at(table, keys) for keys in nesting.fields(table.schema)})
