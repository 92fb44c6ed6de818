"""Run the user's own expectations. Row-wise ones see every row, part by part; the others see the profile."""

import math
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

import great_expectations.expectations as gxe
import pandas as pd
import polars as pl

from ctrflow.data.parsed import ParsedFile, describe, read_part
from ctrflow.data.profile import Profile
from ctrflow.data.schema import Column
from ctrflow.files import read_json, write_json
from ctrflow.pipeline.code_hash import code_hash
from ctrflow.validation.check import Check
from ctrflow.validation.expectations import EXISTS, FROM_PROFILE, UserExpectation
from ctrflow.validation.judge import Judge

EXAMPLES = 3


def check_expectation(judge: Judge, expectation: UserExpectation, files: list[ParsedFile], profile: Profile) -> Check:
    if expectation.type == EXISTS:
        name = expectation.columns[0].name
        lacking = [file for file in files if name in file.summary.absent]
        failures = [f"{file.source.path}: {expectation.name} failed: the file has no such column." for file in lacking]
    elif expectation.type in FROM_PROFILE:
        failures = _check_profile(judge, expectation, profile, describe(files))
    else:
        return _check_rows(judge, expectation, files)
    return Check.ran(expectation.name, failures, expectation.stops_run)


def _check_profile(judge: Judge, expectation: UserExpectation, profile: Profile, source: str) -> list[str]:
    arguments = expectation.arguments
    statistic = FROM_PROFILE[expectation.type]
    column = profile[expectation.columns[0].name] if expectation.columns else next(iter(profile.values()))
    found = column.statistics()[statistic]
    if found is None:
        return [f"{source}: {expectation.name} failed: the column has too few numbers."]
    if statistic in ("mean", "sum", "stdev") and column.finite < column.rows - column.missing:
        return [f"{source}: {expectation.name} failed: the column has infinite values."]
    if "value" in arguments:
        bounds = {"min_value": arguments["value"], "max_value": arguments["value"]}
    else:
        keys = ("min_value", "max_value", "strict_min", "strict_max")
        bounds = {key: arguments[key] for key in keys if arguments.get(key) is not None}
    if not bounds.keys() & {"min_value", "max_value"}:
        return []
    between = gxe.ExpectColumnValuesToBeBetween(column="found", **bounds)
    (outcome,) = judge.run(pd.DataFrame({"found": [found]}), [between])
    return [] if outcome.success else [f"{source}: {expectation.name} failed: found {found:.10g}, wanted {bounds}."]


@dataclass
class _Verdict:
    """Of one row-wise expectation, on one file."""

    selected: int = 0
    judged: int = 0
    unexpected: int = 0
    examples: list[str] = field(default_factory=list)


def _check_rows(judge: Judge, expectation: UserExpectation, files: list[ParsedFile]) -> Check:
    code = code_hash(__name__)
    failures = []
    selected = 0
    for file in files:
        lacking = [c for c in (*expectation.columns, *expectation.condition_columns) if c.name in file.summary.absent]
        if any(column.type != "extra" for column in lacking):
            continue  # The file is from before this feature appeared.
        if lacking:
            failures.append(f"{file.source.path}: {expectation.name} failed: it has no column '{lacking[0].name}'.")
            continue
        # The verdict is kept beside the parsed rows, so an old file is not checked again.
        note = file.verdict_path("expectation", expectation.type, expectation.arguments, code)
        if not note.exists():
            write_json(note, asdict(_judge_file(judge, expectation, file)))
        verdict = _Verdict(**read_json(note))
        selected += verdict.selected
        mostly = expectation.arguments.get("mostly", 1)
        if verdict.judged and (verdict.judged - verdict.unexpected) / verdict.judged < mostly:
            failures.append(
                f"{file.source.path}: {expectation.name} failed for {verdict.unexpected:,} of {verdict.judged:,} rows, "
                f"such as {', '.join(verdict.examples)}. Mend them, or change validate.expectations."
            )
    if not failures and not selected:
        return Check.could_not_run(expectation.name, "no row meets its row_condition")
    return Check.ran(expectation.name, failures, expectation.stops_run)


