"""Find a column that gives the label away: as a whole, or through some of its values.

A sample of each class shows where to look. What it shows is then counted in every row.
Rows of counts are sampled and counted as if they were written out.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import bdtr

from ctrflow.data.counts import made_from_clicks, outcomes
from ctrflow.data.parsed import ParsedFile, Part, describe, parts_of
from ctrflow.data.schema import Column
from ctrflow.data.times import DAY, HOUR
from ctrflow.data.vectors import is_vectors
from ctrflow.evaluation.metrics import auc
from ctrflow.layout import Array
from ctrflow.machine import ordered_map, worker_threads
from ctrflow.pipeline.run_inputs import RunInputs
from ctrflow.validation.check import Check
from ctrflow.validation.target import Target

NAME = "leaks"
SAMPLE_ROWS_OF_A_CLASS, LEAST_OF_A_CLASS = 30_000, 20
LEAK_AUC = 0.99
BY_CHANCE = 1e-6
# Rows count as having one label only if at most this share of them has the other.
EXCEPTIONS = 0.005
# The odds ratios that a real effect is allowed. A value may well be 20 times worse than average, as a hidden slot is.
REAL_LIFT, REAL_DROP = 5, 20
# The share of the clicks that one value must hold. An eager user, who clicks on everything, holds less.
SHARE_OF_CLICKS = 0.015
# Among many numbers, real ones can all but decide the label, as an exact sum of income does.
SHARE_AMONG_NUMBERS, FEW_VALUES = 0.07, 20
SHARE_OF_A_FAMILY, SHARE_OF_A_RANGE, SHARE_OF_NON_CLICKS = 0.15, 0.2, 0.05
# The sample nominates values at this fraction of those shares.
SAMPLING_SLACK = 0.8
SUSPECTS_OF_A_VIEW = 3

# In the expressions below, the column that is being checked.
X = pl.col("x")


@dataclass(frozen=True)
class _Suspect:
    """Rows that, in the sample, have only one label."""

    selects: pl.Expr
    description: str
    label: int
    least_share: float
    """Of all the rows with that label."""


@dataclass(frozen=True)
class _Classes:
    """Rows by label."""

    non_clicks: int
    clicks: int

    @classmethod
    def of(cls, labels: pl.Series) -> "_Classes":
        clicks = int(labels.sum())
        return cls(len(labels) - clicks, clicks)

    def own_and_other(self, label: int) -> tuple[int, int]:
        return (self.clicks, self.non_clicks) if label else (self.non_clicks, self.clicks)


def check_leaks(inputs: RunInputs) -> list[Check]:
    """One check for each label. In this file, a "click" is a positive of the label that is being checked."""
    return [_check(inputs, target) for target in Target.each_of(inputs.settings.data)]


def _check(inputs: RunInputs, target: Target) -> Check:
    settings, files = inputs.settings, inputs.in_use
    label = target.label
    name = NAME if target.is_click else f"{NAME} of {target.event}"
    log = _Classes(*target.count(files))
    if min(log.clicks, log.non_clicks) < LEAST_OF_A_CLASS:
        counts = f"{log.clicks:,} clicks and {log.non_clicks:,} non-clicks"
        if not target.is_click:
            counts = f"{log.clicks:,} with it and {log.non_clicks:,} without"
        return Check.could_not_run(name, f"it needs {LEAST_OF_A_CLASS} rows of each label, and there are {counts}")
    columns = [
        column
        for column in inputs.schema.columns
        if column.name in settings.features
        # An ignored column that is typed as text is the key of a rate, a history or a side table.
        and (settings.features[column.name].kind != "ignore" or column.type == "text")
        and column.name not in settings.validation.allow_leaks
    ]
    parts = list(parts_of(files))
    sample = _sample(parts, [column.name for column in columns], target, log)

    def how_it_leaks(column: Column) -> str | None:
        rows = pl.DataFrame({"x": sample[column.name], "label": sample[label]})
        if column.name == settings.data.time:
            # The model sees only its hour and weekday. A stretch with no clicks is a broken feed, and no leak.
            suspects = [suspect for suspect in _calendar_suspects(rows) if suspect.label]
            how = _confirmed(suspects, files, column.name, target, log)
        else:
            suspects = list(_suspects(rows, is_time=column.type == "time"))
            how = _confirmed(suspects, files, column.name, target, log) or _predicts_alone(rows, target)
        if not how and column.type == "number":
            how = _made_from_counts(parts, column.name, target)
        return how

    failures = []
    for column, how in zip(columns, ordered_map(how_it_leaks, columns, worker_threads()), strict=True):
        if how:
            failures.append(
                f"{describe(files)}: likely leak: column '{column.name}' {how}. It is probably not known before the "
                "click. Set its kind to ignore, or list it in validate.allow_leaks."
            )
    return Check.ran(name, failures)


def _made_from_counts(parts: list[Part], column: str, target: Target) -> str | None:
    """Written out, a column such as a row's own CTR would only look like a strong feature."""
    if not target.impressions:
        return None
    step = math.ceil(sum(part.rows for part in parts) / (2 * SAMPLE_ROWS_OF_A_CLASS))
    rows = pl.concat(target.read(part, [column]).gather_every(step) for part in parts)
    return made_from_clicks(rows[column], rows[target.label].to_numpy(), rows[target.impressions].to_numpy())


