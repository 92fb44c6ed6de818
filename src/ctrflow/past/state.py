"""What is known of every key after some events: counters for a rate, the last clicked items for a history."""

import math
from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np

from ctrflow.layout import Array
from ctrflow.past import kernels
from ctrflow.past.definition import NO_ITEM, Definition
from ctrflow.past.events import Events
from ctrflow.past.tables import PastTable

# A key's rate starts from the log's average, which weighs as much as the rows that bring this many clicks.
PRIOR_CLICKS = 2.0


class State(ABC):
    """A row of `records` for each key, in the order in which the keys were first seen."""

    def __init__(self, definition: Definition, no_records: Array) -> None:
        self.definition = definition
        self.count = 0
        self.keys = np.empty(0, np.uint64)
        self.records = no_records
        self.overall = np.zeros(kernels.COUNTERS)
        self._slots = np.full(1, -1, np.int32)

    @abstractmethod
    def add(self, events: Events) -> None:
        """Take in events, which come in time order."""

    @abstractmethod
    def _fill(self, values: Array, places: Array, period: int) -> None: ...

    def values(self, keys: Array, period: int) -> Array:
        """(keys, width): what a row of this period is told about each key."""
        values = self.definition.blank(len(keys))
        places, _ = kernels.find_keys(self._slots, self.keys, self.count, keys, False)
        self._fill(values, places, period)
        return values

    def table(self, period: int) -> PastTable:
        keys = np.sort(self.keys[: self.count])
        return PastTable(keys, self.values(keys, period))

    def _admit(self, keys: Array) -> Array:
        """The keys' places in `records`, where a new key gets a row of zeros."""
        if self.count + len(keys) > len(self.keys):
            self._grow(self.count + len(keys))
        places, self.count = kernels.find_keys(self._slots, self.keys, self.count, keys, True)
        return np.asarray(places)

    def _grow(self, needed: int) -> None:
        capacity = 1 << needed.bit_length()
        keys = self.keys[: self.count]
        records = np.zeros((capacity, self.records.shape[1]), self.records.dtype)
        records[: self.count] = self.records[: self.count]
        self.records = records
        self.keys = np.empty(capacity, np.uint64)
        self._slots = np.full(2 * capacity, -1, np.int32)
        kernels.find_keys(self._slots, self.keys, 0, keys, True)

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            np.savez(file, keys=self.keys[: self.count], records=self.records[: self.count], overall=self.overall)

    def load(self, path: Path) -> None:
        with np.load(path) as saved:
            self._admit(saved["keys"])
            self.records[: self.count] = saved["records"]
            self.overall = saved["overall"]


class Rates(State):
    def __init__(self, definition: Definition) -> None:
        super().__init__(definition, np.zeros((0, kernels.COUNTERS)))
        half_lives = np.array([definition.half_life_seconds, definition.recent_half_life_seconds])
        self._decays = math.log(2) * definition.period_seconds / half_lives

    def add(self, events: Events) -> None:
        if events.labels.dtype.kind == "f":
            events = events[events.weights > 0]  # A row of counts with no impressions is no event.
        places = self._admit(events.keys)
        period_seconds = self.definition.period_seconds
        kernels.count_events(
            self.records,
            self.overall,
            places,
            events.seconds,
            events.labels,
            events.weights,
            period_seconds,
            self._decays,
        )

    def _fill(self, values: Array, places: Array, period: int) -> None:
        period_seconds = self.definition.period_seconds
        kernels.measure_rates(
            self.records, self.overall, places, period, period_seconds, self._decays, PRIOR_CLICKS, values
        )


class Histories(State):
    def __init__(self, definition: Definition) -> None:
        super().__init__(definition, definition.blank(0))

    def add(self, events: Events) -> None:
        clicks = events[(events.labels > 0) & (events.items != NO_ITEM)]
        places = self._admit(clicks.keys)
        kernels.push_items(self.records, places, clicks.items)

    def _fill(self, values: Array, places: Array, period: int) -> None:
        known = places >= 0
        values[known] = self.records[places[known]]


def empty_state(definition: Definition) -> State:
    return Histories(definition) if definition.of else Rates(definition)
