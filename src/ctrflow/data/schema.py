"""What the reader is asked for: columns, their types, and the files' format."""

from collections.abc import Container
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ctrflow.config.settings import Settings

MAX_COLUMNS = 5_000
MAX_CELL_BYTES = 1 << 20
MAX_LINE_CHARACTERS = 1 << 24
MAX_LIST_LENGTH = 100_000


@dataclass(frozen=True)
class FileFormat:
    columns: list[str] | None = None
    separator: str | None = None
    encoding: str | None = None
    quoted: bool = True
    decimal_comma: bool | None = None
    missing: list[str] = field(default_factory=list)
    libsvm_fields: int | None = None

    @property
    def decimal_mark(self) -> str:
        return "," if self.decimal_comma else "."

    @classmethod
    def of(cls, section: Any) -> "FileFormat":
        return cls(**{option.name: getattr(section, option.name) for option in fields(cls)})


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    """text, number, time, list, vector, label, weight, count, or extra: optional text that no model reads."""
    required: bool = False
    """An empty cell makes its row bad."""
    format: str | None = None
    separator: str = "|"
    weighted: bool = False
    positive: list[str] | None = None
    threshold: float | None = None
    optional: bool = False
    """A table may lack the column, which then counts as empty."""
    is_prose: bool = False
    """Of text: it is free text, and no id."""
    length: int | None = None
    """Of a vector. None takes any."""

    @classmethod
    def of_label(
        cls, name: str, positive: str | list[str] | None, threshold: float | None, required: bool = True
    ) -> "Column":
        values = [positive] if isinstance(positive, str) else positive
        return cls(name, "label", required, positive=values, threshold=threshold)


@dataclass(frozen=True)
class SideTable:
    path: str
    key: str
    format: FileFormat


@dataclass(frozen=True)
class Schema:
    columns: list[Column]
    label: str
    format: FileFormat = field(default_factory=FileFormat)
    side_tables: list[SideTable] = field(default_factory=list)
    impressions: str | None = None
    """In rows of counts. This column and the label are then both of type count."""

    def names(self, *types: str) -> list[str]:
        return [column.name for column in self.columns if not types or column.type in types]

    def for_scoring(self, inputs: list[str], optional: Container[str] = ()) -> "Schema":
        """Only the columns that a model reads, none of which must be filled in."""
        wanted = {*inputs, *(table.key for table in self.side_tables)}
        columns = [replace(c, required=False, optional=c.name in optional) for c in self.columns if c.name in wanted]
        return replace(self, columns=columns, impressions=None)

    def for_impressions(self, key: str) -> "Schema":
        """For files whose label is in a click log: every row has its key instead."""
        columns = {column.name: column for column in self.columns if column.name != self.label}
        columns[key] = Column(key, "text", required=True)
        return replace(self, columns=list(columns.values()))

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Schema":
        tables = [SideTable(t["path"], t["key"], FileFormat(**t["format"])) for t in saved["side_tables"]]
        return cls([Column(**c) for c in saved["columns"]], saved["label"], FileFormat(**saved["format"]), tables)

    @classmethod
    def of(cls, settings: "Settings") -> "Schema":
        data = settings.data
        columns = {
            name: Column(name, feature.column_type, **feature.column_options())
            for name, feature in settings.features.items()
            if feature.column_type
        }
        # A key must be there when scoring, even if the model does not see it.
        keys = [table.key for table in data.side_tables]
        keys += [reference.name for feature in settings.features.values() for reference in feature.references()]
        for key in keys:
            if key not in columns or columns[key].type == "extra":
                columns[key] = Column(key, "text")
        if data.clicks:
            columns.setdefault(data.clicks.key, Column(data.clicks.key, "extra"))
        if data.time:
            own_format = columns[data.time].format if data.time in columns else None
            columns[data.time] = Column(data.time, "time", True, data.time_format or own_format)
        if data.weight:
            columns[data.weight] = Column(data.weight, "weight", True)
        for name, options in data.more_labels.items():
            columns[name] = Column.of_label(name, options.positive, options.threshold, required=False)
        columns[data.label] = Column.of_label(data.label, data.positive, data.threshold)
        if settings.encode.sample_negatives and not (data.positive or data.clicks) and data.threshold is None:
            # In a file with no label, every row is a click.
            columns[data.label] = replace(columns[data.label], optional=True)
        if data.impressions:
            columns |= {name: Column(name, "count", True) for name in (data.impressions, data.label)}
        tables = [SideTable(table.path, table.key, FileFormat.of(table)) for table in data.side_tables]
        return cls(list(columns.values()), data.label, FileFormat.of(data), tables, data.impressions)
