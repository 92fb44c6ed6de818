"""The rows of one request, whichever protocol brought them."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any

import msgspec

from ctrflow.serving.messages import Refusal
from ctrflow.serving.options import MAX_REPEATED_CONTEXT_BYTES, MAX_ROWS

Value = str | int | float | bool | None
Cell = Value | list[Value]
Record = dict[str, Cell]
Rows = list[Record] | dict[str, list[Cell]]


@dataclass(slots=True)
class Candidates:
    rows: Rows
    """A record for each row, or a list for each column."""
    context: Record
    """The columns that all rows share."""

    def __len__(self) -> int:
        if isinstance(self.rows, list):
            return len(self.rows)
        return max(map(len, self.rows.values()), default=0)

    def check_size(self) -> None:
        count = len(self)
        check_row_count(count)
        if isinstance(self.rows, dict):
            for name, cells in self.rows.items():
                if len(cells) != count:
                    message = f"Column '{name[:60]}' has {len(cells):,} values for {count:,} rows. Send one a row."
                    raise Refusal(422, message, column=name)
        if count * len(msgspec.json.encode(self.context)) > MAX_REPEATED_CONTEXT_BYTES:
            raise Refusal(
                413,
                f"The context's size times the number of rows is over the limit of "
                f"{MAX_REPEATED_CONTEXT_BYTES >> 20} MiB. Send a smaller context, or fewer rows.",
            )

    def row_names(self) -> list[str]:
        if isinstance(self.rows, dict):
            return list(self.rows)
        return sorted(set[str]().union(*self.rows))

    def names_with_lists(self) -> set[str]:
        """The columns in which some cell is a list."""
        names = {name for name, cell in self.context.items() if type(cell) is list}
        if isinstance(self.rows, dict):
            return names | {name for name, cells in self.rows.items() if list in set(map(type, cells))}
        # Most requests have none, which this finds without a loop in Python.
        if list in map(type, chain.from_iterable(map(dict.values, self.rows))):
            names |= {name for row in self.rows for name, cell in row.items() if type(cell) is list}
        return names

    def records(self, indexes: Iterable[int]) -> list[dict[str, Any]]:
        """Whole rows, each with the context's columns. They are new dicts, which the caller may change."""
        if isinstance(self.rows, list):
            return [self.context | self.rows[index] for index in indexes]
        return [self.context | {name: cells[index] for name, cells in self.rows.items()} for index in indexes]


def by_column(rows: Rows) -> Rows:
    """Records that all have the same keys become a list for each column, which every later step is quicker on."""
    if isinstance(rows, dict) or not rows or not rows[0] or set(map(len, rows)) != {len(rows[0])}:
        return rows
    try:
        return {name: [row[name] for row in rows] for name in rows[0]}
    except KeyError:
        return rows


def check_row_count(count: int) -> None:
    if count > MAX_ROWS:
        raise Refusal(413, f"{count:,} rows are over the limit of {MAX_ROWS:,}. Send them in several requests.")
