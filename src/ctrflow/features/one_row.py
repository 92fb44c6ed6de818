"""The encoding of one row, in plain Python. For so little, the cost of `Encoder.encode` is all in its calls.

This is a second form of the commonest kinds, and tests hold it to the first. Other kinds use their own `encode`.
"""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ctrflow.data.cells import DTYPES
from ctrflow.data.hashing import murmur32_of, past_key_of
from ctrflow.data.one_row import TypedRow
from ctrflow.data.schema import Schema
from ctrflow.features.encoder import Encoder
from ctrflow.features.kinds.base import Feature
from ctrflow.features.kinds.calendar import Hour, Weekday
from ctrflow.features.kinds.categorical import Categorical, Ids
from ctrflow.features.kinds.history import History
from ctrflow.features.kinds.multi import Multi
from ctrflow.features.kinds.number_id import LARGEST, NumberId
from ctrflow.features.kinds.numeric import Numeric
from ctrflow.features.kinds.position import Position
from ctrflow.features.kinds.rate import Rate
from ctrflow.layout import MISSING, NO_POSITION, RESERVED, Array
from ctrflow.past.definition import NO_ITEM, RATE_MEASURES, Definition


@dataclass
class _Row:
    """A row that is being encoded."""

    cells: TypedRow
    past: dict[Definition, list[Any]]
    encoder: Encoder
    places: list[int]
    values: list[float]

    def add_ids(self, feature: Ids, slot: int, ids: list[str]) -> None:
        if feature.hashed:
            places = [RESERVED + murmur32_of(each) % (feature.size - RESERVED) for each in ids]
        else:
            places = [self.encoder.vocabularies.place_of(each, feature.table) for each in ids]
        self.places[slot : slot + len(ids)] = places

    def pool(self, slot: int, length: int, mean: bool) -> None:
        """As `multi.pooled`."""
        length = max(length, 1)
        column = int(self.encoder.layout.slot_value[slot])
        self.values[column : column + length] = [1 / length if mean else 1.0] * length


def _bucket(feature: Numeric, number: float | None) -> int:
    if number is None or number != number:
        return MISSING
    as_float32 = array("f", [number])[0]
    return RESERVED + bisect_right(feature.edges, as_float32)


def _numeric(feature: Numeric, slot: int, row: _Row) -> None:
    row.places[slot] = _bucket(feature, row.cells[feature.columns[0]])


def _number_id(feature: NumberId, slot: int, row: _Row) -> None:
    number = row.cells[feature.columns[0]]
    if number is not None and number == number:
        whole = int(min(max(array("f", [number])[0], -float(LARGEST)), float(LARGEST)))
        row.add_ids(feature, slot, [str(whole)])


def _rate(feature: Rate, slot: int, row: _Row) -> None:
    if feature.learnt:
        row.places[slot] = _bucket(feature, row.past[feature.definition][RATE_MEASURES.index(feature.measure)])


def _categorical(feature: Categorical, slot: int, row: _Row) -> None:
    if (cell := row.cells[feature.columns[0]]) is not None:
        row.add_ids(feature, slot, [cell])


def _cycle(feature: Hour | Weekday, slot: int, row: _Row) -> None:
    if (seconds := row.cells[feature.columns[0]]) is not None:
        row.places[slot] = RESERVED + (seconds // feature.step_seconds + feature.step_at_epoch) % feature.steps


def _multi(feature: Multi, slot: int, row: _Row) -> None:
    ids = (row.cells[feature.columns[0]] or [])[-feature.slots :]
    row.add_ids(feature, slot, ids)
    row.pool(slot, len(ids), feature.mean)


def _history(feature: History, slot: int, row: _Row) -> None:
    items = [item for item in row.past[feature.definition] if item != NO_ITEM and feature.learnt]
    if items:
        places = feature.places_of_items(np.array(items, np.uint32), row.encoder.vocabularies)
        row.places[slot : slot + len(items)] = places.tolist()
    row.pool(slot, len(items), feature.pooling != "sum")


def _position(feature: Position, column: int, row: _Row) -> None:
    cell = row.cells[feature.columns[0]]
    row.values[column] = 1 + feature.values.index(cell) if cell in feature.values else NO_POSITION


# By exact class, since a subclass may encode in its own way.
_FORMS: dict[type[Feature], Callable[[Any, int, _Row], None]] = {
    Numeric: _numeric,
    NumberId: _number_id,
    Rate: _rate,
    Categorical: _categorical,
    Hour: _cycle,
    Weekday: _cycle,
    Multi: _multi,
    History: _history,
    Position: _position,
}


_NO_COLUMNS = pl.DataFrame()


def typed_frame(schema: Schema, columns: dict[str, Any]) -> pl.DataFrame:
    """From lists of typed cells."""
    if not columns:
        return _NO_COLUMNS
    return pl.DataFrame(
        [pl.Series(each.name, columns[each.name], DTYPES[each.type]) for each in schema.columns if each.name in columns]
    )


class OneRowEncoder:
    def __init__(self, encoder: Encoder, schema: Schema, names: Collection[str]) -> None:
        """It encodes the features `names`, and leaves the other slots at 0."""
        self._encoder = encoder
        self._schema = schema
        layout = encoder.layout
        id_columns = set(schema.names("text"))

        def has_form(feature: Feature) -> bool:
            has_plain_key = not feature.past or id_columns.issuperset(feature.past.by)
            return type(feature) in _FORMS and not feature.weighted and has_plain_key

        features = [feature for feature in (*encoder.features, *encoder.dense_features) if feature.name in names]
        starts = {field.name: layout.id_columns(field.name).start for field in layout.fields}
        starts |= {name: columns.start for name, columns in encoder.dense_columns.items()}
        plain = [feature for feature in features if has_form(feature)]
        self._steps = [(_FORMS[type(feature)], feature, starts[feature.name]) for feature in plain]
        self._definitions = list(dict.fromkeys(feature.past for feature in plain if feature.past))
        plain_names = {feature.name for feature in plain}
        field_starts = [field.start if field.name in plain_names else 0 for field in layout.fields]
        self._starts = np.array(field_starts, np.int32)[layout.slot_field]

        others = [feature for feature in features if not has_form(feature)]
        self._others = encoder.only({feature.name for feature in others}) if others else None
        self._other_columns = {column for feature in others for column in feature.raw_columns}
        self._value_columns = layout.value_columns

    def encode(self, cells: TypedRow) -> tuple[Array, Array]:
        """As `Encoder.encode`."""
        encoder = self._encoder
        past = {definition: self._past(definition, cells) for definition in self._definitions}
        row = _Row(cells, past, encoder, [MISSING] * len(self._starts), [0.0] * self._value_columns)
        for form, feature, start in self._steps:
            form(feature, start, row)
        encoded = np.array([row.places], np.int32) + self._starts, np.array([row.values], np.float32)
        if self._others is None:
            return encoded
        others = typed_frame(self._schema, {name: [cells[name]] for name in self._other_columns})
        return self._others.encode(others, onto=encoded)

    def _past(self, definition: Definition, cells: TypedRow) -> list[Any]:
        key = past_key_of([cells[name] for name in definition.by])
        return self._encoder.past_tables[definition].row(definition, key)
