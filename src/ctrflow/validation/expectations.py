"""Read the user's own expectations, and refuse by name any whose verdict would not be Great Expectations' own."""

import re
from dataclasses import dataclass
from datetime import date
from typing import Any

import great_expectations as gx
import great_expectations.expectations as gxe
import polars as pl
from great_expectations.expectations import expectation as bases

from ctrflow.data.schema import Column, Schema
from ctrflow.data.times import to_epoch_seconds
from ctrflow.errors import UsageError, suggest

EXISTS = "expect_column_to_exist"
FROM_PROFILE = {
    "expect_column_min_to_be_between": "min",
    "expect_column_max_to_be_between": "max",
    "expect_column_mean_to_be_between": "mean",
    "expect_column_sum_to_be_between": "sum",
    "expect_column_stdev_to_be_between": "stdev",
    "expect_column_proportion_of_non_null_values_to_be_between": "present",
    "expect_table_row_count_to_be_between": "rows",
    "expect_table_row_count_to_equal": "rows",
}
"""The statistic that each of these judges."""

_ROW_WISE = (bases.ColumnMapExpectation, bases.ColumnPairMapExpectation, bases.MulticolumnMapExpectation)
# These look row-wise to Great Expectations, but compare a row with other rows.
_ACROSS_ROWS = ("_to_be_unique", "_increasing", "_decreasing", "_z_scores_to_be_less_than", "_outliers")
_ABOUT_TYPES = ("_of_type", "_in_type_list")
_ABOUT_SPELLING = re.compile(r"regex|like_pattern|value_lengths|parseable|json_schema|strftime")
_ABOUT_PRESENCE = ("_be_null", "_non_null_values_to_be_between", "_to_exist")
_ABOUT_TIMES = ("values_to_be_between", "min_to_be_between", "max_to_be_between", "mean_to_be_between", "_in_set")


@dataclass(frozen=True)
class UserExpectation:
    type: str
    columns: list[Column]
    condition_columns: list[Column]
    """Those that its row_condition names."""
    arguments: dict[str, Any]
    """Times among them are in seconds."""
    stops_run: bool

    @property
    def name(self) -> str:
        return f"{self.type}({', '.join(column.name for column in self.columns)})"

    @property
    def is_about_spelling(self) -> bool:
        return bool(_ABOUT_SPELLING.search(self.type))

    def is_quoted_in_condition(self, name: str) -> bool:
        """Whether the row_condition compares this column with text, as in position=="1"."""
        condition = _condition_text(self.arguments.get("row_condition", ""))
        comparison = r"""[`"']?\)?\s*(?:[=!<>]=?|in\b|not in\b|\.isin)[\s(\[]*["']"""
        return bool(re.search(rf"(?<!\w){re.escape(name)}(?:{comparison}|`?\.str\b)", condition))

    def build(self, **changes: Any) -> gxe.Expectation:
        try:
            return _known_types()[self.type](**self.arguments | changes)
        except (ValueError, TypeError, gx.exceptions.GreatExpectationsError) as error:
            raise _refusal(self.type, f"can't be used so: {' '.join(str(error).split())}") from None


def _known_types() -> dict[str, type[gxe.Expectation]]:
    classes = [kind for name, kind in vars(gxe).items() if name.startswith("Expect") and name != "Expectation"]
    return {kind.expectation_type: kind for kind in classes}


def _condition_text(condition: Any) -> str:
    """A row_condition's columns and values, whether it is written as text or as nested comparisons."""
    if not isinstance(condition, dict):
        return str(condition)
    if "conditions" in condition:
        return " and ".join(map(_condition_text, condition["conditions"]))
    column = condition.get("column")
    name = column.get("name") if isinstance(column, dict) else column
    return f"{name} == {condition.get('parameter')!r}"


def _refusal(kind: str, why: str) -> UsageError:
    return UsageError(f"validate.expectations: {kind} {why}")


