"""Where the log is, and how to read it."""

from typing import Annotated

from pydantic import AfterValidator, Field

from ctrflow.config.sections.base import Count, Name, Portion, Section, Share, setting
from ctrflow.config.sections.more_labels import AnyLabelOptions
from ctrflow.errors import UsageError
from ctrflow.storage.location import locate


def _usable(path: str) -> str:
    try:
        locate(path)
    except UsageError as error:
        raise ValueError(str(error).removesuffix(".")) from None
    return path


PathOrUrl = Annotated[str, AfterValidator(_usable)]

# MySQL, Hive and ClickHouse; Snowflake; SQL clients; pandas and NumPy; Excel. NA and None may be real values.
MISSING_WORDS = ["\\N", "\\\\N", "NULL", "null", "(null)", "[NULL]", "<null>", "<NA>", "NaN", "nan", "#N/A"]


class FileFormat(Section):
    columns: list[Name] | None = setting(None, "Column names, for files that have no header.")
    separator: Annotated[str, Field(min_length=1, max_length=8)] | None = setting(
        None, "The separator to try first. null finds it."
    )
    encoding: str | None = setting(None, "Text encoding, such as cp1252. null is UTF-8. A byte-order mark wins.")
    quoted: bool = setting(True, 'false makes " an ordinary character.')
    decimal_comma: bool | None = setting(None, "true: 1.234,5. false: 1234.5. null finds it in files with semicolons.")
    missing: list[Name] = setting(MISSING_WORDS, "What stands for a missing value, besides an empty cell.")
    libsvm_fields: Count | None = setting(None, "The entries in every libsvm row, each of which is then a field.")


class SideTable(FileFormat):
    path: PathOrUrl = Field(description="A file, folder or table, with one row for each key.")
    key: Name = Field(description="The column, in both the log and this file, to join on.")


class Clicks(FileFormat):
    path: PathOrUrl = Field(description="A file, folder or glob, with a row for each click.")
    key: Name = Field(description="The column, in both logs, that names an impression.")
    time: Name = setting("time", "The click log's time column.")
    time_format: str | None = setting(None, "Its format, as `data.time_format`.")
    within_hours: Annotated[float, Field(gt=0, le=24 * 366)] = setting(
        6.0, "A click counts up to this long after its impression."
    )

    @property
    def window_seconds(self) -> int:
        return round(self.within_hours * 3600)


class Data(FileFormat):
    path: PathOrUrl | None = setting(None, "A file, folder, glob or table, or its URL. null uses the simulator.")
    valid: PathOrUrl | None = setting(None, "Your own validation rows; give with `test`.")
    test: PathOrUrl | None = setting(None, "Your own test rows; give with `valid`.")
    label: Name = setting("click", "The label column: 0/1, -1/1, true/false or yes/no.")
    impressions: Name | None = setting(None, "For rows of counts: the impressions. The label is then the clicks.")
    positive: Name | list[Name] | None = setting(None, "The label value, or values, that count as a click.")
    threshold: float | None = setting(None, "A numeric label counts as a click from this value up.")
    more_labels: dict[Name, AnyLabelOptions] = setting({}, "More columns to predict: {like: {}, sale: {given: click}}.")
    time: Name | None = setting(None, "The time column. With one, the split is by time.")
    time_format: str | None = setting(None, "Its format, such as YYMMDDHH or %d/%m/%Y. null reads ISO and epoch.")
    weight: Name | None = setting(None, "A column of row weights, for the loss and the metrics.")
    negatives_kept: Portion = setting(1.0, "The share of non-clicks that your logging kept.")
    max_bad_rows: Share = setting(0.0, "The share of a file's rows that may be set aside as unreadable.")
    clicks: Clicks | None = setting(None, "A second log that gives the label: {path, key, time, within_hours}.")
    side_tables: list[SideTable] = setting([], "Tables of users or items, joined by key.")

    def given_label(self, name: str) -> str | None:
        """The column that one of `more_labels` is given. The word click means `label`, whatever that is called."""
        given = self.more_labels[name].given
        return self.label if given == "click" and given not in self.more_labels else given


class Simulator(Section):
    rows: Count = setting(200_000, "Rows in all.")
    days: Count = setting(8, "Days, one file each.")
    seed: Annotated[int, Field(ge=0)] = setting(0, "Seed of the rows; the planted effects stay the same.")
