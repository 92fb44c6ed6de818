"""A sample of a feed beside the training profile, and how much its rows can prove."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from ctrflow.data.names import has_time_name
from ctrflow.features.drift import Drift, Histogram, bin_sizes, unknown_share
from ctrflow.features.encoder import Encoder
from ctrflow.layout import RESERVED, UNKNOWN, Array

LEAST_ROWS = 100
"""Fewer rows are never refused."""
REQUEST_ROWS = 2000
"""A batch below this size may be the candidates of one request."""
REQUEST_SHARE = 0.25
"""That is, if what its rows share was in less than this share of the training rows."""
WELL_KNOWN = 0.8
ALL_UNKNOWN = 0.9


@dataclass(frozen=True)
class Selection:
    """A column that has far fewer values than in training, as in a batch for one user, ad or country."""

    field: int
    values: int
    training_share: float
    """Of the training rows, those that had one of these values."""


@dataclass
class Evidence:
    encoder: Encoder
    histogram: Histogram
    profile: Array
    """(fields, BINS) counts, from the model's validation rows."""
    rows: pl.DataFrame
    """The sample."""
    total_rows: int
    """The rows that it stands for."""
    ids: Array
    values: Array

    @cached_property
    def counts(self) -> Array:
        return self.histogram.count(self.ids, self.values)

    def name(self, field: int) -> str:
        return self.encoder.features[field].columns[0]

    def drift(self, field: int) -> Drift:
        return Drift(self.name(field), self.profile[field], self.counts[field])

    def column(self, field: int) -> pl.Series:
        return self.rows[self.name(field)]

    def raw_ids(self, field: int) -> pl.Series:
        """The values of a column of ids, or of all its lists. Other columns have none."""
        ids = self.encoder.features[field].raw_ids(self.rows)
        return pl.Series([], dtype=pl.String) if ids is None else ids

    def places(self, field: int) -> Array:
        """Each row's row of the embedding table."""
        return self.ids[:, self.encoder.layout.slot_field.searchsorted(field)]

    def became_unknown(self, field: int) -> bool:
        before = self.profile[field]
        was_known = before[UNKNOWN:].any() and unknown_share(before) < WELL_KNOWN
        return bool(was_known and unknown_share(self.counts[field]) >= ALL_UNKNOWN)

    def independent_rows(self, field: int, training_share: float) -> int:
        """How many separate witnesses the rows are to something that `training_share` of the training rows showed.

        500 candidates for one user are one witness to that user's age being missing.
        """
        selections = [selection for selection in self._selections if selection.field != field]
        selected_share = np.prod([selection.training_share for selection in selections])
        # A country that made up a tenth of the training rows can't account for what training never saw.
        may_account_for_it = selected_share <= 2 * training_share + 0.02
        may_be_one_request = self.total_rows < REQUEST_ROWS and selected_share < REQUEST_SHARE
        if selections and (may_account_for_it or may_be_one_request):
            return min(selection.values for selection in selections)
        return len(self.rows)

    @cached_property
    def _selections(self) -> list[Selection]:
        # Every day's or hour's feed is a selection by time, so that excuses nothing.
        features = enumerate(self.encoder.features)
        fields = [field for field, feature in features if feature.holds_one_id]
        selections = (self._selection(field) for field in fields if not has_time_name(self.name(field)))
        return [selection for selection in selections if selection]

    def _selection(self, field: int) -> Selection | None:
        if self.became_unknown(field):
            # New users or new ads may well differ from the old ones in any way.
            return Selection(field, 1, 0.0)
        before = self.profile[field]
        sizes = bin_sizes(self.encoder.layout.fields[field])
        share_of_a_value = before / max(before.sum(), 1) / np.maximum(sizes, 1)
        if self.encoder.features[field].hashed:
            # Most buckets may be empty, so only the bins show how many values there were.
            expected = np.count_nonzero(before[RESERVED:])
        else:
            chance_to_appear = 1 - (1 - share_of_a_value) ** len(self.rows)
            expected = (sizes * chance_to_appear)[RESERVED:].sum()
        values = self.column(field).n_unique()
        if values > round(expected) / 2 or not self.counts[field, UNKNOWN:].any():
            return None
        bins = self.histogram.bin_of_row[np.unique(self.places(field))]
        return Selection(field, values, float(share_of_a_value[bins[bins >= RESERVED]].sum()))
