"""Find held-out rows that are copies of training rows. Rows that really repeat differ in their labels; copies do not.

A cell is all the rows that have one hash.
"""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl
from scipy.special import pdtr

from ctrflow.data.counts import outcomes
from ctrflow.data.identity import CONTENT, INPUTS
from ctrflow.data.parsed import describe, parts_of, read_part
from ctrflow.data.repeats import Repeats, Tally, with_rarer_label
from ctrflow.data.splits import SPLITS, TEST, UNUSED, VALID, Splitter
from ctrflow.layout import Array
from ctrflow.pipeline.run_inputs import RunInputs
from ctrflow.validation.check import Check

NAME = "copies of training rows"
BY_CHANCE = 1e-6
STANDARD_ERRORS = 6
# Copies that are fewer than this share of the rows move no metric.
NOTABLE_SHARE = 0.01
# Real repeats agree on the rarer label less often than this.
AGREEMENT = 0.95
# Between two sets of rows, the spread of click rates falls from 1 by about the share that are copies.
NOTABLY_LOW_SPREAD = 0.85
# So does the number of clicks that are alone in their cell.
NOTABLY_FEW_ALONE = 0.4


def check_copies(inputs: RunInputs, splitter: Splitter, repeats: Repeats) -> Check:
    if inputs.settings.validation.allow_copies:
        return Check.could_not_run(NAME, "validate.allow_copies is set")
    if repeats.by_file["rare"].sum() == 0 and not inputs.schema.impressions:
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
    impressions = inputs.schema.impressions
    columns = [CONTENT, INPUTS, splitter.label, *splitter.key, *filter(None, (time, impressions))]
    for part in parts_of(inputs.in_use):
        rows = read_part(part, columns)
        splits = splitter.assign(rows, part.source.role, time)
        non_clicks, clicks = outcomes(rows, splitter.label, impressions).T
        shown = non_clicks + clicks
        used = (splits != UNUSED) & (shown > 0)
        for column, tally in tallies.items():
            tally.add(rows[column].to_numpy()[used], splits[used], clicks[used], shown[used])
    tables = [with_rarer_label(tally.counts()) for tally in tallies.values()]
    for split in (VALID, TEST):
        # Test rows must not repeat validation rows either, since those choose the model.
        for counts in tables:
            if evidence := _copied(_beside_the_rest(counts.filter(pl.col("group") <= split)), split):
                source = describe([file for file in inputs.in_use if file.source.role in (SPLITS[split], "log")])
                yield f"{source}: the {SPLITS[split]} rows look like copies of earlier splits' rows: {evidence}"
                break


def _among_files(inputs: RunInputs, repeats: Repeats) -> Iterator[str]:
    """A split that scatters repeats would scatter copies too."""
    counts = _beside_the_rest(repeats.by_file)
    rate = _rare_rate(repeats.by_file)
    copied_files = 0
    for (number,), own in sorted(counts.partition_by("group", as_dict=True).items()):
        if evidence := _evidence_of_copies(own, rate):
            copied_files += 1
            yield f"{inputs.in_use[number].source.path}: its rows look like copies of other files' rows: {evidence}"
    if not copied_files and (evidence := _duplicated(repeats.by_file, rate)):
        yield f"{describe(inputs.in_use)}: the rows look duplicated: {evidence}"


def _beside_the_rest(counts: pl.DataFrame) -> pl.DataFrame:
    return counts.with_columns(cell_rows=pl.col("rows").sum().over("cell"), cell_rare=pl.col("rare").sum().over("cell"))


def _rare_rate(counts: pl.DataFrame) -> float:
    return int(counts["rare"].sum()) / max(int(counts["rows"].sum()), 1)


def _copied(counts: pl.DataFrame, group: int) -> str | None:
    return _evidence_of_copies(counts.filter(pl.col("group") == group), _rare_rate(counts))


def _evidence_of_copies(own: pl.DataFrame, rate: float) -> str | None:
    """`own` has one group's cells, each beside its totals over all groups."""
    return _agree_always(own, rate) or _never_alone(own) or _agree_too_well(own)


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


def _never_alone(own: pl.DataFrame) -> str | None:
    """For rows that repeat a few times: a cell's only click falls on any of its rows, but never on a copy."""
    shared = own.filter(pl.col("cell_rows") > pl.col("rows"))
    fair_share = pl.col("cell_rare") * pl.col("rows") / pl.col("cell_rows")
    lone = shared.filter(cell_rare=1)
    if lone.is_empty():
        return None
    # The group's click rate may simply be lower than the others'.
    drift = min(1, shared["rare"].sum() / shared.select(fair_share.sum()).item())
    expected = drift * lone.select(fair_share.sum()).item()
    found = int(lone["rare"].sum())
    if found > NOTABLY_FEW_ALONE * expected or pdtr(found, expected) > BY_CHANCE:
        return None
    return "far more of them than chance allows have a twin with the same label"


def _agree_too_well(own: pl.DataFrame) -> str | None:
    """For rows that really repeat: in a cell, the group's click rate is nearer to the others' than chance allows.

    Given a cell's rows and clicks, the clicks that fall in one group are hypergeometric. Drift only adds spread.
    """
    rows, rare, cell_rows, cell_rare = own["rows", "rare", "cell_rows", "cell_rare"].to_numpy().astype(float).T
    rate = cell_rare / cell_rows
    variance = rows * rate * (1 - rate) * (cell_rows - rows) / np.maximum(cell_rows - 1, 1)
    telling = variance > 0.1
    variance = variance[telling]
    squares = (rare - rows * rate)[telling] ** 2 / variance  # By chance, each is 1 on average.
    if _too_low_if_skewed(squares, variance) or _too_low_if_normal(squares[variance > 3]):
        return f"in {len(squares):,} sets of equal rows, the click rates on both sides are closer than chance allows"
    return None


def _too_low_if_skewed(squares: Array, variance: Array) -> bool:
    """For cells of few clicks. Maurer's bound needs only each square's second moment, at most about 3 + 1/variance."""
    if not len(squares) or squares.mean() > NOTABLY_LOW_SPREAD:
        return False
    log_chance = -(np.sum(1 - squares) ** 2) / (2 * np.sum(3 + 1 / variance))
    return bool(log_chance < math.log(BY_CHANCE))


def _too_low_if_normal(squares: Array) -> bool:
    """For cells of many clicks, of which a few are enough. Chernoff's bound for a chi-squared sum."""
    if not len(squares) or squares.mean() > NOTABLY_LOW_SPREAD:
        return False
    # Counts are whole numbers, so an exact match is likelier than the normal curve says. Hence the floor and the 2.
    spread = max(squares.mean(), 0.01)
    log_chance = len(squares) / 2 * (1 - spread + math.log(spread))
    return bool(log_chance < 2 * math.log(BY_CHANCE))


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
