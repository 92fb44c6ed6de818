"""Measure any version on labelled files."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import call

import polars as pl

from ctrflow.config.project import Project
from ctrflow.data.content import hash_of
from ctrflow.data.reader import Reader
from ctrflow.data.schema import Column
from ctrflow.data.sources import DataFile
from ctrflow.errors import DataError, UsageError
from ctrflow.evaluation.by_label import Figures
from ctrflow.machine import ordered_map, worker_threads
from ctrflow.scoring.measuring import Tally, Truth, learnt_until
from ctrflow.scoring.scorer import Scorer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    figures: Figures
    known_rows: int
    """Rows whose labels the model may have learnt, in its weights or in its rates and histories."""


def _reader(scorer: Scorer, truth: Truth) -> Reader:
    """The model's columns, its label and weight, and the time if a file has it."""
    schema = scorer.reader.schema
    columns = {column.name: column for column in (*schema.columns, *truth.columns, *truth.more_columns)}
    lineage = scorer.bundle.manifest.lineage
    if time := lineage.data_setting("time"):
        format = lineage.data_setting("time_format") or lineage.settings["features"].get(time, {}).get("format")
        columns.setdefault(time, Column(time, "time", format=format, optional=True))
    impressions = lineage.data_setting("impressions")
    return Reader(replace(schema, columns=list(columns.values()), impressions=impressions), scorer.reader.joins)


def _blocks(scorer: Scorer, reader: Reader, path: DataFile) -> Iterator[pl.DataFrame]:
    if scorer.bundle.manifest.lineage.data_setting("clicks"):
        project = Project.find()
        if not (project.params.exists() and project.settings.data.clicks):
            raise UsageError("This model's labels are in a click log. Run this in a project that has data.clicks.")
        from ctrflow.pipeline.labelling import labelled_rows  # Not in the base install.

        return labelled_rows(project, path, scorer.reader)
    return _sound_rows(reader, path, scorer.bundle.manifest.lineage.data_setting("max_bad_rows"))


def _sound_rows(reader: Reader, path: DataFile, max_bad_share: float) -> Iterator[pl.DataFrame]:
    """As many bad rows are set aside as the model's training allowed."""
    rows = 0
    bad_rows = 0
    for block in ordered_map(call, reader.blocks(path, str(path)), worker_threads()):
        if not max_bad_share:
            block.refuse_bad_rows()
        rows += len(block.rows)
        bad_rows += len(block.bad)
        yield block.good_rows
    if bad_rows > max_bad_share * rows:
        raise DataError(f"{path}: {bad_rows:,} of {rows:,} rows are bad, more than data.max_bad_rows. Mend the file.")
    if bad_rows:
        logger.warning(f"{path}: {bad_rows:,} bad rows were set aside.")


def _is_training_file(scorer: Scorer, path: DataFile) -> bool:
    files = scorer.bundle.manifest.lineage.files
    namesakes = [file.sha256 for file in files if file.path == path.name and file.role != "test"]
    return bool(namesakes) and hash_of(path) in namesakes


def evaluate(scorer: Scorer, files: Sequence[DataFile]) -> Evaluation:
    lineage = scorer.bundle.manifest.lineage
    truth = Truth.of(lineage)
    reader = _reader(scorer, truth)
    time = lineage.data_setting("time")
    until = learnt_until(scorer.bundle)
    known_rows = 0

    def counted(path: DataFile) -> Iterator[pl.DataFrame]:
        nonlocal known_rows
        is_known = not lineage.splitter.cuts and _is_training_file(scorer, path)
        for rows in _blocks(scorer, reader, path):
            if is_known:
                known_rows += len(rows)
            elif until is not None and rows[time].null_count() < len(rows):
                known_rows += int((rows[time] < until).sum())
            yield rows

    with Tally.open() as tally:
        for path in files:
            tally.add(scorer, truth, counted(path))
        figures = tally.figures()
    if figures is None:
        raise DataError(f"{files[0]}: there are no rows with a settled label. Give other files.")
    return Evaluation(figures, known_rows)
