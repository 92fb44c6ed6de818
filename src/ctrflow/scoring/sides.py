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
    for feature in (*encoder.features, *encoder.dense_features):
        members = [name for name in feature.columns if name not in feature.raw_columns]
        needed[feature.name] = set(feature.raw_columns).union(*(needed[member] for member in members))
    return needed


class SplitSideTableError(DataError):
    """A side table's key is on one side, and a column that it fills is given on the other."""


class Sides:
    def __init__(self, reader: Reader, encoder: Encoder, of_users: Collection[str], of_items: Collection[str]) -> None:
        """`of_users` and `of_items` are the model's columns that each side gives. No column is in both."""
        item_columns = _with_joined(reader, of_items, of_users)
        _with_joined(reader, of_users, of_items)
        # An optional column that neither gives is the same for all items.
        user_columns = set(reader.schema.names()) - item_columns
        needed = columns_needed(encoder)
        of_pairs = {name for name, columns in needed.items() if columns & user_columns and columns & item_columns}
        features = (*encoder.features, *encoder.dense_features)
        pair_columns = {column for feature in features if feature.name in of_pairs for column in feature.raw_columns}

        def side(columns: set[str]) -> Side:
            schema = replace(reader.schema, columns=[each for each in reader.schema.columns if each.name in columns])
            joins = [join for join in reader.joins if join.key in columns]
            names = frozenset(name for name in needed if needed[name] <= columns)
            return Side(Reader(schema, joins), names, encoder.only(names), sorted(pair_columns & columns))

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
        user_of_pair, item_of_pair = np.divmod(np.arange(count), len(items))
        columns = [column.gather(user_of_pair) for column in users.rows]
        columns += [column.gather(item_of_pair) for column in items.rows]
        return self.pair_encoder.encode(pl.DataFrame(columns), onto=(ids, values))


def _with_joined(reader: Reader, given: Collection[str], given_by_others: Collection[str]) -> set[str]:
    """A side's columns, with those that its keys look up in side tables."""
    columns = set(given)
    for join in reader.joins:
        if join.key not in columns:
            continue
        if elsewhere := [name for name in join.names if name in given_by_others]:
            raise SplitSideTableError(
                f"Column '{elsewhere[0]}' is in the side table of '{join.key}', but is given apart from that key. "
                "Give the two in one file, or leave the column to the side table."
            )
        columns.update(join.names)
    return columns
