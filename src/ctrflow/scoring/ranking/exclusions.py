"""Pairs that are left out of a ranking. They are kept on disk, since their number follows that of the users."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from ctrflow.data.cells import RawColumn, convert
from ctrflow.data.names import has_id_name, has_person_name, has_time_name, plain_name
from ctrflow.data.reader import BLOCK_BYTES, Reader
from ctrflow.data.schema import Column, Schema
from ctrflow.errors import DataError
from ctrflow.layout import Array
from ctrflow.scoring.ranking.inputs import Table

# Pairs that are sorted at a time.
RUN_PAIRS = 1 << 19


def _identifying(side: Table, excluded: Table, other_side: Table) -> list[str]:
    """The columns by which a row of `excluded` names a row of `side`.

    It may be a whole log, whose times, prices and lists are those of its own day. So ids count, where there are any.
    """
    shared = excluded.among(side.names)
    shared = [name for name in shared if name not in other_side.among(shared)]
    if not shared:
        raise DataError(
            f"{excluded.name} shares no column with {side.name} alone. "
            "Give it a column of the users and a column of the items, such as their ids."
        )
    others = {plain_name(column.name) for column in side.schema.columns if column.type != "text"}
    return [name for name in shared if plain_name(name) not in others and not has_time_name(name)] or shared


def _keys(cells: pa.Table, names: Sequence[str], decimal_mark: str) -> Array:
    """A hash for each row, by which 7, 7.0 and "7" are one id."""
    raw = (RawColumn(cells[name].combine_chunks(), Column(name, "extra"), decimal_mark) for name in names)
    return pl.DataFrame([convert(column, {}) for column in raw]).hash_rows().to_numpy()


def _equal_ranges(ordered: Array, keys: Array) -> tuple[Array, Array]:
    """Every match of a key in `ordered` -> the key's index, and the match's."""
    starts = ordered.searchsorted(keys, "left")
    counts = ordered.searchsorted(keys, "right") - starts
    key_index = np.repeat(np.arange(len(keys)), counts)
    matches_before = np.cumsum(counts) - counts
    return key_index, np.arange(len(key_index)) + (starts - matches_before)[key_index]


class Exclusions:
    """Those of one --exclude."""

    def __init__(self, table: Table, users: Table, items: Table) -> None:
        self.table = table
        self._decimal_mark = table.format.decimal_mark
        of_users = _identifying(users, table, items)
        # Beside a user's id, a device or a country says where the pair was seen, and not who saw it.
        self.user_columns = [name for name in of_users if _is_user_id(name)] or of_users
        self.item_columns = _identifying(items, table, users)
        self.rows = 0
        self.matched_pairs = 0
        self._runs: list[tuple[Array, Array]] = []
        """Each has users' keys in order, and the items' keys beside them."""

    def load(self, items: pa.Table, folder: Path) -> None:
        """`items` has `item_columns`. The runs are written to `folder`."""
        item_keys = _keys(items, self.item_columns, self._decimal_mark)
        self._item_order = np.argsort(item_keys)
        self._item_keys = item_keys[self._item_order]
        for number, pairs in enumerate(self._unsorted_runs()):
            self.rows += pairs.shape[1]
            path = folder / f"{number}.npy"
            np.save(path, np.ascontiguousarray(pairs[:, np.argsort(pairs[0])]))
            user_keys, item_keys = np.asarray(np.load(path, mmap_mode="r"))
            self._runs.append((user_keys, item_keys))

    def _unsorted_runs(self) -> Iterator[Array]:
        """Each is (2, pairs): the users' keys, and the items'."""
        names = [*self.user_columns, *self.item_columns]
        reader = Reader(Schema([Column(names[0], "extra")], self.table.schema.label))
        parts = []
        for block in self.table.blocks(reader, names, BLOCK_BYTES):
            sides = (self.user_columns, self.item_columns)
            parts.append(np.stack([_keys(block.kept, columns, self._decimal_mark) for columns in sides]))
            if sum(part.shape[1] for part in parts) >= RUN_PAIRS:
                yield np.hstack(parts)
                parts = []
        if parts:
            yield np.hstack(parts)

    def user_keys(self, users: pa.Table) -> Array:
        return _keys(users, self.user_columns, self._decimal_mark)

    def find(self, user_keys: Array) -> Iterator[Array]:
        """Arrays (2, pairs): a user's place among these, and an item's in the catalogue."""
        for run_users, run_items in self._runs:
            user, pair = _equal_ranges(run_users, user_keys)
            match, item = _equal_ranges(self._item_keys, run_items[pair])
            self.matched_pairs += len(match)
            yield np.stack([user[match], self._item_order[item]])

    def note(self) -> str:
        columns = ", ".join(f"'{name}'" for name in (*self.user_columns, *self.item_columns))
        if self.rows and not self.matched_pairs:
            return f"Warning: no row of {self.table.name} names one of these pairs. It was matched by {columns}."
        return f"{self.table.name} left out {self.matched_pairs:,} pairs, matched by {columns}."


def _is_user_id(name: str) -> bool:
    return has_id_name(name) and has_person_name(name)
