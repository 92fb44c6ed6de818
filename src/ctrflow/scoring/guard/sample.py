"""A random sample of a feed's rows, of a fixed size however long the feed is."""

import io
import math
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from ctrflow.layout import Array

SAMPLE_ROWS = 2000
_MOST_PIECES = 8


@dataclass(frozen=True)
class Draw:
    """Rows that were drawn from one block."""

    rows: pl.DataFrame
    out_of: int

    @classmethod
    def of(cls, rows: pl.DataFrame, least_total: int = 0) -> "Draw":
        """If the feed is known to have `least_total` rows, the block needs to give only its share of the sample."""
        count = math.ceil(SAMPLE_ROWS * len(rows) / max(len(rows), least_total, 1))
        if count >= len(rows):
            return cls(rows, len(rows))
        return cls(rows[np.random.default_rng(len(rows)).choice(len(rows), count, replace=False)], len(rows))


@dataclass
class Sample:
    """Every row of the feed gets a random key, and those with the lowest keys are kept."""

    out_of: int = 0
    _pieces: list[pl.DataFrame] = field(default_factory=list)
    _keys: list[Array] = field(default_factory=list)
    _highest_key: float = 1.0
    _random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def add(self, draw: Draw) -> None:
        if not draw.out_of:
            return
        self.out_of += draw.out_of
        # The drawn rows stand for those of their block that have the lowest keys.
        keys = self._random.random(len(draw.rows)) * len(draw.rows) / draw.out_of
        contenders = np.flatnonzero(keys < self._highest_key)
        self._pieces.append(draw.rows if len(contenders) == len(keys) else draw.rows[contenders])
        self._keys.append(keys[contenders])
        if len(self._pieces) > _MOST_PIECES:
            self._pieces = [_copied(self.rows())]

    def rows(self) -> pl.DataFrame:
        rows = pl.concat(self._pieces)
        keys = np.concatenate(self._keys)
        if len(keys) > SAMPLE_ROWS:
            lowest = np.argpartition(keys, SAMPLE_ROWS)[:SAMPLE_ROWS]
            rows = rows[lowest]
            keys = keys[lowest]
            self._highest_key = keys.max()
        self._pieces = [rows]
        self._keys = [keys]
        return rows


def _copied(rows: pl.DataFrame) -> pl.DataFrame:
    """Drawn text still points into its whole block, and would keep that in memory."""
    buffer = io.BytesIO()
    rows.write_ipc_stream(buffer, compat_level=pl.CompatLevel.oldest())
    return pl.read_ipc_stream(buffer.getvalue())
