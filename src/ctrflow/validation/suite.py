"""The built-in suite. Polars profiles every row, and Great Expectations judges the profile."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import great_expectations.expectations as gxe
import pandas as pd

from ctrflow.config.sections.rows import Validate
from ctrflow.data.cells import DTYPES
from ctrflow.data.parsed import ParsedFile, describe, read_part
from ctrflow.data.profile import Profile
from ctrflow.data.schema import Column, Schema
from ctrflow.validation.check import Check
from ctrflow.validation.judge import Judge

FAILURES_NAMED = 5


@dataclass(frozen=True)
class _Fact:
    """One column of one file: what was found, beside what is allowed."""

    file: ParsedFile
    column: str
    type: str
    wanted_type: str
    missing: float
    max_missing: float
    low: float
    min: float
    high: float
    max: float

    @classmethod
    def of(cls, file: ParsedFile, column: Column, rules: Validate) -> "_Fact":
        found = file.summary.profile[column.name]
        lowest, highest = [0, 1] if column.type == "label" else rules.ranges.get(column.name, [None, None])
        lowest = -math.inf if lowest is None else lowest
        highest = math.inf if highest is None else highest
        return cls(
            file=file,
            column=column.name,
            type=found.type,
            wanted_type=str(DTYPES[column.type]),
            missing=found.missing_share,
            max_missing=0 if column.required else rules.max_missing.get(column.name, 1),
            low=lowest if found.low is None else found.low,
            min=lowest,
            high=highest if found.high is None else found.high,
            max=highest,
        )

    def wrong_type(self) -> str:
        return f"was read as {self.type}"

    def too_often_missing(self) -> str:
        return f"is {self.missing:.1%} missing. Mend the feed, or raise validate.max_missing from {self.max_missing}"

    def out_of_range(self) -> str:
        examples = ""
        for part in self.file.parts():
            values = read_part(part, [self.column])[self.column]
            outside = values.filter(~values.is_between(self.min, self.max))
            if len(outside):
                examples = ", ".join(f"{value:g}" for value in outside.unique(maintain_order=True).head(3))
                break
        return (
            f"has values outside {self.min:g} to {self.max:g}, such as {examples}. Mend them, or widen validate.ranges"
        )


def _at_least(larger: str, smaller: str) -> gxe.Expectation:
    return gxe.ExpectColumnPairValuesAToBeGreaterThanB(column_A=larger, column_B=smaller, or_equal=True)


def check_columns(judge: Judge, files: list[ParsedFile], schema: Schema, rules: Validate) -> Iterator[Check]:
    """Each column of each file. A feature is not judged in the files from before it appeared."""
    facts = [
        _Fact.of(file, column, rules)
        for file in files
        for column in schema.columns
        if column.type == "extra" or column.name not in file.summary.absent
    ]
    cases: list[tuple[str, gxe.Expectation, Callable[[_Fact], str]]] = [
        ("types", gxe.ExpectColumnPairValuesToBeEqual(column_A="type", column_B="wanted_type"), _Fact.wrong_type),
        ("missing shares", _at_least("max_missing", "missing"), _Fact.too_often_missing),
        ("lowest values and labels", _at_least("low", "min"), _Fact.out_of_range),
        ("highest values and labels", _at_least("max", "high"), _Fact.out_of_range),
    ]
    frame = pd.DataFrame(map(vars, facts)).drop(columns="file")
    outcomes = judge.run(frame, [expectation for _, expectation, _ in cases], with_places=True)
    for (name, _, explain), outcome in zip(cases, outcomes, strict=True):
        failed = [facts[place] for place in outcome.places[:FAILURES_NAMED]]
        yield Check.ran(name, [f"{fact.file.source.path}: column '{fact.column}' {explain(fact)}." for fact in failed])


def check_totals(
    judge: Judge, files: list[ParsedFile], profile: Profile, schema: Schema, rules: Validate
) -> Iterator[Check]:
    """All the files together."""
    label = profile[schema.label]
    rows = sum(file.summary.shown for file in files)
    click_rate = label.total / max(rows, 1)
    cases = [
        (
            "columns",
            gxe.ExpectColumnDistinctValuesToEqualSet(column="column", value_set=schema.names()),
            "some columns are absent.",
        ),
        (
            "row count",
            gxe.ExpectColumnValuesToBeBetween(column="rows", min_value=rules.min_rows),
            f"{rows} rows are too few to learn from; validate.min_rows is {rules.min_rows}.",
        ),
        (
            "click rate",
            gxe.ExpectColumnValuesToBeBetween(
                column="click_rate", min_value=rules.min_click_rate, max_value=rules.max_click_rate
            ),
            f"column '{schema.label}' has a click rate of {click_rate:.4%}, outside validate.min_click_rate and "
            "max_click_rate. A model needs both classes: check data.label and data.positive. "
            "For a log of clicks alone, set encode.sample_negatives.",
        ),
    ]
    frame = pd.DataFrame({"column": list(profile), "rows": rows, "click_rate": click_rate})
    outcomes = judge.run(frame, [expectation for _, expectation, _ in cases])
    for (name, _, message), outcome in zip(cases, outcomes, strict=True):
        yield Check.ran(name, [] if outcome.success else [f"{describe(files)}: {message}"])