def _sample(parts: list[Part], columns: list[str], target: Target, log: _Classes) -> pl.DataFrame:
    """Each class at its own rate, so that a rare one is whole, and from every part, since files may be sorted."""
    rates = SAMPLE_ROWS_OF_A_CLASS / np.array([log.non_clicks, log.clicks])
    random = np.random.default_rng(0)
    taken = []
    for part in parts:
        rows = target.read(part, columns)
        # Of a vector, only whether a row has one is judged.
        rows = rows.with_columns(column.list.head(1) for column in rows if is_vectors(column))
        if target.impressions:
            draws = random.binomial(outcomes(rows, target.label, target.impressions), rates.clip(max=1))
            row, label = np.divmod(np.arange(draws.size).repeat(draws.ravel()), 2)
            rows = rows[row].with_columns(pl.Series(target.label, label, pl.Int8))
        else:
            rows = rows.filter(random.random(len(rows)) < rates[rows[target.label].to_numpy()])
        # A round trip through bytes, since filtered text still points into the whole part's buffers.
        taken.append(pl.read_ipc(rows.write_ipc(None).getvalue()) if len(parts) > 1 else rows)
    return pl.concat(taken, rechunk=True)


def _suspects(rows: pl.DataFrame, is_time: bool) -> Iterator[_Suspect]:
    if rows["x"].dtype == pl.List:
        length = X.list.len().fill_null(0)
        yield from _filled_suspects(rows, length > 0, "is filled in")
        yield from _filled_suspects(rows, length == 0, "is empty")
        if is_vectors(rows["x"]):
            return
        yield from _value_suspects(rows, length, "has a length of")
        yield from _range_suspects(rows, length, "has a length")
        yield from _item_suspects(rows)
        return
    yield from _filled_suspects(rows, X.is_not_null(), "is filled in")
    yield from _filled_suspects(rows, X.is_null(), "is missing")
    usual = rows.filter(label=0)["x"].drop_nulls().mode().sort()
    if len(usual):
        yield from _filled_suspects(rows, X.ne(usual[0]), f"differs from {usual[0]!r}")
    yield from _value_suspects(rows, X, "has the value")
    if rows["x"].dtype.is_numeric():
        yield from _range_suspects(rows, X, "is")
    if is_time:
        yield from _calendar_suspects(rows)


