"""The one encoder, for training and scoring: typed rows to rows of the embedding table."""

from collections.abc import Callable, Container
from copy import copy
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from ctrflow.data.hashing import joint_keys, key_hashes
from ctrflow.features.buckets import as_float32
from ctrflow.features.kinds import feature_from_json
from ctrflow.features.kinds.base import Block, DenseFeature, Feature
from ctrflow.features.kinds.position import Position
from ctrflow.features.sentences.embedder import Embedder
from ctrflow.features.sentences.model import SENTENCE_FILES, SentenceFiles
from ctrflow.features.vocabularies import Vocabularies
from ctrflow.files import read_json, write_json
from ctrflow.layout import RESERVED, Array, Layout
from ctrflow.past.definition import Definition
from ctrflow.past.tables import PAST_FILES, PastTable, read_past_until

DESCRIPTION = "encoder.json"
VOCABULARY = "vocabulary.arrow"


def _with_fields(features: list[Feature]) -> list[Feature]:
    return [feature for feature in features if not isinstance(feature, DenseFeature)]


def layout_of(features: list[Feature]) -> Layout:
    starts: dict[str, int] = {}
    table_rows = 0
    for feature in _with_fields(features):
        if feature.owns_table:
            starts[feature.name] = table_rows
            table_rows += feature.size
    fields = tuple(feature.field(starts[feature.table]) for feature in _with_fields(features))
    has_position = any(isinstance(feature, Position) for feature in features)
    widths = [feature.width for feature in features if isinstance(feature, DenseFeature)]
    return Layout(fields, sum(widths) - int(has_position), has_position)


def _dense_columns(features: list[DenseFeature], start: int) -> dict[str, slice]:
    """Each one's columns of `values`."""
    columns = {}
    for feature in features:
        columns[feature.name] = slice(start, start + feature.width)
        start += feature.width
    return columns


def read_features(folder: Path) -> list[Feature]:
    return [feature_from_json(saved) for saved in read_json(folder / DESCRIPTION)["features"]]


def past_definitions(features: list[Feature]) -> list[Definition]:
    return list(dict.fromkeys(feature.past for feature in features if feature.past))


def encoder_files(folder: Path) -> list[Path]:
    """All that `Encoder.load` reads."""
    return [
        folder / DESCRIPTION,
        folder / VOCABULARY,
        *sorted(folder.glob(PAST_FILES)),
        *sorted(folder.glob(SENTENCE_FILES)),
    ]