def _judge_file(judge: Judge, expectation: UserExpectation, file: ParsedFile) -> _Verdict:
    columns = {column.name: column for column in (*expectation.columns, *expectation.condition_columns)}
    types = {name: _shown_type(expectation, column, file) for name, column in columns.items()}
    built = expectation.build(**_matching_arguments(expectation, [types[c.name] for c in expectation.columns]))
    verdict = _Verdict()
    for part in file.parts():
        if not part.rows:
            continue
        rows = read_part(part, columns)
        frame = pl.DataFrame([_shown(rows[name], types[name], expectation) for name in columns])
        (outcome,) = judge.run(frame.to_pandas(), [built])
        verdict.selected += outcome.selected
        verdict.judged += outcome.judged
        verdict.unexpected += outcome.unexpected
        examples = verdict.examples + [str(value)[:60] for value in outcome.examples]
        verdict.examples = list(dict.fromkeys(examples))[:EXAMPLES]
    return verdict


def _shown_type(expectation: UserExpectation, column: Column, file: ParsedFile) -> pl.DataType | None:
    """The type in which Great Expectations sees a column; None leaves it as it was parsed.

    Ids are parsed as text. A user who writes position==1 means the number that pandas would have read.
    """
    quoted = expectation.is_quoted_in_condition(column.name)
    if column.type == "time":
        return pl.Datetime("us") if quoted else None
    if column.type not in ("text", "extra"):
        return None
    is_judged = column in expectation.columns
    if quoted or (is_judged and expectation.is_about_spelling):
        return pl.String()
    arguments = expectation.arguments
    if column not in expectation.condition_columns and ("value_set" in arguments or "value_pairs_set" in arguments):
        return pl.String()  # As text, long ids stay exact.
    bounds = [arguments[key] for key in ("min_value", "max_value") if arguments.get(key) is not None]
    if is_judged and bounds:
        return pl.Float64() if isinstance(bounds[0], int | float) else pl.String()
    return _natural_type(file, column.name)


def _natural_type(file: ParsedFile, name: str) -> pl.DataType:
    fitting: list[pl.DataType] = [pl.Int64(), pl.Float64(), pl.Boolean()]
    for part in file.parts():
        text = read_part(part, [name])[name].drop_nulls()
        fitting = [dtype for dtype in fitting if not _cast_text(text, dtype).has_nulls()]
    return fitting[0] if fitting else pl.String()


def _cast_text(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    if dtype == pl.Boolean:
        return text.replace_strict({"true": True, "false": False}, default=None, return_dtype=pl.Boolean)
    return text.cast(dtype, strict=False)


def _shown(column: pl.Series, dtype: pl.DataType | None, expectation: UserExpectation) -> pl.Series:
    if column.dtype == pl.List:
        return column.list.join("|").replace("", None)
    if dtype is None:
        return column
    if dtype == pl.Datetime:
        return pl.from_epoch(column, "s")
    shown = _cast_text(column, dtype)
    if dtype == pl.Float64:
        # Text that is no number goes beyond the bounds, so that it does not pass as missing.
        beyond = -math.inf if expectation.arguments.get("max_value") is None else math.inf
        shown = shown.set(shown.is_null() & column.is_not_null(), beyond)
    return shown


def _matching_arguments(expectation: UserExpectation, types: list[pl.DataType | None]) -> dict[str, Any]:
    """The expectation's values, in the types that their columns are shown in."""
    arguments = expectation.arguments
    changed: dict[str, Any] = {}
    if "value_set" in arguments:
        changed["value_set"] = [_as_type(value, types[0]) for value in arguments["value_set"]]
    if "value_pairs_set" in arguments:
        changed["value_pairs_set"] = [tuple(map(_as_type, pair, types)) for pair in arguments["value_pairs_set"]]
    if types[0] == pl.Datetime:
        changed |= {
            key: _as_type(arguments.get(key), types[0]) for key in ("min_value", "max_value") if key in arguments
        }
    return changed


def _as_type(value: Any, dtype: pl.DataType | None) -> Any:
    if value is None or dtype is None:
        return value
    if dtype == pl.Datetime:
        return datetime.fromtimestamp(value, UTC).replace(tzinfo=None)
    if dtype != pl.String:
        return _cast_text(pl.Series([value]), dtype)[0] if isinstance(value, str) else value
    # An id has one spelling: 1.0 is "1", and True is "true".
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)
