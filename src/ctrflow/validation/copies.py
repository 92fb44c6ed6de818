"""Find held-out rows that are copies of training rows. Rows that really repeat differ in their labels; copies do not.

A cell is all the rows that have one hash.
"""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl

from ctrflow.data.identity import CONTENT, INPUTS
from ctrflow.data.parsed import describe, read_part
from ctrflow.data.repeats import Repeats, Tally, with_rarer_label
from ctrflow.data.splits import SPLITS, TEST, UNUSED, VALID, Splitter
from ctrflow.pipeline.run_inputs import RunInputs
from ctrflow.validation.check import Check

NAME = "copies of training rows"
BY_CHANCE = 1e-6
STANDARD_ERRORS = 6
# Copies that are fewer than this share of the rows move no metric.
NOTABLE_SHARE = 0.01
# Real repeats agree on the rarer label less often than this.
AGREEMENT = 0.95


def check_copies(inputs: RunInputs, splitter: Splitter, repeats: Repeats) -> Check:
    if inputs.settings.validation.allow_copies:
        return Check.could_not_run(NAME, "validate.allow_copies is set")
    if repeats.by_file["rare"].sum() == 0:
        return Check.could_not_run(NAME, "the sampled rows all have one label")
    problems = _among_files(inputs, repeats) if splitter.scatter_repeats else _among_splits(inputs, splitter)
    cure = (
        "A model would be tested on rows that it has trained on. "
        "Remove the copies or, if these rows really repeat, set validate.allow_copies: true."
    )
    return Check.ran(NAME, [f"{problem}. {cure}" for problem in problems])


def _among_splits(inputs: RunInputs, splitter: Splitter) -> Iterator[str]:
    # A split by time or at random already keeps equal content together, unless a key parts it.
    may_part_equals = splitter.method == "files" or splitter.key
    tallies = {column: Tally() for column in ([INPUTS, CONTENT] if may_part_equals else [INPUTS])}
    time = inputs.settings.data.time
    columns = [CONTENT, INPUTS, splitter.label, *splitter.key, *filter(None, [time])]
    for file in inputs.in_use:
        for part in file.parts():
            rows = read_part(part, columns)
            split = splitter.assign(rows, file.source.role, time)
            used = split != UNUSED
            for column, tally in tallies.items():
                tally.add(rows[column].to_numpy()[used], split[used], rows[splitter.label].to_numpy()[used])
    tables = [with_rarer_label(tally.counts()) for tally in tallies.values()]
    for split in (VALID, TEST):
        # Test rows must not repeat validation rows either, since those choose the model.
        earlier = [counts.filter(pl.col("group") <= split) for counts in tables]
        if evidence := next(filter(None, (_copied(_beside_the_rest(counts), split) for counts in earlier)), None):
            files = [file for file in inputs.in_use if file.source.role in (SPLITS[split], "log")]
            yield f"{describe(files)}: the {SPLITS[split]} rows look like copies of earlier splits' rows: {evidence}"


def _among_files(inputs: RunInputs, repeats: Repeats) -> Iterator[str]:
    """A split that scatters repeats would scatter copies too."""
    counts = _beside_the_rest(repeats.by_file)
    rate = _rare_rate(repeats.by_file)
    copied_files = 0
    for (number,), own in sorted(counts.partition_by("group", as_dict=True).items()):
        if evidence := _agree_always(own, rate) or _agree_too_well(own):
            copied_files += 1
            yield f"{inputs.in_use[number].source.path}: its rows look like copies of other files' rows: {evidence}"
    if not copied_files and (evidence := _duplicated(repeats.by_file, rate)):
        yield f"{describe(inputs.in_use)}: the rows look duplicated: {evidence}"


def _beside_the_rest(counts: pl.DataFrame) -> pl.DataFrame:
    return counts.with_columns(cell_rows=pl.col("rows").sum().over("cell"), cell_rare=pl.col("rare").sum().over("cell"))


def _rare_rate(counts: pl.DataFrame) -> float:
    return int(counts["rare"].sum()) / max(int(counts["rows"].sum()), 1)


def _copied(counts: pl.DataFrame, group: int) -> str | None:
    own = counts.filter(pl.col("group") == group)
    return _agree_always(own, _rare_rate(counts)) or _agree_too_well(own)


def _agree_always(own: pl.DataFrame, rate: float) -> str | None:
    """For rows that are otherwise distinct: those with a twin outside their group all have its label."""
    twinned = own.filter(pl.col("cell_rows") > pl.col("rows"), pl.col("cell_rare") > 0)
    return _all_agree(twinned, int(own["rare"].sum()), rate)


def _all_agree(twinned: pl.DataFrame, rare_rows: int, rate: float) -> str | None:
    # One huge cell, such as that of rows with nothing filled in, must not outvote all the small ones.
    votes = pl.col("rare").clip(upper_bound=2).sum()
    agreeing = twinned.filter(pl.col("cell_rare") == pl.col("cell_rows"))
    copies = int(agreeing["rare"].sum())
    if not copies or copies < NOTABLE_SHARE * rare_rows or rate ** len(agreeing) > BY_CHANCE:
        return None
    if agreeing.select(votes).item() < AGREEMENT * twinned.select(votes).item():
        return None
    return f"about {copies / rare_rows:.0%} of them have a twin, and twins nearly always have the same label"


def _agree_too_well(own: pl.DataFrame) -> str | None:
    """For rows that really repeat: in a cell, the group's click rate is nearer to the others' than chance allows.

    Given a cell's rows and clicks, the clicks that fall in one group are hypergeometric. Drift only adds spread.
    """
    rows, rare, cell_rows, cell_rare = own["rows", "rare", "cell_rows", "cell_rare"].to_numpy().astype(float).T
    rate = cell_rare / cell_rows
    variance = rows * rate * (1 - rate) * (cell_rows - rows) / np.maximum(cell_rows - 1, 1)
    # Where a click is nearly never expected, the squares below are too skewed to average.
    telling = variance > 0.1
    cells = int(telling.sum())
    if not cells:
        return None
    spread = float(np.mean((rare - rows * rate)[telling] ** 2 / variance[telling]))
    # The chance that a mean of so many chi-squared terms is this low, by Chernoff's bound.
    log_chance = cells / 2 * (1 - spread + math.log(max(spread, 0.01)))
    if spread > 0.85 or log_chance > 2 * math.log(BY_CHANCE):
        return None
    return f"in {cells:,} sets of equal rows, the click rates on both sides are closer than chance allows"


def _duplicated(by_file: pl.DataFrame, rate: float) -> str | None:
    """Copies within a file."""
    cells = by_file.group_by("cell").agg(pl.col("rows", "rare").sum())
    twinned = cells.filter(pl.col("rows") > 1, pl.col("rare") > 0).with_columns(cell_rows="rows", cell_rare="rare")
    if evidence := _all_agree(twinned, int(cells["rare"].sum()), rate):
        return evidence
    # Rows that repeat by chance come an odd number of times at least as often as an even number. And were every
    # cell shown a fixed number of times, its clicks would still be odd about half the time.
    mixed = cells.filter(pl.col("rare").is_between(0, pl.col("rows"), closed="none"))
    odd = int((mixed["rare"] % 2).sum())
    if len(mixed) - 2 * odd > max(STANDARD_ERRORS * math.sqrt(len(mixed)), 0.5 * len(mixed)):
        return "equal rows with equal labels come in pairs far more often than chance allows"
    return None
