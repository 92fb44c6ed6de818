"""Go through the log period by period: tell the period's rows what was known, then take in what became known.

A checkpoint near the end lets the next run replay only the periods that are new.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ctrflow.files import read_json_or, remove, write_json
from ctrflow.past.definition import Definition
from ctrflow.past.events import Events, SortedPart, Timeline
from ctrflow.past.state import State, empty_state
from ctrflow.past.tables import PastTable

# The checkpoint lies this many periods before the last one, so that rows which arrive late still fall after it.
LATE_PERIODS = 1


class _Feed:
    """Hands a timeline's events to a state, up to a given second at a time."""

    def __init__(self, state: State, timeline: Timeline, start: int, end: int) -> None:
        self.state = state
        self._chunks = timeline.chunks(start, end)
        self._waiting: Events | None = None

    def advance(self, until: int) -> None:
        while True:
            if not self._waiting:
                chunk = next(self._chunks, None)
                if chunk is None:
                    return
                self._waiting = chunk.events
            due = int(self._waiting.seconds.searchsorted(until))
            self.state.add(self._waiting[:due])
            self._waiting = self._waiting[due:]
            if self._waiting:
                return


@dataclass(frozen=True)
class Replay:
    parts: list[SortedPart]
    """Every part of the log, in the order of its files."""
    wanted: list[SortedPart]
    """The parts whose rows get their past written beside them."""
    end: int
    """The first second that is not used."""
    checkpoints: Path

    def _before(self, timeline: Timeline, period: int) -> list[str]:
        """All that the state and the rows before this period depend on."""
        start = period * timeline.definition.period_seconds
        return [part.path.name for part, (first, _) in timeline.spans.items() if first < start]

    def _resume(self, state: State, timeline: Timeline, note: Path, last_period: int) -> int | None:
        """Load the checkpoint if it still holds, and return its period."""
        saved = read_json_or(note, None)
        if not saved or saved["period"] > last_period or saved["parts"] != self._before(timeline, saved["period"]):
            return None
        wanted = {part.path.name for part in self.wanted}
        if not wanted.intersection(saved["parts"]) <= set(saved["written"]):
            return None
        state.load(note.with_suffix(".npz"))
        return int(saved["period"])

    def run(self, definition: Definition) -> PastTable:
        """Write the wanted rows' values. Returns what the rows of the period after the last would be told."""
        period_seconds = definition.period_seconds
        timeline = Timeline(self.parts, definition)
        state = empty_state(definition)
        note = self.checkpoints / f"{definition.name}.json"
        # `end` is the newest row's time less the delay.
        last_period = (self.end - 1 + definition.delay_seconds) // period_seconds
        settled_period = (self.end - 1) // period_seconds
        first_period = self._resume(state, timeline, note, settled_period)
        if first_period is None:
            first_period = min(first for first, _ in timeline.spans.values()) // period_seconds
        # Until this run is whole, the values on disk belong to no checkpoint.
        remove(note)
        checkpoint_period = max(first_period, settled_period - LATE_PERIODS)
        feed = _Feed(state, timeline, definition.known_until(first_period), self.end)

        self._tell_rows(feed, first_period * period_seconds, checkpoint_period * period_seconds)
        feed.advance(definition.known_until(checkpoint_period))
        self.checkpoints.mkdir(parents=True, exist_ok=True)
        state.save(note.with_suffix(".npz"))
        self._tell_rows(feed, checkpoint_period * period_seconds, self.end)
        written = [part.path.name for part in self.wanted]
        parts = self._before(timeline, checkpoint_period)
        write_json(note, {"period": checkpoint_period, "parts": parts, "written": written})

        feed.advance(self.end)
        return state.table(last_period + 1)

    def _tell_rows(self, feed: _Feed, start: int, end: int) -> None:
        definition = feed.state.definition
        for chunk in Timeline(self.wanted, definition).chunks(start, end):
            values = definition.blank(len(chunk.events))
            periods = chunk.events.seconds // definition.period_seconds
            starts = np.flatnonzero(np.diff(periods, prepend=periods[0] - 1))
            for first, after in zip(starts, [*starts[1:], len(periods)], strict=True):
                period = int(periods[first])
                feed.advance(definition.known_until(period))
                values[first:after] = feed.state.values(chunk.events.keys[first:after], period)
            chunk.write_values(definition, values)
