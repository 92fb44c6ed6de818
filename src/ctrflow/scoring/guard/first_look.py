"""A look at a few rows of a batch, which spares a sound one the full test. Its limits are laxer than the test's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ctrflow.data.names import has_time_name
from ctrflow.features.drift import Histogram, bin_sizes
from ctrflow.features.encoder import Encoder
from ctrflow.layout import MISSING, RESERVED, UNKNOWN, Array
from ctrflow.scoring.guard.evidence import REQUEST_ROWS, REQUEST_SHARE, WELL_KNOWN
from ctrflow.scoring.guard.id_form import foreign_share

CellsOf = Callable[[str, list[int]], list[Any]]
"""From a column's name and some rows to their cells."""

ROWS = 64
# Spread evenly over the batch, but with no period that its rows could share.
_PLACES = (np.arange(ROWS) + np.random.default_rng(0).random(ROWS)) / ROWS


class FirstLook:
    def __init__(self, encoder: Encoder, histogram: Histogram, profile: Array, forms: dict[int, str]) -> None:
        self._features = encoder.features
        self._histogram = histogram
        self._forms = forms
        shares = profile / np.maximum(profile.sum(1, keepdims=True), 1)
        self._suspect_missing = np.minimum(shares[:, MISSING] + 0.3, 1)
        self._was_known = shares[:, UNKNOWN] < WELL_KNOWN

        self._numeric = np.flatnonzero([feature.holds_numbers for feature in encoder.features])
        self._number_shares = shares[self._numeric]
        # Few rows move the shares by chance alone.
        noise = 1.4 * np.sqrt(self._number_shares * (1 - self._number_shares) / ROWS).sum(1)
        present = self._number_shares[:, RESERVED:]
        self._suspect_move = np.maximum(0.9 * (present.sum(1) - present.max(1)), noise)

        selects = [feature.holds_one_id and not has_time_name(feature.name) for feature in encoder.features]
        self._selectors = np.flatnonzero(selects)
        self._selector_slots = encoder.layout.slot_field.searchsorted(self._selectors)
        self._share_of_a_value = shares / np.maximum([bin_sizes(field) for field in encoder.layout.fields], 1)
        # The same missing or unknown id in every row is no sign of one value.
        self._share_of_a_value[:, :RESERVED] = 1

    def suspects(self, cells_of: CellsOf, ids: Array, values: Array) -> list[int]:
        chosen = (_PLACES * len(ids)).astype(int)
        few = ids[chosen]
        counts = self._histogram.count(few, values[chosen])
        totals = counts.sum(1)
        missing = counts[:, MISSING]
        gone_unknown = self._was_known & (counts[:, UNKNOWN] > 0.7 * (totals - missing))
        changed = missing >= self._suspect_missing * totals
        moves = np.abs(counts[self._numeric] / ROWS - self._number_shares).sum(1)
        changed[self._numeric] |= moves > self._suspect_move

        suspects = set(np.flatnonzero(gone_unknown).tolist())
        if (suspects or changed.any()) and len(ids) < REQUEST_ROWS and self._is_one_request(few):
            # What a request's rows share, be it missing, extreme or unknown, is one witness.
            suspects = {field for field in suspects if len(set(map(str, self._cells(cells_of, field, chosen)))) > 1}
        else:
            suspects.update(np.flatnonzero(changed).tolist())
        for field, form in self._forms.items():
            cells = self._cells(cells_of, field, chosen)
            if not all(isinstance(cell, str) for cell in cells) or foreign_share(form, cells) > 0:
                suspects.add(field)
        return sorted(suspects)

    def _cells(self, cells_of: CellsOf, field: int, chosen: Array) -> list[str]:
        return cells_of(self._features[field].columns[0], chosen[::8].tolist())

    def _is_one_request(self, few: Array) -> bool:
        places = few[:, self._selector_slots]
        is_constant = (places == places[0]).all(0)
        shares = self._share_of_a_value[self._selectors, self._histogram.bin_of_row[places[0]]]
        return bool(shares[is_constant].prod() < REQUEST_SHARE)
