"""How each field's values are spread, and how far that has moved since training."""

from dataclasses import dataclass

import numpy as np

from ctrflow.layout import MISSING, RESERVED, UNKNOWN, Array, Field, Layout

BINS = RESERVED + 16
NOTABLE_SHIFT, NOTABLE_PSI, ENOUGH_VALUES = 0.1, 0.25, 200
WELL_KNOWN, ALL_UNKNOWN, UNKNOWN_ROWS, UNKNOWN_VALUES = 0.5, 0.99, 1000, 100


def _bin_sizes(field: Field) -> Array:
    """Numbers fall in equal runs of buckets. Vocabularies are in order of count, and get runs that double."""
    values, steps = field.size - RESERVED, np.arange(BINS - RESERVED)
    starts = steps * field.buckets // len(steps) if field.kind == "numeric" else np.minimum(2**steps - 1, values)
    return np.concatenate([[1] * RESERVED, np.diff(starts, append=values)])


class Histogram:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        tables = {field.start: field for field in layout.fields}
        bins = np.arange(BINS, dtype=np.uint8)
        self._bin_of_row = np.concatenate([bins.repeat(_bin_sizes(tables[start])) for start in sorted(tables)])

    def empty(self) -> Array:
        return np.zeros((len(self.layout.fields), BINS), np.int64)

    def count(self, ids: Array, values: Array) -> Array:
        """-> (fields, BINS), of which the first two are the missing and the unknown."""
        cells = self._bin_of_row.take(ids) + BINS * self.layout.slot_field
        total = len(self.layout.fields) * BINS
        padding = cells[:, self.layout.slot_value >= 0][values == 0]
        return (np.bincount(cells.ravel(), minlength=total) - np.bincount(padding, minlength=total)).reshape(-1, BINS)


def missing_share(counts: Array) -> float:
    return float(counts[MISSING] / max(counts.sum(), 1))


def unknown_share(counts: Array) -> float:
    """Of the values that are present."""
    return float(counts[UNKNOWN] / max(counts[UNKNOWN:].sum(), 1))


@dataclass(frozen=True)
class Drift:
    field: str
    before: Array
    now: Array

    @property
    def psi(self) -> float:
        """The population stability index of the known values."""
        if min(self.before[RESERVED:].sum(), self.now[RESERVED:].sum()) < ENOUGH_VALUES:
            return 0.0
        before, now = (counts[RESERVED:] / counts[RESERVED:].sum() + 1e-3 for counts in (self.before, self.now))
        return float((now - before) @ np.log(now / before))

    @property
    def became_unknown(self) -> bool:
        well_known = self.before[UNKNOWN:].any() and unknown_share(self.before) < WELL_KNOWN
        return bool(well_known and unknown_share(self.now) >= ALL_UNKNOWN and self.now[UNKNOWN] >= UNKNOWN_ROWS)

    def notes(self) -> list[str]:
        if self.now.sum() < ENOUGH_VALUES:
            return []
        notes = [
            f"column '{self.field}' is {share(self.now):.0%} {word}, against {share(self.before):.0%} in training"
            for word, share in (("missing", missing_share), ("unknown", unknown_share))
            if abs(share(self.now) - share(self.before)) > NOTABLE_SHIFT
        ]
        return notes + [f"the values of column '{self.field}' have shifted (PSI {self.psi:.2f})"] * (
            self.psi > NOTABLE_PSI
        )