def _calendar_suspects(rows: pl.DataFrame) -> Iterator[_Suspect]:
    yield from _value_suspects(rows, X % DAY // HOUR, "has the hour")
    yield from _value_suspects(rows, (X // DAY + 3) % 7 + 1, "has the weekday")  # Monday is 1.


def _looks_pure(own: int | pl.Expr, other: int | pl.Expr) -> bool | pl.Expr:
    """Loose, since the sample only nominates."""
    return (own >= LEAST_OF_A_CLASS // 2) & (other <= 4 * EXCEPTIONS * own)


def _filled_suspects(rows: pl.DataFrame, selects: pl.Expr, description: str) -> Iterator[_Suspect]:
    """A column that keeps its default except on one label leaks, even if few rows show it."""
    found = _Classes.of(rows.filter(selects)["label"])
    for label, least_share in ((1, 0.0), (0, SHARE_OF_NON_CLICKS)):
        if _looks_pure(*found.own_and_other(label)) is True:
            yield _Suspect(selects, description, label, least_share)


def _count_values(values: pl.DataFrame) -> pl.DataFrame:
    """-> value, clicks, non_clicks"""
    clicks = pl.col("label").sum()
    return values.drop_nulls("value").group_by("value").agg(clicks=clicks, non_clicks=pl.len() - clicks)


def _is_many_numbers(counts: pl.DataFrame) -> bool:
    return len(counts) > FEW_VALUES and not counts["value"].cast(pl.Float64, strict=False).has_nulls()


def _pure_values(counts: pl.DataFrame, sample: _Classes) -> Iterator[tuple[object, int, float]]:
    """-> the commonest values that look to have one label, with that label and the share that they must hold"""
    share_of_clicks = SHARE_AMONG_NUMBERS if _is_many_numbers(counts) else SHARE_OF_CLICKS
    sides = [(1, "clicks", "non_clicks", share_of_clicks), (0, "non_clicks", "clicks", SHARE_OF_NON_CLICKS)]
    for label, own, other, share in sides:
        common = pl.col(own) >= SAMPLING_SLACK * share * sample.own_and_other(label)[0]
        pure = counts.filter(common, _looks_pure(pl.col(own), pl.col(other)))
        for value in pure.sort(other, -pl.col(own), "value")["value"].head(SUSPECTS_OF_A_VIEW):
            yield value, label, share


def _clicked_family(counts: pl.DataFrame, sample: _Classes) -> list[object]:
    """Ids that are too rare to count alone, such as the pages after a sale, but that chance can't explain either."""
    if _is_many_numbers(counts):
        return []
    least_rows = math.log(BY_CHANCE) / math.log(sample.clicks / (sample.clicks + sample.non_clicks))
    family = counts.filter(pl.col("clicks") >= least_rows, non_clicks=0).sort("value")
    is_common = family["clicks"].sum() >= SAMPLING_SLACK * SHARE_OF_A_FAMILY * sample.clicks
    return family["value"].to_list() if is_common else []


def _value_suspects(rows: pl.DataFrame, view: pl.Expr, verb: str) -> Iterator[_Suspect]:
    counts = _count_values(rows.select("label", value=view))
    sample = _Classes.of(rows["label"])
    for value, label, share in _pure_values(counts, sample):
        yield _Suspect(view == pl.lit(value), f"{verb} {value!r}", label, share)
    if family := _clicked_family(counts, sample):
        yield _Suspect(view.is_in(family), f"{verb} {family[0]!r}, and others like it,", 1, SHARE_OF_A_FAMILY)


def _item_suspects(rows: pl.DataFrame) -> Iterator[_Suspect]:
    counts = _count_values(rows.select("label", value=X.list.unique()).explode("value"))
    sample = _Classes.of(rows["label"])
    for item, label, share in _pure_values(counts, sample):
        yield _Suspect(X.list.contains(pl.lit(item)), f"holds {item!r}", label, share)
    if family := _clicked_family(counts, sample):
        holds_one = X.list.eval(pl.element().is_in(family)).list.any()
        yield _Suspect(holds_one, f"holds {family[0]!r}, and others like it,", 1, SHARE_OF_A_FAMILY)


def _range_suspects(rows: pl.DataFrame, view: pl.Expr, verb: str) -> Iterator[_Suspect]:
    """The numbers beyond nearly all those of the other label."""
    numbers = rows.select("label", value=view).drop_nulls()
    sample = _Classes.of(rows["label"])
    for label in (1, 0):
        own = numbers.filter(label=label)["value"].to_numpy()
        other = np.sort(numbers.filter(label=1 - label)["value"].to_numpy())
        if not len(other):
            continue
        least = SAMPLING_SLACK * SHARE_OF_A_RANGE * sample.own_and_other(label)[0]
        if (above := np.sort(own[own > other[-1]])).size >= least:
            # A little way in, since the whole log's other label reaches further than the sample's.
            bound = above[len(above) // 20].item()
            yield _Suspect(view >= bound, f"{verb} {bound:g} or more", label, SHARE_OF_A_RANGE)
        if (below := np.sort(own[own < other[0]])).size >= least:
            bound = below[-1 - len(below) // 20].item()
            yield _Suspect(view <= bound, f"{verb} {bound:g} or less", label, SHARE_OF_A_RANGE)


def _confirmed(
    suspects: list[_Suspect], files: list[ParsedFile], column: str, target: Target, log: _Classes
) -> str | None:
    """Describes the first suspect that, counted in every row, neither chance nor a real effect explains."""
    if not suspects:
        return None
    counts = np.zeros((len(suspects), 2), np.int64)
    for part in parts_of(file for file in files if column not in file.summary.absent):
        stored = target.read(part, [column])
        non_clicks, clicks = outcomes(stored, target.label, target.impressions).T
        rows = pl.DataFrame({"x": stored[column], "non_clicks": non_clicks, "clicks": clicks})
        for number, suspect in enumerate(suspects):
            counts[number] += rows.filter(suspect.selects).drop("x").sum().row(0)
    for suspect, (non_clicks, clicks) in zip(suspects, counts.tolist(), strict=True):
        if _is_leak(suspect, _Classes(non_clicks, clicks), log):
            kind = "with" if suspect.label else "without"
            evidence = f"{clicks:,} of its {clicks + non_clicks:,} rows"
            return f"{suspect.description} only on rows {kind} {target.event} ({evidence})"
    return None


def _is_leak(suspect: _Suspect, found: _Classes, log: _Classes) -> bool:
    own, other = found.own_and_other(suspect.label)
    all_own, all_other = log.own_and_other(suspect.label)
    odds_of_other = all_other / all_own / (REAL_LIFT if suspect.label else REAL_DROP)
    # Where the other label is rare anyway, the exceptions must be rarer still.
    allowed = own * min(EXCEPTIONS, odds_of_other / 10)
    if own < max(suspect.least_share * all_own, 1) or other > allowed:
        return False
    return bool(bdtr(other, own + other, odds_of_other / (1 + odds_of_other)) < BY_CHANCE)


def _predicts_alone(rows: pl.DataFrame, target: Target) -> str | None:
    if is_vectors(rows["x"]):
        return None
    score = _held_out_auc(rows["x"], rows["label"].to_numpy())
    what = "the label" if target.is_click else target.event
    return f"alone predicts {what} with an AUC of {score:.3f}" if score >= LEAK_AUC else None


def _held_out_auc(column: pl.Series, labels: Array) -> float:
    """Each value's click rate is learnt on half of the rows and tried on the rest, so that ids can't memorise."""
    if column.dtype == pl.List:
        column = column.list.join("|")
    groups = column.rank("dense").fill_null(0).to_numpy().astype(np.int64)
    if column.dtype.is_numeric() and groups.max() > 200:
        groups = _ranges(groups, labels)
    learning = np.zeros(len(labels), bool)
    for label in (0, 1):
        learning[np.flatnonzero(labels == label)[::2]] = True
    size = groups.max() + 1
    clicks = np.bincount(groups[learning], labels[learning], size)
    rows = np.bincount(groups[learning], minlength=size)
    rates = (clicks + labels.mean()) / (rows + 1)
    return auc(labels[~learning], rates[groups[~learning]], np.ones((~learning).sum()))


def _ranges(ranks: Array, labels: Array) -> Array:
    """Cut at the quantiles of each class, so that a rare one has ranges of its own.

    Missing values (rank 0) and the lowest stay apart: a leak is often "0 unless clicked".
    """
    edges = [np.array([1, 2])]
    for label in (0, 1):
        own = ranks[labels == label]
        edges.append(np.quantile(own, np.linspace(0, 1, min(100, math.isqrt(len(own))))))
    return np.searchsorted(np.unique(np.concatenate(edges)), ranks, "right")
