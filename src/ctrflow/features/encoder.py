"""The one encoder, for training and scoring: typed rows to rows of the table."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from ctrflow.data.cells import split_weighted
from ctrflow.data.lookup import Lookup, hashes
from ctrflow.data.times import DAY, HOUR
from ctrflow.features.buckets import Buckets, as_float32
from ctrflow.files import read_json, write_json
from ctrflow.layout import MISSING, RESERVED, Array, Field, Layout

KIND_ORDER = ("numeric", "categorical", "hour", "weekday", "multi", "cross")
# kind: (seconds in a step, steps in a cycle, the step at the epoch). 1970-01-01 was a Thursday.
CALENDAR = {"hour": (HOUR, 24, 0), "weekday": (DAY, 7, 3)}
CROSS_FACTOR = 1_000_003
DESCRIPTION, VOCABULARY = "encoder.json", "vocabulary.arrow"


@dataclass
class Feature:
    """How one field is made. This is all that any other form of the encoder needs to know."""

    name: str
    kind: str
    columns: list[str]
    """Its raw column; for a cross, the features that it joins."""
    table: str
    """The feature whose part of the table it reads: itself, unless it shares."""
    size: int = 0
    hashed: bool = False
    edges: list[float] = field(default_factory=list)
    slots: int = 1
    mean: bool = True
    weighted: bool = False

    @property
    def is_listed(self) -> bool:
        """Whether it owns a vocabulary."""
        return self.kind in ("categorical", "multi") and self.table == self.name and not self.hashed


def layout_of(features: list[Feature]) -> Layout:
    owners = [feature for feature in features if feature.table == feature.name]
    starts = dict(zip((f.name for f in owners), np.cumsum([0, *(f.size for f in owners)]).tolist(), strict=False))
    return Layout(tuple(Field(f.name, f.kind, starts[f.table], f.size, f.slots, len(f.edges) + 1) for f in features))


def list_items(lists: pl.Series, weighted: bool) -> tuple[pl.Series, Array]:
    """The ids of all the lists, end to end, and the x of each."""
    items = lists.explode().drop_nulls()
    return split_weighted(items) if weighted else (items, np.ones(len(items), np.float32))


class Encoder:
    def __init__(self, features: list[Feature], vocabulary: Callable[[str], pl.Series]) -> None:
        """`features` are in KIND_ORDER. `vocabulary` gives a table's values, which are not held here."""
        self.features, self.vocabulary = features, vocabulary
        self.layout = layout_of(features)
        self.listed = [f.name for f in features if f.is_listed]
        self._lookup = Lookup(vocabulary(name) for name in self.listed)
        self._first_slot = dict(
            zip((f.name for f in features), np.cumsum([0, *(f.slots for f in features)]), strict=False)
        )
        self._starts = np.array([field.start for field in self.layout.fields], np.int32)[self.layout.slot_field]
        numeric = [f for f in features if f.kind == "numeric"]
        text = [f for f in features if f.kind == "categorical" and not f.hashed]
        self.number_columns, self.text_columns = [f.columns[0] for f in numeric], [f.columns[0] for f in text]
        self._buckets = [Buckets(f.edges) for f in numeric]
        self._text_slots = np.array([self._first_slot[f.name] for f in text], int)
        self._text_tables = np.array([self.listed.index(f.table) for f in text], int)
        self._others = [f for f in features if f.kind != "numeric" and (f.kind != "categorical" or f.hashed)]

    @property
    def columns(self) -> list[str]:
        return list({f.columns[0]: None for f in self.features if f.kind != "cross"})

    def encode(self, rows: pl.DataFrame) -> tuple[Array, Array]:
        """-> ids (rows, slots) and values (rows, valued slots)"""
        numbers = np.array([rows[name].to_numpy() for name in self.number_columns]).reshape(
            len(self._buckets), len(rows)
        )
        text = pl.concat([rows[name] for name in self.text_columns] or [pl.Series([], dtype=pl.String)])
        return self.encode_stacked(numbers, text, rows.get_column)

    def encode_stacked(
        self, numbers: Array, text: pl.Series, column: Callable[[str], pl.Series]
    ) -> tuple[Array, Array]:
        """`numbers` has a row for each of `number_columns`; `text` is `text_columns`, end to end."""
        layout, count = self.layout, numbers.shape[1]
        local, values = np.empty((layout.slots, count), np.int32), np.empty((count, layout.valued_slots), np.float32)
        for slot, (buckets, row) in enumerate(zip(self._buckets, as_float32(numbers), strict=True)):
            local[slot] = buckets.places(row)
        local[self._text_slots] = self._look_up(text, self._text_tables, count)
        for feature in self._others:
            slot = self._first_slot[feature.name]
            if feature.kind == "multi":
                at = layout.slot_value[slot]
                ids, values[:, at : at + feature.slots] = self._pad(feature, column(feature.columns[0]))
                local[slot : slot + feature.slots] = ids.T
            elif feature.kind == "cross":
                mixed = np.zeros(count, np.int64)
                for member in feature.columns:
                    mixed = (mixed * CROSS_FACTOR + local[self._first_slot[member]]) % (feature.size - RESERVED)
                local[slot] = RESERVED + mixed
            elif feature.kind == "categorical":
                local[slot] = self._text_ids(feature, column(feature.columns[0]))
            else:
                step, cycle, shift = CALENDAR[feature.kind]
                seconds = column(feature.columns[0]).to_numpy()
                local[slot] = np.nan_to_num(RESERVED + (seconds // step + shift) % cycle, nan=MISSING)
        local += self._starts[:, None]
        return np.ascontiguousarray(local.T), values

    def _look_up(self, text: pl.Series, tables: Array, count: int) -> Array:
        ids = self._lookup.find(hashes(text).reshape(len(tables), count), tables)
        ids += RESERVED  # "Not there" is -1, which becomes UNKNOWN.
        if text.has_nulls():
            ids *= text.is_not_null().to_numpy().reshape(ids.shape)
        return ids

    def _text_ids(self, feature: Feature, text: pl.Series) -> Array:
        if not feature.hashed:
            return self._look_up(text, np.array([self.listed.index(feature.table)]), len(text)).ravel()
        import polars_hash  # Most models hash nothing.

        murmur = text.to_frame("text").select(polars_hash.col("text").nchash.murmur32(seed=0)).to_series()
        return (RESERVED + murmur % (feature.size - RESERVED)).fill_null(MISSING).to_numpy()

    def _pad(self, feature: Feature, lists: pl.Series) -> tuple[Array, Array]:
        """Padding has x = 0. An empty list is one missing value."""
        lists = lists.list.tail(feature.slots)
        lengths = lists.list.len().fill_null(0).to_numpy()
        items, item_values = list_items(lists, feature.weighted)
        filled = np.arange(feature.slots) < lengths[:, None]
        ids, x = np.full(filled.shape, MISSING, np.int32), np.zeros(filled.shape, np.float32)
        ids[filled], x[filled] = self._text_ids(feature, items), item_values
        if feature.mean:
            x /= np.maximum(lengths, 1, dtype=np.float32)[:, None]
        x[lengths == 0, 0] = 1
        return ids, x

    def save(self, folder: Path) -> None:
        parts = [self.vocabulary(name) for name in self.listed]
        write_json(folder / DESCRIPTION, {"features": [asdict(feature) for feature in self.features]})
        values = pl.concat([pl.Series([], dtype=pl.String), *parts], rechunk=True).to_arrow()
        with pa.ipc.new_file(folder / VOCABULARY, pa.schema({"value": values.type})) as file:
            file.write(pa.record_batch({"value": values}))

    @classmethod
    def load(cls, folder: Path) -> "Encoder":
        features = read_features(folder)
        values = pa.ipc.open_file(pa.memory_map(str(folder / VOCABULARY))).read_all()["value"]
        listed = [f for f in features if f.is_listed]
        ends = np.cumsum([f.size - RESERVED for f in listed])
        spans = {f.name: slice(end - f.size + RESERVED, end) for f, end in zip(listed, ends, strict=True)}
        return cls(features, lambda name: pl.Series(values[spans[name]]))


def read_features(folder: Path) -> list[Feature]:
    return [Feature(**feature) for feature in read_json(folder / DESCRIPTION)["features"]]
