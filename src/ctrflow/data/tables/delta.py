"""Delta Lake, through deltalake."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import pyarrow as pa

from ctrflow.data.tables.snapshot import Snapshot, partition_name
from ctrflow.files import fingerprint
from ctrflow.storage.location import Location
from ctrflow.storage.url import Url

# So that rows come in the same order every time.
_ONE_STREAM = {"datafusion.execution.target_partitions": "1"}
_DESCRIPTION = ("path", "size_bytes", "num_records", "deletion_vector.", "partition.")


def _storage_options(table: Location) -> dict[str, str] | None:
    """deltalake has a client of its own. It must reach the endpoint that the listing did, even over plain HTTP."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if not (endpoint and isinstance(table, Url) and table.store.protocol == "s3"):
        return None
    return {"AWS_ENDPOINT_URL": endpoint, "allow_http": str(endpoint.startswith("http://")).lower()}


def _equals(column: pa.Field, value: object) -> str:
    """In SQL, which converts the text to the column's type."""
    name = '"' + column.name.replace('"', '""') + '"'
    if value is None:
        # Delta's log takes empty text for null, and its scan does not.
        return f"({name} IS NULL OR {name} = '')" if pa.types.is_string(column.type) else f"{name} IS NULL"
    if isinstance(value, bool):
        return f"{name} = {value}"
    text = str(value).replace("'", "''")
    return f"{name} = '{text}'"


@dataclass
class _Partition:
    condition: str | None
    files: list[dict[str, Any]] = field(default_factory=list)
    """As the log describes them, each with its deletion vector: the rows of it that are deleted."""

    @property
    def rows(self) -> int | None:
        """None, if a writer left its count out of the log."""
        if any(file["num_records"] is None for file in self.files):
            return None
        return sum(file["num_records"] - (file.get("deletion_vector.cardinality") or 0) for file in self.files)


class DeltaSnapshot(Snapshot):
    format = "Delta Lake"
    extra = "delta"

    def __init__(self, table: Location, version: int | None) -> None:
        from deltalake import DeltaTable

        self._table = DeltaTable(str(table), version, _storage_options(table))
        self.version = self._table.version()
        self.schema = pa.schema(self._table.schema().to_arrow())
        self._partitions = self._find_partitions()
        identity = [self._table.metadata().id, str(self.schema)]
        self.partitions = {
            name: fingerprint(identity, sorted(partition.files, key=itemgetter("path")))
            for name, partition in sorted(self._partitions.items())
        }

    def _find_partitions(self) -> dict[str, _Partition]:
        actions = pa.table(self._table.get_add_actions(flatten=True))
        described = [name for name in actions.column_names if name.startswith(_DESCRIPTION)]
        partitions: dict[str, _Partition] = {}
        columns = self._table.metadata().partition_columns
        for file in actions.select(described).to_pylist():
            values = [(column, file[f"partition.{column}"]) for column in columns]
            condition = " AND ".join(_equals(self.schema.field(column), value) for column, value in values)
            partitions.setdefault(partition_name(values), _Partition(condition or None)).files.append(file)
        return partitions

    def batches(self, partition: str, columns: list[str]) -> Iterator[pa.RecordBatch]:
        wanted = self._partitions[partition]
        schema = pa.schema([self.schema.field(name) for name in columns])
        rows = 0
        for batch in pa.RecordBatchReader.from_stream(self._table.scan(columns, wanted.condition, _ONE_STREAM)):
            rows += len(batch)
            yield batch.cast(schema)  # The scan gives text as views, and partition values as dictionaries.
        if wanted.rows not in (None, rows):
            raise ValueError(f"its log has {wanted.rows:,} rows where {rows:,} were found")
