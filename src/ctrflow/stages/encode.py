"""Split, fit the encoder on the training rows alone, and write the arrays."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from ctrflow.bundle.manifest import side_table_file
from ctrflow.config.project import Project
from ctrflow.data.parsed import describe
from ctrflow.data.schema import Schema
from ctrflow.data.splits import SPLITS, VALID, Splitter
from ctrflow.errors import DataError
from ctrflow.features.counting import Counts
from ctrflow.features.dataset import Dataset, ShardCounts
from ctrflow.features.drift import unknown_share
from ctrflow.features.encoder import Encoder, past_definitions
from ctrflow.features.fitting import chosen, fit_encoder, planned_features
from ctrflow.files import atomic, read_json, remove, write_json
from ctrflow.layout import Array, Layout
from ctrflow.more_labels import more_labels_of
from ctrflow.negatives.encoding import ClickLog
from ctrflow.past.folder import PastFolder
from ctrflow.pipeline.engine import mapper
from ctrflow.pipeline.label_rates import weighted_labels
from ctrflow.pipeline.run_inputs import RunInputs
from ctrflow.pipeline.sentences import embed_texts
from ctrflow.pipeline.summaries import EncodedInfo, Validated

logger = logging.getLogger(__name__)

LEAST_OF_A_CLASS = 10
# A few rows of large counts would give an epoch too few steps to learn them in.
LEAST_PIECES = 25_000


def _warm_start(project: Project, splitter: Splitter) -> tuple[str | None, int | None]:
    """-> the parent's id and the second where its training ended, if this run has newer rows to train on"""
    pin = read_json(project.pin)
    if "id" in pin and splitter.cuts and pin["trained_until"] < splitter.cuts[VALID]:
        return pin["id"], pin["trained_until"]
    return None, None


def _refuse_thin_splits(by_label: Array, inputs: RunInputs) -> None:
    for split, (others, clicks) in zip(SPLITS, by_label, strict=True):
        if clicks < LEAST_OF_A_CLASS or (others < LEAST_OF_A_CLASS and not inputs.settings.encode.sample_negatives):
            raise DataError(
                f"{describe(inputs.in_use)}: too few rows or clicks to learn from. "
                f"In column '{inputs.schema.label}', the {split} "
                f"split has {clicks} clicks and {others} non-clicks, and every split needs {LEAST_OF_A_CLASS} of each. "
                "Add data, or change the shares under split."
            )


def _piece_size(inputs: RunInputs) -> float:
    rows = sum(file.summary.rows for file in inputs.in_use)
    shown = sum(file.summary.shown for file in inputs.in_use)
    return max(1.0, shown / max(rows, LEAST_PIECES))


def _compute_past(inputs: RunInputs, folder: Path) -> PastFolder | None:
    definitions = past_definitions(planned_features(inputs.settings))
    if not definitions:
        return None
    from ctrflow.pipeline.past import compute_past  # Other projects should not wait for Numba here.

    return compute_past(inputs, definitions, folder)


def _fit(inputs: RunInputs, dataset: Dataset, warm: bool) -> tuple[list[ShardCounts], Layout, Schema]:
    """Count the training rows' values and save the encoder. It may be large, so it is not returned."""
    settings = inputs.settings
    counts = Counts(dataset.folder / "counts", planned_features(settings))
    counted: list[ShardCounts] = list(mapper(settings)(partial(dataset.count, counts), enumerate(inputs.shards)))
    _refuse_thin_splits(np.sum([shard.by_label for shard in counted], axis=0), inputs)
    longest = {name: max(shard.longest_lists[name] for shard in counted) for name in counted[0].longest_lists}
    training_rows = sum(shard.training_rows for shard in counted)
    parent = Encoder.load_vocabularies(inputs.project.parent) if warm else None
    encoder = fit_encoder(counts, longest, settings.encode, training_rows, parent, embed_texts(inputs, dataset.folder))
    remove(counts.folder)
    encoder.save(dataset.folder)
    return counted, encoder.layout, inputs.schema.for_scoring(encoder.columns, settings.positions)


def _write_arrays(inputs: RunInputs, dataset: Dataset, layout: Layout, sizes: Array) -> Array:
    """`sizes` is (shards, splits). Returns each split's histogram."""
    dataset.allocate(sizes.sum(axis=0), layout)
    offsets = np.cumsum(sizes, axis=0) - sizes
    tasks = ((number, shard, offsets[number]) for number, shard in enumerate(inputs.shards))
    return np.asarray(sum(mapper(inputs.settings)(dataset.write, tasks)))


def _write_side_tables(inputs: RunInputs, schema: Schema, folder: Path) -> Schema:
    """Copy the columns that the model reads. Returns the schema without this machine's folders."""
    for number, join in enumerate(inputs.reader.joins):
        kept = pl.DataFrame([column for column in join.rows if column.name in schema.names()])
        kept.rechunk().write_parquet(folder / side_table_file(number))
    return replace(schema, side_tables=[replace(table, path=Path(table.path).name) for table in schema.side_tables])


def _encode(project: Project, folder: Path) -> EncodedInfo:
    settings = project.settings
    inputs = RunInputs(project)
    splitter = Validated.load(project.validated).splitter
    parent, train_from = _warm_start(project, splitter)
    dataset = Dataset(
        folder=folder,
        splitter=splitter,
        label=settings.data.label,
        time=settings.data.time,
        weight=settings.data.weight,
        negatives_kept=settings.data.negatives_kept,
        keep_negatives=settings.encode.keep_negatives,
        train_from=train_from,
        past=_compute_past(inputs, folder),
        text_cache=project.texts,
        more_labels=more_labels_of(settings),
        impressions=settings.data.impressions,
        piece_size=_piece_size(inputs),
    )
    dataset.number_repeats(inputs.shards)
    click_log = None
    if negatives := settings.encode.sample_negatives:
        click_log = ClickLog(settings, negatives, inputs.shards, inputs.reader.joins, mapper(settings))
        dataset = click_log.with_catalogue(dataset)
    counted, layout, schema = _fit(inputs, dataset, warm=parent is not None)
    sizes = np.array([shard.sizes for shard in counted])
    histograms = _write_arrays(inputs, dataset, layout, sizes)
    if click_log:
        click_log.complete(dataset, schema)
    remove(dataset.occurrence_folder)
    training_rows = sum(shard.training_rows for shard in counted)
    return EncodedInfo(
        rows=dict(zip(SPLITS, sizes.sum(axis=0).tolist(), strict=True)),
        window_rows=training_rows,
        table_rows=layout.table_rows,
        chosen=chosen(settings.encode, training_rows),
        splitter=splitter,
        logit_offset=dataset.logit_offset,
        more_labels=weighted_labels(inputs, folder),
        parent=parent,
        schema=_write_side_tables(inputs, schema, folder),
        profile={field.name: counts.tolist() for field, counts in zip(layout.fields, histograms[VALID], strict=True)},
    )


def run(project: Project) -> None:
    with atomic(project.encoded) as draft:
        draft.mkdir()
        info = _encode(project, draft)
        info.save(draft)
    unknown = {name: round(unknown_share(np.array(counts)), 4) for name, counts in info.profile.items()}
    report = {"rows": info.rows, "table_rows": info.table_rows, "chosen": info.chosen, "unknown_share": unknown}
    write_json(project.report("encode"), report)
    rows = ", ".join(f"{count:,} {split}" for split, count in info.rows.items())
    logger.info(f"Encoded {rows} rows (split: {info.splitter.method}); the table has {info.table_rows:,} rows.")
