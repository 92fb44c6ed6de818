"""Split, fit the encoder on the training rows alone, and write the arrays."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ctrflow.bundle.manifest import side_table_file
from ctrflow.config.project import Project
from ctrflow.data.parsed import Part, describe
from ctrflow.data.splits import SPLITS, VALID, Splitter, time_cuts
from ctrflow.errors import DataError
from ctrflow.features.counting import Counts
from ctrflow.features.dataset import Dataset, rows_by_second, shards_of
from ctrflow.features.drift import unknown_share
from ctrflow.features.encoder import Encoder
from ctrflow.features.fitting import chosen, fit_encoder, planned_features
from ctrflow.files import atomic, read_json, remove, write_json
from ctrflow.layout import Array
from ctrflow.machine import Map
from ctrflow.pipeline.engine import mapper
from ctrflow.pipeline.run_inputs import RunInputs

LEAST_OF_A_CLASS = 10


def _splitter(sources: RunInputs, shards: list[list[Part]], run: Map) -> Splitter:
    split, time = sources.settings.split, sources.settings.data.time
    splitter = Splitter(sources.settings.split_method, split.seed, split.valid, split.test)
    if not (sources.window and time):
        return splitter
    counts = rows_by_second(shards, time, sources.window, run)
    if len(counts) < len(SPLITS):
        raise DataError(
            f"{describe(sources.in_use)}: column '{time}' has too few distinct times to split by. "
            "Set split.method: random."
        )
    return replace(splitter, cuts=time_cuts(counts, sources.window, split))


def _refuse_thin_splits(by_label: Array, sources: RunInputs) -> None:
    for split, (others, clicks) in zip(SPLITS, by_label, strict=True):
        if min(others, clicks) < LEAST_OF_A_CLASS:
            raise DataError(
                f"{describe(sources.in_use)}: too few rows or clicks to learn from. "
                f"In column '{sources.schema.label}', the {split} "
                f"split has {clicks} clicks and {others} non-clicks, and every split needs {LEAST_OF_A_CLASS} of each. "
                "Add data, or change the shares under split."
            )


def _encode(project: Project, folder: Path) -> dict[str, Any]:
    settings, sources, run = project.settings, RunInputs(project), mapper(project.settings)
    data, planned, pin = settings.data, planned_features(settings), read_json(project.pin)
    shards = shards_of((part for file in sources.in_use for part in file.parts()), len(sources.schema.columns))
    splitter = _splitter(sources, shards, run)
    warm = "id" in pin and bool(splitter.cuts) and pin["trained_until"] < splitter.cuts[VALID]
    dataset = Dataset(
        folder, splitter, data.label, data.time, data.weight, data.negatives_kept, settings.encode.keep_negatives,
        train_from=pin["trained_until"] if warm else None,
    )  # fmt: skip
    counts = Counts(folder / "counts", planned)
    by_label, counted, longest = zip(*run(partial(dataset.count, counts), enumerate(shards)), strict=True)
    _refuse_thin_splits(np.sum(by_label, 0), sources)
    slots = {name: max(shard[name] for shard in longest) for name in longest[0]}
    encoder = fit_encoder(counts, slots, settings.encode, sum(counted), Encoder.load(project.parent) if warm else None)
    remove(counts.folder)
    encoder.save(folder)
    layout, sizes = encoder.layout, np.sum(by_label, 2)
    schema = sources.schema.for_scoring(encoder.columns)
    del encoder
    dataset.allocate(sizes.sum(0), layout)
    histograms: Any = sum(run(dataset.write, zip(range(len(shards)), shards, np.cumsum(sizes, 0) - sizes, strict=True)))
    for number, join in enumerate(sources.reader.joins):
        kept = pl.DataFrame([column for column in join.rows if column.name in schema.names()])
        kept.rechunk().write_parquet(folder / side_table_file(number))
    return {
        "rows": dict(zip(SPLITS, sizes.sum(0).tolist(), strict=True)),
        "window_rows": sum(counted),
        "table_rows": layout.table_rows,
        "chosen": chosen(settings.encode, sum(counted)),
        "splitter": asdict(splitter),
        "logit_offset": dataset.logit_offset,
        "parent": pin["id"] if warm else None,
        "schema": asdict(replace(schema, side_tables=[replace(t, path=Path(t.path).name) for t in schema.side_tables])),
        # Held-out rows, because the training rows understate how many values will be unknown.
        "profile": {
            field.name: counts.tolist() for field, counts in zip(layout.fields, histograms[VALID], strict=True)
        },
    }


def run(project: Project) -> None:
    with atomic(project.encoded) as draft:
        draft.mkdir()
        info = _encode(project, draft)
        write_json(draft / "info.json", info)
    unknown = {name: round(unknown_share(np.array(counts)), 4) for name, counts in info["profile"].items()}
    write_json(
        project.report("encode"),
        {key: info[key] for key in ("rows", "table_rows", "chosen")} | {"unknown_share": unknown},
    )
    rows = ", ".join(f"{count:,} {split}" for split, count in info["rows"].items())
    print(f"Encoded {rows} rows (split: {info['splitter']['method']}); the table has {info['table_rows']:,} rows.")
