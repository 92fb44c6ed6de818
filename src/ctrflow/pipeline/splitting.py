"""Choose the split for this run's rows."""

from dataclasses import replace

import polars as pl

from ctrflow.data.parsed import Shard, describe, read_part
from ctrflow.data.repeats import Repeats, sample_identities
from ctrflow.data.splits import SPLITS, Splitter, time_cuts
from ctrflow.data.timeline import Span, merge_hours
from ctrflow.errors import DataError, UsageError, suggest
from ctrflow.features.counting import count_values
from ctrflow.pipeline.engine import mapper
from ctrflow.pipeline.run_inputs import RunInputs

NOTABLE_DUPLICATE_SHARE = 0.01


def choose_splitter(inputs: RunInputs, repeats: Repeats) -> Splitter:
    settings = inputs.settings
    split, time = settings.split, settings.data.time
    splitter = Splitter(
        method=settings.split_method,
        seed=split.seed,
        valid=split.valid,
        test=split.test,
        label=settings.data.label,
        columns=inputs.content_columns,
        key=_key_columns(inputs),
        has_duplicates=repeats.duplicate_share > NOTABLE_DUPLICATE_SHARE and not repeats.are_events,
    )
    if inputs.window and time:
        return replace(splitter, cuts=_cuts(inputs, time, inputs.window))

    trained = [file for file in inputs.in_use if file.source.role != "test"]
    if time:
        splitter = replace(splitter, trained_until=Span.of(merge_hours(file.hours for file in trained)).last)
    if splitter.method == "random":
        return replace(splitter, scatter_repeats=repeats.are_events and not splitter.key)

    tested = [file for file in inputs.in_use if file.source.role == "test"]
    samples = {
        name: sample_identities((part for file in files for part in file.parts()), splitter.label)
        for name, files in (("trained", trained), ("test", tested))
    }
    return replace(splitter, samples=samples)


def _key_columns(inputs: RunInputs) -> list[str]:
    key = inputs.settings.split.key
    if not key:
        return []
    if inputs.settings.split_method != "random":
        raise UsageError("split.key is for a random split. Remove it, or set split.method: random.")
    names = [key] if isinstance(key, str) else key
    for name in names:
        if name not in inputs.content_columns:
            hint = suggest(name, inputs.content_columns)
            raise UsageError(
                f"split.key: '{name}' is not one of the log's columns under features. "
                f"List it there, with kind ignore if the model should not see it.{hint}"
            )
        for file in inputs.in_use:
            if name in file.summary.absent:
                raise DataError(f"{file.summary.absent[name]} It is named in split.key.")
    return names


def _cuts(inputs: RunInputs, time: str, window: tuple[int, int]) -> list[int]:
    def rows_by_second(shard: Shard) -> pl.DataFrame:
        seconds = pl.concat([read_part(part, [time])[time] for part in shard])
        return count_values(seconds.filter(seconds.is_between(*window, closed="left")))

    total = count_values(pl.Series([], dtype=pl.Int64))
    for counts in mapper(inputs.settings)(rows_by_second, inputs.shards):
        total = pl.concat([total, counts]).group_by("value").sum()
    if len(total) < len(SPLITS):
        raise DataError(
            f"{describe(inputs.in_use)}: column '{time}' has too few distinct times to split by. "
            "Set split.method: random."
        )
    return time_cuts(total, window, inputs.settings.split)