def parse_expectation(entry: dict[str, Any], schema: Schema) -> UserExpectation:
    kind = str(entry.get("type"))
    arguments = {key: value for key, value in entry.items() if key not in ("type", "kwargs")} | entry.get("kwargs", {})
    # It would only change the form of a result that is never shown.
    arguments.pop("result_format", None)
    if not arguments.get("row_condition"):
        arguments.pop("row_condition", None)
    _refuse_unsupported(kind, arguments)
    columns = _named_columns(kind, arguments, schema)
    condition = _condition_text(arguments.get("row_condition", ""))
    in_condition = [c for c in schema.columns if re.search(rf"(?<!\w){re.escape(c.name)}(?!\w)", condition)]
    for column in columns:
        _refuse_lost_detail(kind, column, arguments)
    if any(column.type == "time" for column in in_condition) and re.search(r"\d{12}", condition):
        raise _refusal(kind, "has a row_condition on a time. Give the time there in seconds, or as a quoted date.")
    if len(columns) == 1 and columns[0].type == "time" and kind.endswith(_ABOUT_TIMES):
        arguments |= _times_in_seconds(kind, arguments, columns[0])
    severity = str(arguments.get("severity", "critical")).lower()
    expectation = UserExpectation(kind, columns, in_condition, arguments, stops_run=severity == "critical")
    expectation.build()
    return expectation


def _refuse_unsupported(kind: str, arguments: dict[str, Any]) -> None:
    known = _known_types()
    if kind not in known:
        raise UsageError(f"validate.expectations: '{kind}' is not a type of expectation.{suggest(kind, known)}")
    row_wise = issubclass(known[kind], _ROW_WISE) and not kind.endswith(_ACROSS_ROWS)
    whole = [*FROM_PROFILE, EXISTS]
    if not row_wise and (kind not in whole or "row_condition" in arguments):
        raise _refusal(
            kind,
            "needs all rows in memory at once, so it is not supported. "
            f"Use a row-wise expectation, or one of these with no row_condition: {', '.join(whole)}.",
        )
    if kind.endswith(_ABOUT_TYPES):
        raise _refusal(kind, "is not supported: a column's kind decides its type, and every cell is held to that.")
    if arguments.get("column_index") is not None:
        raise _refusal(kind, "is not supported with column_index: columns may come in any order.")
    if any(isinstance(value, dict) and "$PARAMETER" in value for value in arguments.values()):
        raise _refusal(kind, "is not supported with $PARAMETER. Give the value itself.")


def _named_columns(kind: str, arguments: dict[str, Any], schema: Schema) -> list[Column]:
    names = [arguments[key] for key in ("column", "column_A", "column_B") if key in arguments]
    known = {column.name: column for column in schema.columns}
    columns = []
    for name in [*names, *arguments.get("column_list", [])]:
        if name not in known:
            raise _refusal(kind, f"names '{name}', which is not under features.{suggest(str(name), known)}")
        columns.append(known[name])
    return columns


def _refuse_lost_detail(kind: str, column: Column, arguments: dict[str, Any]) -> None:
    """Expectations see parsed rows, where some of what the file said is gone."""
    if kind.endswith(_ABOUT_PRESENCE):
        return
    if column.type in ("list", "vector"):
        raise _refusal(kind, f"is not supported on '{column.name}'. Of a list, only its presence can be expected.")
    if column.type not in ("text", "extra") and _ABOUT_SPELLING.search(kind):
        raise _refusal(kind, f"is not supported on '{column.name}', which is read as a {column.type} and not as text.")
    if column.type in ("text", "extra") and kind in FROM_PROFILE:
        raise _refusal(kind, f"is not supported on '{column.name}', which is read as text. It needs kind numeric.")
    if column.type == "label":
        is_recoded = column.positive or column.threshold is not None
        if is_recoded or any(value not in (0, 1) for value in arguments.get("value_set", [])):
            raise _refusal(kind, f"is not supported on '{column.name}' as the file has it: labels are read as 0 or 1.")


def _times_in_seconds(kind: str, arguments: dict[str, Any], column: Column) -> dict[str, Any]:
    def seconds(value: Any) -> float:
        text = pl.Series([value.isoformat() if isinstance(value, date) else str(value)])
        for format in (column.format, None):
            if (found := to_epoch_seconds(text, format)[0]) is not None:
                return int(found)
        if isinstance(value, int | float):
            return value  # Too small or too large for a time in any unit, such as a lower bound of 0.
        raise _refusal(kind, f"has {value!r} for column '{column.name}', which is not a time.")

    times: dict[str, Any] = {}
    for key in ("min_value", "max_value"):
        if arguments.get(key) is not None:
            times[key] = seconds(arguments[key])
    if isinstance(arguments.get("value_set"), list):
        times["value_set"] = [seconds(value) for value in arguments["value_set"]]
    return times
