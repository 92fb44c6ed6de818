"""The test for broken feeds, on a sample of the pairs."""

import numpy as np
import polars as pl

from ctrflow.scoring.guard import FeedGuard, refuse
from ctrflow.scoring.guard.sample import SAMPLE_ROWS, Draw, Sample

_CURE = "To rank them anyway, pass --allow-drift."


class PairFeed:
    """Judges the first users before any pair is scored, and again each time the users double."""

    def __init__(self, guard: FeedGuard, items: pl.DataFrame, source: str) -> None:
        self._guard = guard
        self._source = source
        self._item_count = len(items)
        self._items = Draw.of(items).rows
        self._users = Sample()
        self._judged_users = 0

    def add(self, users: pl.DataFrame) -> None:
        self._users.add(Draw.of(users))
        if self._users.out_of >= 2 * self._judged_users:
            self.judge()

    def judge(self) -> None:
        if self._users.out_of == self._judged_users:
            return
        self._judged_users = self._users.out_of
        users = self._users.rows()
        # A user or an item is one witness, however many pairs it is in.
        witnesses = max(self._users.out_of, self._item_count)
        rows = np.arange(min(witnesses, SAMPLE_ROWS))
        pairs = users[rows % len(users)].hstack(self._items[rows % len(self._items)])
        sample = Sample()
        sample.add(Draw(pairs, witnesses))
        refuse(self._guard.faults(sample), self._source, _CURE)
