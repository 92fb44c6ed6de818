"""Apache Iceberg, through pyiceberg. A table is named by its folder, by a metadata file, or in a catalog."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from ctrflow.data.tables.snapshot import Snapshot, partition_name
from ctrflow.errors import DataError
from ctrflow.files import fingerprint
from ctrflow.storage.location import CATALOG_SCHEME, Location, files_at
from ctrflow.storage.url import Url

if TYPE_CHECKING:
    from pyiceberg.table import FileScanTask, Table

METADATA_FILE = re.compile(r"v?(\d+)(-[0-9a-f-]+)?(\.gz)?\.metadata\.json")
# The drivers that read every other URL, so that one set of credentials serves.
_THROUGH_FSSPEC = {"py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO"}


def is_in_a_catalog(place: Location) -> bool:
    return isinstance(place, Url) and place.scheme == CATALOG_SCHEME


def _newest_metadata(table: Location) -> Location:
    """Each commit writes a metadata file with the next number."""
    numbered = defaultdict(list)
    for file in files_at(table / "metadata"):
        if name := METADATA_FILE.fullmatch(file.name):
            numbered[int(name[1])].append(file)
    newest = numbered[max(numbered)]
    if len(newest) > 1:
        raise DataError(
            f"{table}: only its catalog knows whether {newest[0].name} or {newest[1].name} is current. "
            "Give the table as iceberg://CATALOG/NAMESPACE.TABLE, or give one of those files."
        )
    return newest[0]


def _load(table: Location) -> "Table":
    from pyiceberg.catalog import load_catalog
    from pyiceberg.table import StaticTable

    if isinstance(table, Url) and is_in_a_catalog(table):
        return load_catalog(table.bucket, **_THROUGH_FSSPEC).load_table(table.key)
    metadata = table if METADATA_FILE.fullmatch(table.name) else _newest_metadata(table)
    return StaticTable.from_metadata(str(metadata), _THROUGH_FSSPEC)


def _stamp(task: "FileScanTask") -> tuple[str, int, list[tuple[str, int]]]:
    deletes = sorted((file.file_path, file.record_count) for file in task.delete_files)
    return task.file.file_path, task.file.file_size_in_bytes, deletes


class IcebergSnapshot(Snapshot):
    format = "Iceberg"
    extra = "iceberg"

    def __init__(self, table: Location, version: int | None) -> None:
        self._table = _load(table)
        newest = self._table.metadata.current_snapshot_id
        if newest is None:
            raise DataError(f"{table}: nothing has been written to this table yet.")
        self.version = newest if version is None else version
        scan = self._table.scan(snapshot_id=self.version)
        self._columns = scan.projection()
        self.schema = self._columns.as_arrow()
        self._tasks: dict[str, list[FileScanTask]] = defaultdict(list)
        # The plan lists the newest commit's files first.
        for task in reversed(list(scan.plan_files())):
            self._tasks[self._partition_of(task)].append(task)
        self.partitions = {
            name: fingerprint(str(self._columns), sorted(map(_stamp, self._tasks[name])))
            for name in sorted(self._tasks)
        }

    def _partition_of(self, task: "FileScanTask") -> str:
        spec = self._table.specs()[task.file.spec_id]
        types = [field.field_type for field in spec.partition_type(self._columns).fields]
        values = [task.file.partition[place] for place in range(len(types))]
        return partition_name(
            (field.name, None if value is None else field.transform.to_human_string(type, value))
            for field, type, value in zip(spec.fields, types, values, strict=True)
        )

    def batches(self, partition: str, columns: list[str]) -> Iterator[pa.RecordBatch]:
        from pyiceberg.expressions import AlwaysTrue
        from pyiceberg.io.pyarrow import ArrowScan, _read_all_delete_files

        wanted = self._columns.select(*columns)
        scan = ArrowScan(self._table.metadata, self._table.io, wanted, AlwaysTrue())
        schema = pa.schema([self.schema.field(name) for name in columns])
        # The two steps of `to_record_batches`, which would hold whole files in memory.
        for task in self._tasks[partition]:
            deletes = _read_all_delete_files(self._table.io, [task])
            for batch in scan._record_batches_from_scan_tasks_and_deletes([task], deletes):
                yield batch.select(columns).cast(schema)
