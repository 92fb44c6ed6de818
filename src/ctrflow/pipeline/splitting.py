"""Choose the split for this run's rows."""

from dataclasses import replace

import polars as pl

from ctrflow.data.identity import CONTENT, INPUTS
from ctrflow.data.parsed import ParsedFile, Shard, describe, parts_of, read_part
from ctrflow.data.repeats import Repeats, labelled_hashes
from ctrflow.data.sketch import Sketch
from ctrflow.data.splits import SPLITS, Splitter, time_cuts
from ctrflow.data.timeline import Span, merge_hours
from ctrflow.errors import DataError, UsageError, suggest
from ctrflow.features.counting import count_values
from ctrflow.pipeline.engine import mapper
from ctrflow.pipeline.run_inputs import RunInputs

NOTABLE_DUPLICATE_SHARE = 0.01
# Hashes in a sketch. Test rows are few beside training rows, so those sketches must be larger to meet.
LOG_SKETCH, OWN_FILES_SKETCH = 256, 2048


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
        scatter = repeats.are_events and not splitter.key
        return replace(splitter, scatter_repeats=scatter, sketches=_log_sketches(trained, splitter.label))

    tested = [file for file in inputs.in_use if file.source.role == "test"]
    sketches = {
        name: _sketch(files, splitter.label, CONTENT, OWN_FILES_SKETCH).as_text()
        for name, files in (("trained", trained), ("test", tested))
    }
    return replace(splitter, sketches=sketches)


def _sketch(files: list[ParsedFile], label: str, column: str, size: int) -> Sketch:
    return Sketch.of((labelled_hashes(part, label, column) for part in parts_of(files)), size)


def _log_sketches(files: list[ParsedFile], label: str) -> dict[str, str]:
    """Nothing where the model's inputs repeat, since finding those again would not mean finding the same rows."""
    by_inputs = _sketch(files, label, INPUTS, LOG_SKETCH)
    if by_inputs.distinct < 0.7 * sum(file.summary.rows for file in files):
        return {}
    return {"inputs": by_inputs.as_text(), "content": _sketch(files, label, CONTENT, LOG_SKETCH).as_text()}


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
