"""The one test of whether a feed is plainly broken, for training and for every way of scoring.

Rows are held against the profile of the model's validation rows. The test looks for faults that no choice of rows
explains: a column gone empty, numbers in another unit, and ids that were swapped or are spelt anew.
"""

from collections.abc import Iterable

import numpy as np
import polars as pl

from ctrflow.bundle.contents import Manifest
from ctrflow.errors import DataError
from ctrflow.features.drift import Histogram
from ctrflow.features.encoder import Encoder
from ctrflow.layout import Array
from ctrflow.scoring.guard.evidence import LEAST_ROWS, Evidence
from ctrflow.scoring.guard.first_look import CellsOf, FirstLook
from ctrflow.scoring.guard.ids import hashed_id_fault, id_fault, lookalike
from ctrflow.scoring.guard.missing import missing_fault
from ctrflow.scoring.guard.numbers import number_fault
from ctrflow.scoring.guard.sample import Sample


def refuse(faults: Iterable[str], source: str, cure: str) -> None:
    if lines := [f"{source}: {fault}." for fault in faults]:
        raise DataError("\n".join([*lines, cure]))


class FeedGuard:
    """Holds no rows, so any thread may use it."""

    def __init__(self, encoder: Encoder, manifest: Manifest) -> None:
        self.encoder = encoder
        self.histogram = Histogram(encoder.layout)
        features = encoder.features
        self.profile = np.array([manifest.profile[feature.name] for feature in features])
        forms = manifest.id_forms
        self._forms = {field: forms[feature.name] for field, feature in enumerate(features) if feature.name in forms}
        self._is_guarded = np.array([feature.is_guarded for feature in features])
        self._first_look = FirstLook(encoder, self.histogram, self.profile, self._forms)

    def evidence(self, sample: Sample) -> Evidence:
        rows = sample.rows()
        return Evidence(self.encoder, self.histogram, self.profile, rows, sample.out_of, *self.encoder.encode(rows))

    def faults(self, sample: Sample, is_whole_log: bool = False) -> list[str]:
        """`is_whole_log`: the rows are all the traffic of some time, so they can't all be new users'."""
        if sample.out_of < LEAST_ROWS:
            return []
        return self._faults(self.evidence(sample), np.flatnonzero(self._is_guarded), is_whole_log)

    def faults_in_batch(self, rows: pl.DataFrame, ids: Array, values: Array) -> list[str]:
        """For a batch that is already encoded. A sound one costs only a look at a few of its rows."""
        suspects = self.suspects(lambda name, chosen: list(map(rows[name].item, chosen)), ids, values)
        return self.faults_in_fields(suspects, rows, ids, values)

    def suspects(self, cells_of: CellsOf, ids: Array, values: Array) -> list[int]:
        """The fields of a batch that a look at a few of its rows does not clear."""
        if len(ids) < LEAST_ROWS:
            return []
        return [field for field in self._first_look.suspects(cells_of, ids, values) if self._is_guarded[field]]

    def faults_in_fields(self, fields: list[int], rows: pl.DataFrame, ids: Array, values: Array) -> list[str]:
        evidence = Evidence(self.encoder, self.histogram, self.profile, rows, len(rows), ids, values)
        return self._faults(evidence, fields, is_whole_log=False)

    def notes(self, sample: Sample) -> list[str]:
        """Drift that is worth knowing of, though it breaks nothing."""
        if not sample.out_of:
            return []
        evidence = self.evidence(sample)
        return [note for field in self._drifting_fields() for note in evidence.drift(field).notes()]

    def lookalikes(self, sample: Sample) -> list[str]:
        if not sample.out_of:
            return []
        evidence = self.evidence(sample)
        return [note for field in self._drifting_fields() if (note := lookalike(evidence, field))]

    def _drifting_fields(self) -> list[int]:
        return [field for field, feature in enumerate(self.encoder.features) if feature.shows_drift]

    def _faults(self, evidence: Evidence, fields: Iterable[int], is_whole_log: bool) -> list[str]:
        faults = (self._fault(evidence, field, is_whole_log) for field in fields)
        return [fault for fault in faults if fault]

    def _fault(self, evidence: Evidence, field: int, is_whole_log: bool) -> str | None:
        if fault := missing_fault(evidence, field):
            return fault
        if self.encoder.features[field].holds_numbers:
            return number_fault(evidence, field)
        if field in self._forms:
            return hashed_id_fault(evidence, field, self._forms[field])
        return id_fault(evidence, field, is_whole_log)
