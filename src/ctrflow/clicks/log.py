"""Both logs' indexes, and what they say of the labels."""

from functools import cached_property

import numpy as np

from ctrflow.clicks.counts import JoinCounts, count_join
from ctrflow.clicks.coverage import CLOCK_SKEW, Coverage
from ctrflow.clicks.index import FileIndex, merge_checked_hours
from ctrflow.clicks.join import Labeller
from ctrflow.config.sections.data import Data
from ctrflow.data.timeline import as_text, merge_hours
from ctrflow.errors import DataError
from ctrflow.files import fingerprint

# Impressions that are logged twice are few. Beyond this share, the key is that of a request or a user.
MOST_REPEATED_KEYS = 0.25
HOLES_NAMED = 3


class JoinedLogs:
    def __init__(self, data: Data, impressions: list[FileIndex], clicks: list[FileIndex]) -> None:
        assert data.clicks
        assert data.time
        self.options = data.clicks
        self.window = data.clicks.window_seconds
        self.impressions = impressions
        self.clicks = clicks
        self._click_hours = merge_checked_hours([file.hours for file in clicks])
        if self._click_hours.is_empty():
            raise DataError(f"{data.clicks.path}: the click log has no rows. Check data.clicks.path.")
        self.coverage = Coverage.of(merge_hours(file.hours for file in impressions), self._click_hours, self.window)
        parts = [part for file in clicks for part in file.parts]
        self.labeller = Labeller(data.clicks.key, data.time, data.label, self.window, self.coverage, parts)

    def has_settled_rows(self, file: FileIndex) -> bool:
        seconds = file.hours.select("first", "last").to_numpy().ravel()
        return bool(self.coverage.is_settled(seconds).any())

    def labels_name(self, file: FileIndex) -> str:
        """Changes with the clicks that can touch this file of impressions, whichever files they are in."""
        clicks = self._click_hours
        starts = clicks["last"].to_numpy().searchsorted(file.hours["first"].to_numpy() - CLOCK_SKEW)
        ends = clicks["first"].to_numpy().searchsorted(file.hours["last"].to_numpy() + self.window, "right")
        touches = np.zeros(len(clicks), bool)
        for start, end in zip(starts, ends, strict=True):
            touches[start:end] = True
        checksums = clicks["checksum"].filter(touches).to_list()
        return fingerprint(file.folder.name, self.window, checksums, self.coverage.effect_on(file.hours))

    @cached_property
    def counts(self) -> JoinCounts:
        return count_join(self.impressions, self.clicks, self.window, self.coverage)

    def refuse_if_mismatched(self) -> None:
        counts = self.counts
        options = self.options
        if counts.orphans == counts.clicks:
            raise DataError(
                f"{options.path}: no click has the '{options.key}' of any impression. The clicks have keys such as "
                f"{_some_keys(self.clicks)}, and the impressions {_some_keys(self.impressions)}. "
                "Spell them alike in both logs, or check data.clicks.key and that the logs cover the same days."
            )
        if counts.repeated_keys > MOST_REPEATED_KEYS * counts.impressions:
            raise DataError(
                f"Column '{options.key}' repeats in {counts.repeated_keys:,} of {counts.impressions:,} impressions, so "
                "it can't tell which one a click is for. Set data.clicks.key to a column that names one impression, "
                "or remove the rows that were exported twice."
            )
        if counts.early > counts.matched or not counts.matched:
            raise DataError(
                f"{options.path}: by column '{options.time}', {counts.early:,} clicks come before their impression, "
                f"{counts.late:,} after its window, and {counts.matched:,} within it. "
                "Give both logs' times in one zone, and check data.clicks.within_hours."
            )

    def refuse_if_all_wait(self) -> None:
        if not any(map(self.has_settled_rows, self.impressions)):
            self.refuse_if_mismatched()
            raise DataError(
                f"No impression's window has closed: {self.options.path} ends at {self._reach} UTC. "
                "Add later clicks, or lower data.clicks.within_hours."
            )

    @property
    def _reach(self) -> str:
        return as_text(self.coverage.settled_until + self.window - 1)

    def summary(self) -> str:
        counts = self.counts
        return (
            f"Joined {counts.matched:,} of {counts.clicks:,} clicks; left out {counts.orphans:,} orphans, "
            f"{counts.repeats:,} repeats, {counts.late:,} late and {counts.early:,} early. "
            f"The click log reaches {self._reach} UTC, so {counts.waiting:,} impressions wait."
        )

    def notes(self) -> list[str]:
        """What the user should look into."""
        counts = self.counts
        path = self.options.path
        notes = []
        if counts.uncovered:
            ends = ", ".join(as_text(end) for _, end in self.coverage.holes[:HOLES_NAMED])
            notes.append(
                f"{path} has no clicks for a stretch up to {ends} UTC, though there were impressions. "
                f"{counts.uncovered:,} impressions are left out until those clicks are added."
            )
        if counts.repeated_keys:
            notes.append(
                f"{counts.repeated_keys:,} impressions repeat the '{self.options.key}' of another. "
                "Each counts, and is clicked if a click with that key is within its window."
            )
        if counts.orphans > counts.matched:
            notes.append(f"{path}: most clicks have no impression. Check that both logs spell their keys alike.")
        if counts.late > counts.matched:
            notes.append(f"{path}: most clicks are late. Check data.clicks.within_hours, and the two logs' time zones.")
        if counts.bad_rows:
            notes.append(f"{path}: {counts.bad_rows:,} bad rows were set aside.")
        return notes


def _some_keys(files: list[FileIndex]) -> str:
    keys = next((file.summary.first_keys for file in files if file.summary.first_keys), [])
    return ", ".join(repr(key[:60]) for key in keys)
