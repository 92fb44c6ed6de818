"""A model's columns and features, divided between users and items, so that each side is encoded once."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ctrflow.data.reader import Reader
from ctrflow.errors import DataError
from ctrflow.features.encoder import Encoder
from ctrflow.layout import Array


@dataclass(frozen=True)
class EncodedSide:
    """Some users, or some items."""

    ids: Array
    """(rows, slots), with 0 in the slots of other features."""
    values: Array
    """(rows, value columns), likewise."""
    rows: pl.DataFrame
    """The typed columns that the features of pairs read, if any do."""

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice | Array) -> "EncodedSide":
        return EncodedSide(self.ids[rows], self.values[rows], self.rows[rows] if self.rows.width else self.rows)


@dataclass(frozen=True)
class Side:
    reader: Reader
    """Of its own columns and side tables."""
    features: frozenset[str]
    """Those that need no other columns."""
    encoder: Encoder
    pair_columns: list[str]
    """Its columns that the features of pairs read."""

    def encode(self, rows: pl.DataFrame) -> EncodedSide:
        return EncodedSide(*self.encoder.encode(rows), pl.DataFrame([rows[name] for name in self.pair_columns]))


def columns_needed(encoder: Encoder) -> dict[str, set[str]]:
    """The raw columns behind each feature. Those of a cross are its members'."""
    needed: dict[str, set[str]] = {}
    for feature in encoder.all_features:
        members = [name for name in feature.columns if name not in feature.raw_columns]
        needed[feature.name] = set(feature.raw_columns).union(*(needed[member] for member in members))
    return needed


class SplitSideTableError(DataError):
    """A side table's key is on one side, and a column that it fills is given on the other."""


class Sides:
    def __init__(self, reader: Reader, encoder: Encoder, of_users: Collection[str], of_items: Collection[str]) -> None:
        """`of_users` and `of_items` are the model's columns that each side gives. No column is in both."""
        item_columns = set(reader_of(reader, of_items).schema.names())
        _refuse_split_side_tables(reader, item_columns, of_users)
        # An optional column that neither gives is the same for all items.
        user_columns = set(reader.schema.names()) - item_columns
        needed = columns_needed(encoder)
        of_pairs = {name for name, columns in needed.items() if columns & user_columns and columns & item_columns}
        pair_columns = {name for each in encoder.all_features if each.name in of_pairs for name in each.raw_columns}

        def side(columns: set[str]) -> Side:
            names = frozenset(name for name in needed if needed[name] <= columns)
            return Side(reader_of(reader, columns), names, encoder.only(names), sorted(pair_columns & columns))

        self.users = side(user_columns)
        self.items = side(item_columns)
        self.pair_encoder = encoder.only(of_pairs) if of_pairs else None
        """For crosses, rates and histories that need both sides."""

    def pairs(self, users: EncodedSide, items: EncodedSide) -> tuple[Array, Array]:
        """-> ids and values of every user with every item, user by user."""
        count = len(users) * len(items)
        ids = (users.ids[:, None] + items.ids).reshape(count, -1)
        values = (users.values[:, None] + items.values).reshape(count, -1)
        if self.pair_encoder is None:
            return ids, values
        if len(users) == 1:
            columns = [*(column.new_from_index(0, count) for column in users.rows), *items.rows]
        else:
            user_of_pair, item_of_pair = np.divmod(np.arange(count), len(items))
            columns = [column.gather(user_of_pair) for column in users.rows]
            columns += [column.gather(item_of_pair) for column in items.rows]
        return self.pair_encoder.encode(pl.DataFrame(columns), onto=(ids, values))


def reader_of(reader: Reader, given: Collection[str]) -> Reader:
    """A reader of these columns alone, and of those that they look up in side tables."""
    names = set(given)
    joins = []
    for join in reader.joins:
        if join.key in names:
            joins.append(join)
            names.update(join.names)
    columns = [column for column in reader.schema.columns if column.name in names]
    return Reader(replace(reader.schema, columns=columns), joins)


def _refuse_split_side_tables(reader: Reader, item_columns: set[str], of_users: Collection[str]) -> None:
    for join in reader.joins:
        of_other_side = of_users if join.key in item_columns else item_columns
        if apart := [name for name in join.names if name in of_other_side]:
            raise SplitSideTableError(
                f"Column '{apart[0]}' is in the side table of '{join.key}', but is given apart from that key. "
                "Give the two in one file, or leave the column to the side table."
            )
