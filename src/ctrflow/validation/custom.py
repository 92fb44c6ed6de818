"""The user's own expectations. Row-wise ones see every row, block by block; others see the profile."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import great_expectations as gx
import great_expectations.expectations as gxe
import pandas as pd
import polars as pl
from great_expectations.expectations import expectation as bases

from ctrflow.data.parsed import ParsedFile, describe, read_part
from ctrflow.data.schema import Schema
from ctrflow.errors import UsageError, suggest
from ctrflow.files import fingerprint, read_json_or, write_json
from ctrflow.validation.judge import Judge
from ctrflow.validation.profile import Profile, statistics
from ctrflow.validation.suite import Check

_ROW_WISE = (bases.ColumnMapExpectation, bases.ColumnPairMapExpectation, bases.MulticolumnMapExpectation)
# These look row-wise to Great Expectations, but compare a row with other rows.
_ACROSS_ROWS = ("_to_be_unique", "_increasing", "_decreasing", "_z_scores_to_be_less_than")
_FROM_PROFILE = {f"expect_column_{name}_to_be_between": name for name in ("min", "max", "mean", "sum", "stdev")} | {
    "expect_table_row_count_to_be_between": "rows",
    "expect_table_row_count_to_equal": "rows",
    "expect_column_to_exist": "rows",
    "expect_column_proportion_of_non_null_values_to_be_between": "present",
}


@dataclass(frozen=True)
class Custom:
    type: str
    columns: list[str]
    arguments: dict[str, Any]
    expectation: gxe.Expectation

    @property
    def name(self) -> str:
        return f"{self.type}({', '.join(self.columns)})"


def parse_expectation(entry: dict[str, Any], schema: Schema) -> Custom:
    known = {
        kind.expectation_type: kind
        for name, kind in vars(gxe).items()
        if name.startswith("Expect") and name != "Expectation"
    }
    arguments = {key: value for key, value in entry.items() if key not in ("type", "kwargs")} | entry.get("kwargs", {})
    kind = str(entry.get("type"))
    if kind not in known:
        raise UsageError(f"validate.expectations: '{kind}' is not a type of expectation.{suggest(kind, known)}")
    row_wise = issubclass(known[kind], _ROW_WISE) and not kind.endswith(_ACROSS_ROWS)
    if not row_wise and (kind not in _FROM_PROFILE or "row_condition" in arguments):
        raise UsageError(
            f"validate.expectations: {kind} needs all rows in memory at once, so it is not supported. "
            f"Use a row-wise expectation, or one of these with no row_condition: {', '.join(_FROM_PROFILE)}."
        )
    columns = [arguments[key] for key in ("column", "column_A", "column_B") if key in arguments] + arguments.get(
        "column_list", []
    )
    for column in columns:
        if column not in schema.names():
            hint = suggest(str(column), schema.names())
            raise UsageError(f"validate.expectations: {kind} names '{column}', which is not under features.{hint}")
    if "value_set" in arguments and set(columns) <= set(schema.names("text", "extra")):
        arguments["value_set"] = [
            str(value).lower() if isinstance(value, bool) else str(value) for value in arguments["value_set"]
        ]
    try:
        return Custom(kind, columns, arguments, known[kind](**arguments))
    except (ValueError, TypeError, gx.exceptions.GreatExpectationsError) as error:
        raise UsageError(f"validate.expectations: {kind}: {' '.join(str(error).split())}") from None


def _check_profile(judge: Judge, custom: Custom, profile: Profile, source: str) -> list[str]:
    arguments = custom.arguments
    found = statistics(profile[custom.columns[0] if custom.columns else next(iter(profile))])[
        _FROM_PROFILE[custom.type]
    ]
    if found is None:
        return [f"{source}: {custom.name} needs a numeric column with values."]
    bounds = {key: arguments[key] for key in ("min_value", "max_value", "strict_min", "strict_max") if key in arguments}
    bounds = bounds or {"min_value": arguments.get("value", 0), "max_value": arguments.get("value")}
    (result,) = judge.run(
        pd.DataFrame({"found": [found]}), [gxe.ExpectColumnValuesToBeBetween(column="found", **bounds)]
    )
    return [f"{source}: {custom.name} failed: found {found:g}, wanted {bounds}."] * (not result["success"])


def _as_pandas(rows: pl.DataFrame, custom: Custom, schema: Schema) -> pd.DataFrame:
    rows = rows.with_columns(pl.from_epoch(rows[name]) for name in schema.names("time") if name in rows.columns)
    bounds = (custom.arguments.get("min_value"), custom.arguments.get("max_value"))
    if custom.type == "expect_column_values_to_be_between" and any(isinstance(bound, int | float) for bound in bounds):
        # Ids are text. One that is no number becomes infinite, which keeps it from passing as missing.
        column = rows[custom.columns[0]]
        numbers = column.cast(pl.Float64, strict=False)
        rows = rows.with_columns(
            numbers.set(numbers.is_null() & column.is_not_null(), -math.inf if bounds[1] is None else math.inf)
        )
    return rows.to_pandas()


def _check_rows(judge: Judge, custom: Custom, file: ParsedFile, schema: Schema) -> list[str]:
    """The verdict is kept beside the parsed rows, so an old file is not checked again."""
    note = file.folder / f"expectation-{fingerprint(custom.type, custom.arguments)}.json"
    if (verdict := read_json_or(note, None)) is None:
        verdict = {"judged": 0, "unexpected": 0, "examples": []}
        for part in file.parts():
            rows = read_part(part, None if "row_condition" in custom.arguments else list(dict.fromkeys(custom.columns)))
            (result,) = judge.run(_as_pandas(rows, custom, schema), [custom.expectation])
            judged = result.get("element_count", len(rows)) - (result.get("missing_count") or 0)
            verdict["judged"] += judged
            verdict["unexpected"] += result.get("unexpected_count", 0 if result["success"] else judged)
            verdict["examples"] = list(
                dict.fromkeys(verdict["examples"] + [str(v)[:60] for v in result.get("partial_unexpected_list", [])])
            )[:3]
        write_json(note, verdict)
    if verdict["unexpected"] <= (1 - custom.arguments.get("mostly", 1)) * verdict["judged"] + 1e-9:
        return []
    found = f"{verdict['unexpected']:,} of {verdict['judged']:,} rows, such as {', '.join(verdict['examples'])}"
    return [f"{file.source.path}: {custom.name} failed for {found}. Mend them, or change validate.expectations."]


def check_custom(
    judge: Judge, customs: list[Custom], files: list[ParsedFile], profile: Profile, schema: Schema
) -> Iterator[Check]:
    for custom in customs:
        if custom.type in _FROM_PROFILE:
            yield Check(custom.name, _check_profile(judge, custom, profile, describe(files)))
        else:
            yield Check(
                custom.name, [failure for file in files for failure in _check_rows(judge, custom, file, schema)]
            )
