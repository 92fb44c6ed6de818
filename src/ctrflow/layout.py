"""The arrays that encoding writes and a model reads, and where each field lies in them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Every field's part of the table starts with these two rows.
MISSING, UNKNOWN, RESERVED = 0, 1, 2
# A position is one of so many places. The first is for one that is missing or unknown.
POSITION_PLACES = 256
NO_POSITION = 0


@dataclass(frozen=True)
class Field:
    name: str
    kind: str
    start: int
    """Its first row in the one table. Fields that share vectors have the same start."""
    size: int
    slots: int = 1
    """Columns of `ids` that it fills: more than one for a multi-valued field."""
    buckets: int = 0
    """Of a numeric field's rows, how many stand for a range of values."""
    query: str | None = None
    """For a list that is pooled by attention: the field whose vector asks."""
    projected: int = 0
    """For a field whose vector is a linear map of a row's own numbers: how many those are."""
    counted_by_row: bool = False
    """Whether drift counts only a list's first item, so that its missing share is a share of the rows."""

    @property
    def is_ordered(self) -> bool:
        """Whether its rows of the table are ranges of a number, from low to high."""
        return self.kind == "numeric"


@dataclass(frozen=True)
class Layout:
    """Numeric fields come first and have equal sizes; crosses come last."""

    fields: tuple[Field, ...]
    dense: int = 0
    """Inputs that bypass the table. They follow the lists' and the projected columns of `values`."""
    has_position: bool = False
    """If so, the last column of `values` is the place of the row's position. No model sees it."""

    @cached_property
    def table_rows(self) -> int:
        return max(field.start + field.size for field in self.fields)

    @cached_property
    def slot_field(self) -> Array:
        return np.repeat(np.arange(len(self.fields)), [field.slots for field in self.fields])

    @cached_property
    def slot_value(self) -> Array:
        """For each slot, its column in `values`, or -1 where x is always 1."""
        valued = np.array([field.kind == "multi" for field in self.fields])[self.slot_field]
        return np.where(valued, np.cumsum(valued) - 1, -1)

    @property
    def slots(self) -> int:
        return len(self.slot_field)

    @property
    def row_cells(self) -> int:
        """About how many numbers a row has, to size blocks by."""
        return self.slots + sum(field.projected for field in self.fields)

    @property
    def valued_slots(self) -> int:
        return int(self.slot_value.max()) + 1

    @cached_property
    def projected_columns(self) -> dict[str, slice]:
        """By field: its numbers' columns of `values`, which follow the lists'."""
        columns = {}
        start = self.valued_slots
        for field in self.fields:
            if field.projected:
                columns[field.name] = slice(start, start + field.projected)
                start += field.projected
        return columns

    @cached_property
    def first_dense_column(self) -> int:
        return self.valued_slots + sum(field.projected for field in self.fields)

    @property
    def value_columns(self) -> int:
        """The width of `values`."""
        return self.first_dense_column + self.dense + int(self.has_position)

    @property
    def numeric_rows(self) -> int:
        return sum(field.size for field in self.of_kind("numeric"))

    def of_kind(self, *kinds: str) -> list[Field]:
        return [field for field in self.fields if field.kind in kinds]

    def index(self, name: str) -> int:
        return [field.name for field in self.fields].index(name)

    def id_columns(self, name: str) -> slice:
        """A field's columns of `ids`."""
        index = self.index(name)
        start = sum(field.slots for field in self.fields[:index])
        return slice(start, start + self.fields[index].slots)

    def value_columns_of(self, name: str) -> slice:
        """A list field's columns of `values`."""
        columns = self.slot_value[self.id_columns(name)]
        return slice(int(columns[0]), int(columns[-1]) + 1)


@dataclass(frozen=True)
class Examples:
    ids: Array
    """int32 (rows, slots): rows of the table."""
    values: Array
    """float32 (rows, value columns): the lists' x, 0 for padding; projected numbers; dense inputs; the position."""
    labels: Array
    """int8 (rows,), or (rows, labels) with the click first and -1 where a label is missing"""
    weights: Array
    """float32 (rows,)"""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def label_columns(self) -> Array:
        """(rows, labels)"""
        return self.labels[:, None] if self.labels.ndim == 1 else self.labels

    @property
    def clicks(self) -> Array:
        """(rows,): the first label"""
        return self.label_columns[:, 0]

    @classmethod
    def of_outcomes(cls, labels: Array, weights: Array) -> "Examples":
        """With no inputs, which is all that measuring needs."""
        return cls(np.empty((len(labels), 0), np.int32), np.empty((len(labels), 0), np.float32), labels, weights)

    def __getitem__(self, rows: slice | Array) -> "Examples":
        if isinstance(rows, slice):
            return Examples(*(array[rows] for array in vars(self).values()))
        return Examples(*(array.take(rows, axis=0) for array in vars(self).values()))

    def spread(self, rows: int) -> "Examples":
        """At most this many rows, evenly spaced."""
        return self if len(self) <= rows else self[np.arange(rows) * len(self) // rows]

    @classmethod
    def map(cls, folder: Path) -> "Examples":
        paths = (folder / f"{name}.npy" for name in cls.__annotations__)
        return cls(*(np.asarray(np.load(path, mmap_mode="r")) for path in paths))
