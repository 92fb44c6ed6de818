"""Measure a loaded model on labelled rows, with the weights and the tables that it serves."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Self

import numpy as np
import polars as pl

from ctrflow.bundle.contents import Lineage
from ctrflow.bundle.manifest import Bundle
from ctrflow.data.counts import labels_and_weights
from ctrflow.data.schema import Column
from ctrflow.data.splits import TEST
from ctrflow.errors import UsageError
from ctrflow.evaluation.as_served import measure_model, without_position
from ctrflow.evaluation.by_label import MORE_LABELS, Figures
from ctrflow.layout import Array, Examples
from ctrflow.machine import ordered_map, worker_threads
from ctrflow.more_labels import MoreLabels, with_more_labels
from ctrflow.past.tables import read_past_until
from ctrflow.scoring.scorer import Scorer


def _row_type(label: str, labels: int = 1) -> np.dtype[np.void]:
    shape = (labels,)
    return np.dtype([("label", label, shape), ("weight", "f4"), ("score", "f4", shape), ("served", "f4", shape)])


@dataclass(frozen=True)
class Truth:
    """The columns that say what happened to a row, and how much the row counts."""

    label: Column
    weight: Column | None
    negatives_kept: float
    impressions: Column | None = None
    more_columns: tuple[Column, ...] = ()
    """Those of data.more_labels, which the rows may lack."""

    @classmethod
    def of(cls, lineage: Lineage) -> Self:
        """As the model's own test rows were read."""
        if lineage.samples_negatives:
            raise UsageError(
                "A model with encode.sample_negatives is judged by ranking its whole catalogue, which only the "
                "pipeline does. Add the clicks to the log or give them as data.test, and run `dvc repro`."
            )
        setting = lineage.data_setting
        if impressions := setting("impressions"):
            return cls(Column(setting("label"), "count", True), None, 1.0, Column(impressions, "count", True))
        label = Column.of_label(setting("label"), setting("positive"), setting("threshold"))
        more = tuple(
            replace(Column.of_label(name, own["positive"], own["threshold"], required=False), optional=True)
            for name, own in (setting("more_labels") or {}).items()
        )
        weight = Column(setting("weight"), "weight", required=True) if setting("weight") else None
        return cls(label, weight, setting("negatives_kept"), more_columns=more)

    @property
    def columns(self) -> list[Column]:
        return [column for column in (self.label, self.weight, self.impressions) if column]

    @property
    def row_type(self) -> np.dtype[np.void]:
        return _row_type("f4" if self.impressions else "i1", 1 + len(self.more_columns))

    def read(self, rows: pl.DataFrame) -> tuple[Array, Array]:
        """-> labels and weights. A non-click also counts for those that the logging dropped."""
        weight, impressions = (column.name if column else None for column in (self.weight, self.impressions))
        labels, weights = labels_and_weights(rows, self.label.name, weight, impressions)
        return labels, weights / np.where(labels, 1, self.negatives_kept)


def learnt_until(bundle: Bundle) -> int | None:
    """The first second of which the served weights and tables know no label. None if time does not tell."""
    manifest = bundle.manifest
    ends = [read_past_until(bundle.folder)]
    if cuts := manifest.lineage.splitter.cuts:
        ends.append(cuts[-1] if manifest.judged else cuts[TEST])
    return max((end for end in ends if end is not None), default=None)


def _scored(scorer: Scorer, truth: Truth, rows: pl.DataFrame) -> Array:
    scored = np.zeros(len(rows), truth.row_type)
    clicks, scored["weight"] = truth.read(rows)
    scored["label"] = with_more_labels(clicks, rows, scorer.bundle.manifest.more_labels).reshape(scored["label"].shape)
    ids, values = scorer.encoder.encode(rows)
    scored["score"] = scorer.model.probabilities(ids, values)
    if scorer.encoder.layout.has_position:
        scored["served"] = scorer.model.probabilities(ids, without_position(values))
    return scored


class Tally:
    """Scores beside their labels. They are kept on disk, since an exact AUC needs them all."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._all_have_position = True
        self._row_type = _row_type("i1")
        self._more_labels: MoreLabels = ()

    @classmethod
    @contextmanager
    def open(cls, folder: Path | None = None) -> Iterator[Self]:
        with TemporaryFile(dir=folder) as file:
            yield cls(file)

    @property
    def rows(self) -> int:
        return self._file.tell() // self._row_type.itemsize

    def add(self, scorer: Scorer, truth: Truth, blocks: Iterable[pl.DataFrame]) -> None:
        """Each block has the scorer's typed columns, and those of `truth`."""
        self._row_type = truth.row_type
        self._more_labels = scorer.bundle.manifest.more_labels
        self._all_have_position &= scorer.encoder.layout.has_position
        for scored in ordered_map(partial(_scored, scorer, truth), blocks, worker_threads()):
            self._file.write(scored.tobytes())

    def figures(self, first_row: int = 0) -> Figures | None:
        """Named as in reports/metrics.json. None if there are no rows."""
        if self.rows == first_row:
            return None
        self._file.flush()
        scored = np.asarray(np.memmap(self._file, self._row_type, "r"))[first_row:]
        outcomes = Examples.of_outcomes(scored["label"], scored["weight"])
        served = scored["served"] if self._all_have_position else None
        figures = measure_model(outcomes, scored["score"], served, self._more_labels)
        # A label that these rows never show has no figures.
        if shown := {name: own for name, own in figures.pop(MORE_LABELS, {}).items() if own["clicks"]}:
            figures[MORE_LABELS] = shown
        return figures
