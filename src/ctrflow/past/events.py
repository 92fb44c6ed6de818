"""The log's rows as events in time order, whatever the order of its files, in memory that does not follow its size.

Each part of a parsed file is sorted by itself, once. Reading then merges a slice of each part at a time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from ctrflow.data.counts import labels_and_weights
from ctrflow.data.hashing import joint_keys, key_hashes, murmur32
from ctrflow.files import atomic
from ctrflow.layout import Array
from ctrflow.past.definition import NO_ITEM, Definition

CHUNK_ROWS = 500_000
# Chunks are cut by the time of every so many events.
SAMPLE_STEP = 256


@dataclass(frozen=True)
class Events:
    seconds: Array
    labels: Array
    weights: Array
    keys: Array
    items: Array

    def __len__(self) -> int:
        return len(self.seconds)

    def __getitem__(self, rows: slice | Array) -> "Events":
        return Events(*(array[rows] for array in vars(self).values()))


@dataclass(frozen=True)
class Roles:
    """Which columns of the log make a row an event."""

    time: str
    label: str
    weight: str | None
    impressions: str | None = None


def _other_label(rows: pl.DataFrame, definition: Definition, weights: Array) -> dict[str, Array]:
    """A row on which the label is missing, or could not have happened, weighs nothing."""
    assert definition.label
    labels = rows[definition.label]
    counts = labels.is_not_null()
    if definition.given:
        counts &= rows[definition.given].eq_missing(1)
    return {
        f"{definition.column} label": labels.fill_null(0).to_numpy(),
        f"{definition.column} weight": weights * counts.to_numpy(),
    }


@dataclass(frozen=True)
class SortedPart:
    """One part's events on disk, and beside them each definition's values for those same rows."""

    path: Path

    def write(self, rows: pl.DataFrame, roles: Roles, definitions: Sequence[Definition]) -> None:
        labels, weights = labels_and_weights(rows, roles.label, roles.weight, roles.impressions)
        columns = {
            "second": rows[roles.time].to_numpy(),
            "row": np.arange(len(rows), dtype=np.uint32),
            "label": labels,
            "weight": weights,
        }
        hashes = {name: key_hashes(rows[name]) for name in {name for each in definitions for name in each.by}}
        for definition in definitions:
            columns[f"{definition.column} key"] = joint_keys([hashes[name] for name in definition.by])
            if definition.of:
                columns[f"{definition.column} item"] = murmur32(rows[definition.of]).fill_null(NO_ITEM).to_numpy()
            if definition.label:
                columns |= _other_label(rows, definition, weights)
        order = np.argsort(columns["second"], kind="stable")
        batch = pa.record_batch({name: values[order] for name, values in columns.items()})
        with atomic(self.path) as draft, pa.ipc.new_file(draft, batch.schema) as file:
            file.write(batch)

    def _mapped(self) -> pa.RecordBatch:
        with pa.memory_map(str(self.path)) as file:
            return pa.ipc.open_file(file).get_batch(0)

    def column(self, name: str) -> Array:
        return np.asarray(self._mapped()[name].to_numpy())

    def events(self, definition: Definition) -> Events:
        batch = self._mapped()
        # A rate has no items, and reads none.
        items = f"{definition.column} item" if definition.of else "label"
        own = f"{definition.column} " if definition.label else ""
        names = ("second", f"{own}label", f"{own}weight", f"{definition.column} key", items)
        return Events(*(batch[name].to_numpy() for name in names))

    def values_path(self, definition: Definition) -> Path:
        return self.path.with_suffix(f".{definition.name}.values")

    def write_values(self, definition: Definition, first: int, values: Array) -> None:
        path = self.values_path(definition)
        path.touch()
        with path.open("r+b") as file:
            file.seek(first * values[:1].nbytes)
            file.write(values.data)

    def read_values(self, definition: Definition) -> Array:
        """(rows, width), in the part's own order. Rows after the end of the data that is used have no past."""
        rows = self.column("row")
        values = definition.blank(len(rows))
        if self.values_path(definition).exists():
            written = np.fromfile(self.values_path(definition), values.dtype).reshape(-1, values.shape[1])
            values[rows[: len(written)]] = written
        return values


@dataclass(frozen=True)
class Chunk:
    """Events in time order, and the slices of parts that they were merged from."""

    events: Events
    slices: list[tuple[SortedPart, slice]]
    order: Array

    def write_values(self, definition: Definition, values: Array) -> None:
        unmerged = np.empty_like(values)
        unmerged[self.order] = values
        start = 0
        for part, rows in self.slices:
            part.write_values(definition, rows.start, unmerged[start : start + rows.stop - rows.start])
            start += rows.stop - rows.start


class Timeline:
    """The events of many parts, for one definition."""

    def __init__(self, parts: Sequence[SortedPart], definition: Definition) -> None:
        self.definition = definition
        self.spans: dict[SortedPart, tuple[int, int]] = {}
        for part in parts:
            seconds = part.column("second")
            if len(seconds):
                self.spans[part] = (int(seconds[0]), int(seconds[-1]))

    def _reaching_into(self, start: int, end: int) -> list[SortedPart]:
        return [part for part, (first, last) in self.spans.items() if first < end and last >= start]

    def _bounds(self, start: int, end: int) -> list[int]:
        samples = [part.column("second")[::SAMPLE_STEP].copy() for part in self._reaching_into(start, end)]
        step = max(1, CHUNK_ROWS // SAMPLE_STEP)
        cuts = np.sort(np.concatenate([np.empty(0, np.int64), *samples]))[step::step]
        # One second may hold any number of events, so each cut's own second is a range to itself.
        bounds = np.unique(np.concatenate([[start, end], cuts, cuts + 1]).clip(start, end))
        return [int(bound) for bound in bounds]

    def chunks(self, start: int, end: int) -> Iterator[Chunk]:
        """The events from second `start` up to `end`. Those of one second keep the order of their files."""
        bounds = self._bounds(start, end) if start < end else []
        for low, high in pairwise(bounds):
            found = []
            for part in self._reaching_into(low, high):
                events = part.events(self.definition)
                rows = slice(*map(int, events.seconds.searchsorted([low, high])))
                if rows.start < rows.stop:
                    found.append((part, rows, events[rows]))
                if found and high == low + 1:
                    yield _merged(found)
                    found = []
            if found:
                yield _merged(found)


def _merged(found: list[tuple[SortedPart, slice, Events]]) -> Chunk:
    columns = zip(*(vars(events).values() for _, _, events in found), strict=True)
    events = Events(*map(np.concatenate, columns))
    order = np.argsort(events.seconds, kind="stable")
    return Chunk(events[order], [(part, rows) for part, rows, _ in found], order)