class Encoder:
    def __init__(self, features: list[Feature], vocabulary: Callable[[str], pl.Series]) -> None:
        """`features` are in the order of `KINDS`. `vocabulary` gives the values of a feature that lists them."""
        self.layout = layout_of(features)
        dense = [feature for feature in features if isinstance(feature, DenseFeature)]
        self.dense_features = sorted(dense, key=lambda feature: isinstance(feature, Position))
        """In the order of their columns of `values`, where the position is last."""
        features = _with_fields(features)
        self.features = features
        """One for each of the layout's fields."""
        self.vocabulary = vocabulary
        self.vocabularies = Vocabularies([feature.name for feature in features if feature.is_listed], vocabulary)
        self.past_tables: dict[Definition, PastTable] = {}
        self.past_until: int | None = None
        """The tables know the labels of the rows before this second."""
        self.embedders: dict[str, Embedder] = {}
        first_slots = np.searchsorted(self.layout.slot_field, np.arange(len(features)))
        self._first_slot = {feature.name: int(slot) for feature, slot in zip(features, first_slots, strict=True)}
        self._starts = np.array([field.start for field in self.layout.fields], np.int32)[self.layout.slot_field]
        self.dense_columns = _dense_columns(self.dense_features, self.layout.first_dense_column)
        self._choose({feature.name for feature in (*features, *dense)})

    def _choose(self, names: Container[str]) -> None:
        """Set which features `encode` fills in."""
        features = [feature for feature in self.features if feature.name in names]
        self._dense = [feature for feature in self.dense_features if feature.name in names]
        self.definitions = past_definitions(features)
        # For a few rows the cost is in the number of calls, so like columns are converted and looked up as one.
        text = [feature for feature in features if feature.stack == "text"]
        read = {column for feature in (*features, *self._dense) for column in feature.raw_columns}
        numbers = (feature.columns[0] for feature in self.features if feature.stack == "numbers")
        self.number_columns = [column for column in numbers if column in read]
        self.text_columns = [feature.columns[0] for feature in text]
        self._text_slots = np.array([self._first_slot[feature.name] for feature in text], int)
        self._text_tables = self.vocabularies.numbers_of([feature.table for feature in text])
        self._one_by_one = [feature for feature in features if feature.stack != "text"]

    def only(self, names: Container[str]) -> "Encoder":
        """An encoder of these features alone, which needs only their columns. It leaves the other slots at 0."""
        part = copy(self)
        part._choose(names)
        return part

    def columns_of(self, names: Container[str]) -> tuple[Array, Array]:
        """The columns of `ids`, and those of `values`, that these features fill."""
        layout = self.layout
        slots = np.flatnonzero(np.array([field.name in names for field in layout.fields])[layout.slot_field])
        is_filled = np.zeros(layout.value_columns, bool)
        is_filled[layout.slot_value[slots[layout.slot_value[slots] >= 0]]] = True
        for name, columns in (layout.projected_columns | self.dense_columns).items():
            is_filled[columns] = name in names
        return slots, np.flatnonzero(is_filled)

    @property
    def all_features(self) -> list[Feature]:
        return [*self.features, *self.dense_features]

    @property
    def columns(self) -> list[str]:
        """The raw columns that the features read."""
        features = (*self.features, *self.dense_features)
        return list(dict.fromkeys(column for feature in features for column in feature.raw_columns))

    def encode(self, rows: pl.DataFrame, onto: tuple[Array, Array] | None = None) -> tuple[Array, Array]:
        """-> ids (rows, slots) and values (rows, value columns). `onto` has those of the features left out."""
        numbers = np.array([rows[name].to_numpy() for name in self.number_columns])
        text = pl.concat([rows[name] for name in self.text_columns] or [pl.Series([], dtype=pl.String)])
        # The pipeline's own rows carry their past as of their time. The tables would tell them their own labels.
        present = [definition for definition in self.definitions if definition.column in rows]
        past = {definition: rows[definition.column].to_numpy() for definition in present}
        numbers = numbers.reshape(len(self.number_columns), len(onto[0]) if onto else len(rows))
        return self.encode_stacked(numbers, text, rows.get_column, past, onto)

    def look_up_past(
        self, definitions: list[Definition], column: Callable[[str], pl.Series]
    ) -> dict[Definition, Array]:
        """What the tables hold for each row's keys."""
        hashes = cache(lambda name: key_hashes(column(name)))
        past = {}
        for definition in definitions:
            keys = joint_keys([hashes(name) for name in definition.by])
            past[definition] = self.past_tables[definition].look_up(definition, keys)
        return past

    def encode_stacked(
        self,
        numbers: Array,
        text: pl.Series,
        column: Callable[[str], pl.Series],
        past: dict[Definition, Array] | None = None,
        onto: tuple[Array, Array] | None = None,
    ) -> tuple[Array, Array]:
        """`numbers` has a row for each of `number_columns`; `text` is `text_columns`, end to end."""
        rows = numbers.shape[1]
        if onto:
            places = (onto[0] - self._starts).T
            values = onto[1].copy()
        else:
            places = np.repeat(-self._starts[:, None], rows, axis=1)
            values = np.zeros((rows, self.layout.value_columns), np.float32)
        past = past or {}
        unknown = [definition for definition in self.definitions if definition not in past]
        block = Block(
            column=column,
            numbers=dict(zip(self.number_columns, as_float32(numbers), strict=True)),
            vocabularies=self.vocabularies,
            past=past | self.look_up_past(unknown, column) if unknown else past,
            places_of=lambda name: places[self._first_slot[name]],
            embedders=self.embedders,
        )
        if self.text_columns:
            places[self._text_slots] = self.vocabularies.places(text, self._text_tables, rows)
        for feature in self._one_by_one:
            encoded = feature.encode(block)
            slot = self._first_slot[feature.name]
            places[slot : slot + feature.slots] = encoded.places
            if feature.name in self.layout.projected_columns:
                values[:, self.layout.projected_columns[feature.name]] = encoded.x
            elif encoded.x is not None:
                first_value = self.layout.slot_value[slot]
                values[:, first_value : first_value + feature.slots] = encoded.x
        for dense in self._dense:
            values[:, self.dense_columns[dense.name]] = dense.numbers(block)
        places += self._starts[:, None]
        return np.ascontiguousarray(places.T), values

    def use_text_cache(self, cache: Path) -> None:
        """A project's stages and runs share the texts' vectors, so that each is computed once."""
        for embedder in self.embedders.values():
            embedder.use_cache(cache)

    def save(self, folder: Path) -> None:
        features = (*self.features, *self.dense_features)
        write_json(folder / DESCRIPTION, {"features": [feature.to_json() for feature in features]})
        parts = [self.vocabulary(table) for table in self.vocabularies.tables]
        values = pl.concat([pl.Series([], dtype=pl.String), *parts], rechunk=True).to_arrow()
        with pa.ipc.new_file(folder / VOCABULARY, pa.schema({"value": values.type})) as file:
            file.write(pa.record_batch({"value": values}))

    @classmethod
    def load_vocabularies(cls, folder: Path) -> "Encoder":
        """All that a warm start's parent keeps. To encode rows, use `load`."""
        features = read_features(folder)
        values = pa.ipc.open_file(pa.memory_map(str(folder / VOCABULARY))).read_all()["value"]
        spans: dict[str, slice] = {}
        start = 0
        for feature in features:
            if feature.is_listed:
                spans[feature.name] = slice(start, start + feature.size - RESERVED)
                start += feature.size - RESERVED
        return cls(features, lambda table: pl.Series(values[spans[table]]))

    @classmethod
    def load(cls, folder: Path) -> "Encoder":
        encoder = cls.load_vocabularies(folder)
        models = {feature.sentence_model for feature in encoder.features if feature.sentence_model}
        encoder.embedders = {model: Embedder(SentenceFiles(folder, model)) for model in models}
        encoder.past_until = read_past_until(folder)
        if encoder.past_until is not None:
            encoder.past_tables = {definition: PastTable.load(folder, definition) for definition in encoder.definitions}
        return encoder
