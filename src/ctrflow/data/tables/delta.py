"""Delta Lake, through deltalake."""

import os
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from ctrflow.data.tables.snapshot import Snapshot, partition_name
from ctrflow.files import fingerprint
from ctrflow.storage.location import Location
from ctrflow.storage.url import Url

# One stream, so that rows come in the same order every time.
_IN_ORDER = {"datafusion.execution.target_partitions": "1"}


def _storage_options(table: Location) -> dict[str, str] | None:
    """deltalake reads the same variables as the stores' drivers, but wants plain HTTP allowed by name."""
    is_plain_http = os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://")
    return {"allow_http": "true"} if isinstance(table, Url) and is_plain_http else None


def _equals(column: str, value: object) -> str:
    """In SQL, which converts the text to the column's type."""
    name = '"' + column.replace('"', '""') + '"'
    if value is None:
        return f"{name} IS NULL"
    text = str(value).replace("'", "''")
    return f"{name} = '{text}'"


class DeltaSnapshot(Snapshot):
    format = "Delta Lake"
    extra = "delta"

    def __init__(self, table: Location, version: int | None) -> None:
        from deltalake import DeltaTable

        self._table = DeltaTable(str(table), version, _storage_options(table))
        self.version = self._table.version()
        self.schema = pa.schema(self._table.schema().to_arrow())
        self._filters: dict[str, str | None] = {}
        deleted = self._deleted_rows()
        files: dict[str, list[Any]] = defaultdict(list)
        for values, path, size in self._files():
            name = partition_name(values.items())
            self._filters[name] = " AND ".join(_equals(*pair) for pair in values.items()) or None
            files[name].append((path, size, deleted.get(path.rpartition("/")[2])))
        table_id = self._table.metadata().id
        self.partitions = {name: fingerprint(table_id, str(self.schema), sorted(files[name])) for name in sorted(files)}

    def _files(self) -> Iterator[tuple[dict[str, object], str, int]]:
        """Each live file's partition values, path and size."""
        columns = self._table.metadata().partition_columns
        actions = pa.table(self._table.get_add_actions(flatten=True))
        for file in actions.select(["path", "size_bytes", *(f"partition.{name}" for name in columns)]).to_pylist():
            yield {name: file[f"partition.{name}"] for name in columns}, file["path"], file["size_bytes"]

    def _deleted_rows(self) -> dict[str, str]:
        """A deletion vector deletes rows and leaves their file as it is. A hash of each, by that file's name."""
        deleted = {}
        for batch in pa.RecordBatchReader.from_stream(self._table.deletion_vectors()):
            for path, kept in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
                positions = (~kept.values.to_numpy(zero_copy_only=False)).nonzero()[0]
                deleted[path.rpartition("/")[2]] = fingerprint(positions.tolist())
        return deleted

    def batches(self, partition: str, columns: list[str]) -> Iterator[pa.RecordBatch]:
        rows = self._table.scan(columns, self._filters[partition], _IN_ORDER)
        schema = pa.schema([self.schema.field(name) for name in columns])
        for batch in pa.RecordBatchReader.from_stream(rows):
            yield batch.cast(schema)  # The scan gives text as views, and partition values as dictionaries.
