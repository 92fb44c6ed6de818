"""How each field's values are spread, and how far that has moved since training."""

from dataclasses import dataclass

import numpy as np

from ctrflow.layout import MISSING, RESERVED, UNKNOWN, Array, Field, Layout

BINS = RESERVED + 16
NOTABLE_SHIFT = 0.1
NOTABLE_PSI = 0.25
ENOUGH_VALUES = 200


def bin_sizes(field: Field) -> Array:
    """How many of the field's rows of the embedding table fall in each bin."""
    values = field.size - RESERVED
    steps = np.arange(BINS - RESERVED)
    if field.is_ordered:  # noqa: SIM108
        starts = steps * field.buckets // len(steps)
    else:
        # A vocabulary is in order of count, and gets runs that double.
        starts = np.minimum(2**steps - 1, values)
    return np.concatenate([np.ones(RESERVED, int), np.diff(starts, append=values)])


class Histogram:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        tables = {field.start: field for field in layout.fields}
        bins = np.arange(BINS, dtype=np.uint8)
        self.bin_of_row = np.concatenate([bins.repeat(bin_sizes(tables[start])) for start in sorted(tables)])
        by_row = np.array([field.counted_by_row for field in layout.fields])[layout.slot_field]
        is_later_slot = np.diff(layout.slot_field, prepend=-1) == 0
        self._is_uncounted = (by_row & is_later_slot)[layout.slot_value >= 0]

    def empty(self) -> Array:
        return np.zeros((len(self.layout.fields), BINS), np.int64)

    def count(self, ids: Array, values: Array) -> Array:
        """-> (fields, BINS), of which the first two are the missing and the unknown."""
        layout = self.layout
        cells = self.bin_of_row.take(ids) + BINS * layout.slot_field
        counts = np.bincount(cells.ravel(), minlength=len(layout.fields) * BINS)
        if layout.valued_slots:
            # Padding has an x of 0. Any columns of `values` past the lists' are other inputs.
            left_out = (values[:, : layout.valued_slots] == 0) | self._is_uncounted
            counts -= np.bincount(cells[:, layout.slot_value >= 0][left_out], minlength=len(counts))
        return counts.reshape(-1, BINS)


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

    def notes(self) -> list[str]:
        if self.now.sum() < ENOUGH_VALUES:
            return []
        notes = []
        for word, share in (("missing", missing_share), ("unknown", unknown_share)):
            before, now = share(self.before), share(self.now)
            if abs(now - before) > NOTABLE_SHIFT:
                notes.append(f"column '{self.field}' is {now:.0%} {word}, against {before:.0%} in training")
        if self.psi > NOTABLE_PSI:
            notes.append(f"the values of column '{self.field}' have shifted (PSI {self.psi:.2f})")
        return notes
