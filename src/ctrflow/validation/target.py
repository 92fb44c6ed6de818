"""One label as the checks see it: its columns, and the rows that say something of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from ctrflow.config.sections.data import Data
from ctrflow.data.parsed import ParsedFile, Part, describe, parts_of, read_part


@dataclass(frozen=True)
class Target:
    label: str
    impressions: str | None = None
    given: str | None = None
    is_click: bool = True

    @classmethod
    def each_of(cls, data: Data) -> list["Target"]:
        more = [cls(name, given=data.given_label(name), is_click=False) for name in data.more_labels]
        return [cls(data.label, data.impressions), *more]

    @property
    def event(self) -> str:
        """In messages."""
        return "a click" if self.is_click else f"'{self.label}'"

    def read(self, part: Part, columns: Sequence[str] = ()) -> pl.DataFrame:
        """The rows on which the label is known. A conversion's are only the clicks."""
        rows = read_part(part, [*columns, *filter(None, (self.label, self.impressions, self.given))])
        if self.given:
            rows = rows.filter(rows[self.given] == 1)
        return rows if self.is_click else rows.filter(rows[self.label].is_not_null())

    def count(self, files: list[ParsedFile]) -> tuple[int, int]:
        """-> its negatives and positives"""
        if self.is_click:
            positives = sum(file.summary.clicks for file in files)
            return sum(file.summary.shown for file in files) - positives, positives
        known = positives = 0
        for part in parts_of(files):
            labels = self.read(part)[self.label]
            known += len(labels)
            positives += int(labels.sum())
        return known - positives, positives


def notes_on_given(data: Data, files: list[ParsedFile]) -> Iterator[str]:
    """Conversions without a click are real in some logs, so they are no error. But the model does not learn them."""
    for target in Target.each_of(data):
        if not target.given:
            continue
        positives = without_given = 0
        for part in parts_of(files):
            rows = read_part(part, [target.label, target.given])
            given = rows[target.given].filter(rows[target.label] == 1)
            positives += len(given)
            without_given += int((given == 0).sum())
        if without_given:
            yield (
                f"{describe(files)}: {without_given:,} of the {positives:,} rows with '{target.label}' have no "
                f"'{target.given}', and count as rows without it. To predict them too, remove "
                f"data.more_labels.{target.label}.given."
            )
