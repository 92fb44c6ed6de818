"""One partition of a table at one version. It stands wherever a data file can."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from threading import Lock

import pyarrow as pa

from ctrflow.data.tables.delta import DeltaSnapshot
from ctrflow.data.tables.iceberg import IcebergSnapshot
from ctrflow.data.tables.snapshot import Snapshot
from ctrflow.errors import DataError
from ctrflow.files import fingerprint
from ctrflow.storage.location import Location

READERS: dict[str, type[Snapshot]] = {reader.format: reader for reader in (DeltaSnapshot, IcebergSnapshot)}
_opening = Lock()


def _open(format: str, table: Location, version: int | None) -> Snapshot:
    with READERS[format].asking(table, version):
        return READERS[format](table, version)


@lru_cache(8)
def _open_once(format: str, table: Location, version: int, stamp: str) -> Snapshot:
    """`stamp` tells a table from one that was dropped and made again in its place."""
    return _open(format, table, version)


@dataclass(frozen=True)
class TablePart:
    table: Location
    format: str
    version: int
    partition: str
    stamp: str
    """Changes whenever the partition's rows could have."""
    snapshot_stamp: str
    """The same for all of the table."""

    def __str__(self) -> str:
        return str(self.place)

    @property
    def place(self) -> Location:
        """Where Hive would keep it. This is its name; nothing need be there."""
        return self.table / self.partition if self.partition else self.table

    @property
    def name(self) -> str:
        return self.place.name

    def absolute(self) -> "TablePart":
        return replace(self, table=self.table.absolute())

    def current(self) -> "TablePart":
        """With its stamp as it is now. A version never changes, but a table may be dropped and made again."""
        if self.partition not in self._snapshot.partitions:
            raise DataError(f"{self}: version {self.version} has no such rows any more. The table was made anew.")
        return replace(self, stamp=self._snapshot.partitions[self.partition])

    @property
    def _snapshot(self) -> Snapshot:
        with _opening:
            return _open_once(self.format, self.table.absolute(), self.version, self.snapshot_stamp)

    @property
    def schema(self) -> pa.Schema:
        return self._snapshot.schema

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        snapshot = self._snapshot
        with snapshot.asking(self.table, self.version):
            yield from snapshot.batches(self.partition, columns)


def parts_of(format: str, table: Location, version: int | None = None) -> list[TablePart]:
    """With no version, the newest. Whatever is committed later, these parts stay at theirs."""
    snapshot = _open(format, table.absolute(), version)
    whole = fingerprint(snapshot.partitions)
    return [
        TablePart(table, format, snapshot.version, partition, stamp, whole)
        for partition, stamp in snapshot.partitions.items()
    ]
