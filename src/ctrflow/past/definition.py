"""What a rate or a history is, apart from any data."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ctrflow.data.reader import PAST_PREFIX
from ctrflow.files import fingerprint
from ctrflow.layout import Array

NO_ITEM = 0
RATE_MEASURES = ("count", "rate", "recent_count", "recent_rate", "idle")


@dataclass(frozen=True, kw_only=True)
class Definition:
    by: tuple[str, ...]
    """The columns of the key."""
    period_seconds: int
    delay_seconds: int
    """How long a label takes to settle."""
    of: str | None = None
    """For a history, the column of its items. None makes it a rate."""
    length: int = 0
    half_life_seconds: float = 0.0
    recent_half_life_seconds: float = 0.0
    label: str | None = None
    """For a rate of one of data.more_labels, in place of the click's."""
    given: str | None = None
    """That rate counts only the rows that have this label: conversions for each click."""

    @cached_property
    def column(self) -> str:
        """Named by its content, so that a model takes a row's past from any run that defined it alike."""
        return PAST_PREFIX + fingerprint(asdict(self))

    @property
    def name(self) -> str:
        """For its files."""
        return self.column.removeprefix(PAST_PREFIX)

    def known_until(self, period: int) -> int:
        """A row of this period knows the events before this second."""
        return period * self.period_seconds - self.delay_seconds

    def blank(self, rows: int) -> Array:
        """The past of keys that have none."""
        if self.of:
            return np.full((rows, self.length), NO_ITEM, np.uint32)
        return np.full((rows, len(RATE_MEASURES)), np.nan, np.float32)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        return replace(cls(**saved), by=tuple(saved["by"]))
