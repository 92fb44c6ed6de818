"""Measure the champion on each newly labelled day, before any model or table learns from that day."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from ctrflow.bundle.manifest import Bundle
from ctrflow.bundle.record import ServedDay
from ctrflow.data.parsed import ParsedFile, read_part
from ctrflow.data.timeline import as_date
from ctrflow.data.times import DAY
from ctrflow.errors import DataError, UsageError
from ctrflow.evaluation.metrics import LEAST_OF_A_CLASS
from ctrflow.files import fingerprint
from ctrflow.pipeline.run_inputs import RunInputs
from ctrflow.registry.decay import decay_of_day, note_days
from ctrflow.registry.store import Registry
from ctrflow.scoring.measuring import Tally, Truth, learnt_until
from ctrflow.scoring.scorer import Scorer

logger = logging.getLogger(__name__)

MEANING = ("label", "impressions", "positive", "threshold", "time", "weight", "negatives_kept")
"""The settings under `data` that say what a row means. The others say where today's files are, and their format."""
BLOCK_ROWS = 1 << 14


@dataclass(frozen=True)
class DayRows:
    """The rows of a UTC day. In a log with no time, each file counts as a day."""

    name: str
    files: list[ParsedFile]
    seconds: tuple[int, int] | None = None
    """The first that counts, and the first after the last."""

    @property
    def source(self) -> str:
        """Changes when the rows or their labels do."""
        return fingerprint([(file.source.sha256, file.summary.clicks) for file in self.files], self.seconds)

    def blocks(self, champion: Scorer, truth: Truth, time: str | None) -> Iterator[pl.DataFrame]:
        """As the champion reads them, with its own side tables."""
        for part in (part for file in self.files for part in file.parts()):
            if not self.seconds or not time:
                rows = read_part(part)
            elif (is_inside := read_part(part, [time])[time].is_between(*self.seconds, closed="left")).any():
                rows = read_part(part).filter(is_inside)
            else:
                continue
            for block in rows.iter_slices(BLOCK_ROWS):
                yield champion.reader.conform(block).hstack([block[column.name] for column in truth.columns])


def days_between(files: list[ParsedFile], start: int, end: int) -> list[DayRows]:
    """The days that have rows from the second `start` until `end`."""
    files_by_day: dict[int, list[ParsedFile]] = {}
    for file in files:
        hours = file.hours.filter((pl.col("last") >= start) & (pl.col("first") < end))
        for day in (hours["first"] // DAY).unique():
            files_by_day.setdefault(day, []).append(file)
    return [
        DayRows(as_date(day * DAY), own_files, (max(start, day * DAY), min(end, (day + 1) * DAY)))
        for day, own_files in sorted(files_by_day.items())
    ]


def _new_days(inputs: RunInputs, champion: Bundle) -> list[DayRows]:
    lineage = champion.manifest.lineage
    files = [file for file in inputs.files if file.source.role in ("log", "train")]
    if not inputs.span:
        # A file that was rewritten may still hold the champion's training rows, so its name counts too.
        known = {value for file in lineage.files for value in (file.sha256, file.path)}
        new = [file for file in files if known.isdisjoint((file.source.sha256, file.source.path.rpartition("/")[2]))]
        return [DayRows(file.source.path, [file]) for file in new]
    splitter = lineage.splitter
    if splitter.cuts:
        data_end = splitter.cuts[-1]
    elif splitter.trained_until is not None:
        data_end = splitter.trained_until + 1
    else:
        return []
    settled_until = inputs.window[1] if inputs.window else inputs.span.last + 1
    return days_between(files, max(data_end, learnt_until(champion) or data_end), settled_until)


def _measure(inputs: RunInputs, bundle: Bundle, days: list[DayRows]) -> Iterator[ServedDay]:
    """A day that has too few rows to say anything is left for a later run."""
    truth = Truth.of(bundle.manifest.lineage)
    champion = Scorer(bundle)
    champion.encoder.use_text_cache(inputs.project.texts)
    for day in days:
        with Tally.open(inputs.project.state) as tally:
            tally.add(champion, truth, day.blocks(champion, truth, inputs.settings.data.time))
            figures = tally.figures()
        if figures and min(figures["clicks"], figures["rows"] - figures["clicks"]) >= LEAST_OF_A_CLASS:
            yield ServedDay(name=day.name, source=day.source, metrics=figures)


def measure_champion(inputs: RunInputs) -> None:
    """Note the figures in the registry. Decay stops nothing here, since training on the new days is its cure."""
    registry = Registry(inputs.project.registry)
    if not registry.champion:
        return
    version = registry.version(registry.champion)
    settings = inputs.settings
    try:
        champion = registry.bundle(version.version, verify=False)
        lineage = champion.manifest.lineage
        is_same_task = all(lineage.data_setting(key) == getattr(settings.data, key) for key in MEANING)
        if not is_same_task or lineage.samples_negatives or lineage.simulated != (settings.data.path is None):
            return
        days = _new_days(inputs, champion)
        known = {day.source for day in version.days}
        at_hand = {file.folder for file in inputs.in_use}
        due = [day for day in days if day.source not in known and all(file.folder in at_hand for file in day.files)]
        measured = list(_measure(inputs, Bundle.open(champion.folder), due)) if due else []
    except (DataError, UsageError) as error:
        logger.info(f"Could not measure version {version.version} on the new rows: {error}")
        return
    note_days(registry, version.version, measured, present={day.name for day in days})
    for day in measured:
        logger.info(
            f"Version {version.version} on {day.name}: AUC {day.metrics['auc']:.4f}, "
            f"logloss {day.metrics['logloss']:.4f}, predicted/observed {day.metrics['predicted_over_observed']:.3f}."
        )
        for fault in decay_of_day(version, day, settings):
            logger.warning(fault)
