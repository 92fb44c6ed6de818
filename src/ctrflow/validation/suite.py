"""The built-in suite. Polars profiles every row, and Great Expectations judges the profile."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import great_expectations.expectations as gxe
import numpy as np
import pandas as pd

from ctrflow.config.sections.rows import Validate
from ctrflow.data.cells import DTYPES
from ctrflow.data.parsed import ParsedFile, describe, read_part
from ctrflow.data.schema import Schema
from ctrflow.validation.judge import Judge
from ctrflow.validation.profile import Profile, merge_profiles, statistics

FAILURES_NAMED = 5


@dataclass(frozen=True)
class Check:
    name: str
    failures: list[str]


def _bad_values(file: ParsedFile, column: str, low: float, high: float) -> str:
    for part in file.parts():
        values = read_part(part, [column])[column]
        if len(outside := values.filter(~values.is_between(low, high))):
            return ", ".join(f"{value:g}" for value in outside.unique(maintain_order=True).head(3))
    return ""


def _facts(
    files: list[ParsedFile], profiles: list[Profile], schema: Schema, rules: Validate
) -> Iterator[dict[str, Any]]:
    """A row for each column of each file: what was found, beside what is allowed."""
    for file, profile in zip(files, profiles, strict=True):
        for column in schema.columns:
            entry = profile[column.name]
            low, high = [0, 1] if column.type == "label" else rules.ranges.get(column.name, [None, None])
            low, high = -np.inf if low is None else low, np.inf if high is None else high
            yield {
                "file": file, "column": column.name, "type": entry["type"], "wanted_type": str(DTYPES[column.type]),
                "missing": entry["missing"] / entry["rows"],
                "max_missing": 0 if column.required else rules.max_missing.get(column.name, 1),
                "low": entry.get("low", low), "min": low, "high": entry.get("high", high), "max": high,
            }  # fmt: skip


def check_profiles(judge: Judge, files: list[ParsedFile], schema: Schema, rules: Validate) -> list[Check]:
    profiles = [file.summary["profile"] for file in files]
    facts = pd.DataFrame(_facts(files, profiles, schema, rules))

    def at_least(first: str, second: str) -> gxe.Expectation:
        return gxe.ExpectColumnPairValuesAToBeGreaterThanB(column_A=first, column_B=second, or_equal=True)

    def out_of_range(fact: Any) -> str:
        values = _bad_values(fact["file"], fact["column"], fact["min"], fact["max"])
        return (
            f"has values outside {fact['min']:g} to {fact['max']:g}, such as {values}. Mend them, "
            "or widen validate.ranges"
        )

    by_column: dict[str, tuple[Any, Callable[[Any], str]]] = {
        "types": (
            gxe.ExpectColumnPairValuesToBeEqual(column_A="type", column_B="wanted_type"),
            lambda fact: f"was read as {fact['type']}",
        ),
        "missing shares": (
            at_least("max_missing", "missing"),
            lambda fact: (
                f"is {fact['missing']:.1%} missing. Mend the feed, "
                f"or raise validate.max_missing from {fact['max_missing']}"
            ),
        ),
        "lowest values and labels": (at_least("low", "min"), out_of_range),
        "highest values and labels": (at_least("max", "high"), out_of_range),
    }
    results = judge.run(facts.drop(columns="file"), [expectation for expectation, _ in by_column.values()], "SUMMARY")
    checks = []
    for (name, (_, explain)), result in zip(by_column.items(), results, strict=True):
        failed = (facts.iloc[row] for row in result.get("partial_unexpected_index_list", [])[:FAILURES_NAMED])
        checks.append(
            Check(name, [f"{fact['file'].source.path}: column '{fact['column']}' {explain(fact)}." for fact in failed])
        )
    return _check_totals(judge, merge_profiles(profiles), schema, rules, describe(files)) + checks


def _check_totals(judge: Judge, profile: Profile, schema: Schema, rules: Validate, source: str) -> list[Check]:
    label = statistics(profile[schema.label])
    totals = pd.DataFrame({"column": list(profile), "rows": label["rows"], "click_rate": label["mean"]})
    cases = {
        "columns": (
            gxe.ExpectColumnDistinctValuesToEqualSet(column="column", value_set=schema.names()),
            "some columns are absent.",
        ),
        "row count": (
            gxe.ExpectColumnValuesToBeBetween(column="rows", min_value=rules.min_rows),
            f"{label['rows']} rows are too few to learn from; validate.min_rows is {rules.min_rows}.",
        ),
        "click rate": (
            gxe.ExpectColumnValuesToBeBetween(
                column="click_rate", min_value=rules.min_click_rate, max_value=rules.max_click_rate
            ),
            f"column '{schema.label}' has a click rate of {label['mean']:.4%}, outside validate.min_click_rate and "
            "max_click_rate. A model needs both classes: check data.label and data.positive.",
        ),
    }
    results = judge.run(totals, [expectation for expectation, _ in cases.values()])
    return [
        Check(name, [f"{source}: {message}"] * (not result["success"]))
        for (name, (_, message)), result in zip(cases.items(), results, strict=True)
    ]
