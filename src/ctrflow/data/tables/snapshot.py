"""What a table format provides: a table at one version, a partition at a time.

Compaction rewrites files but moves no row to another partition. So a partition, and not a file, is what ctrflow
hashes, parses once and names in messages.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import ClassVar
from urllib.parse import quote

import pyarrow as pa

from ctrflow.errors import CtrflowError, DataError, missing_extra
from ctrflow.storage.credentials import without_secrets
from ctrflow.storage.location import Location
from ctrflow.storage.stores import StoreError
from ctrflow.storage.url import Url


class Snapshot(ABC):
    format: ClassVar[str]
    """As messages and pins name it."""
    extra: ClassVar[str]

    version: int
    schema: pa.Schema
    partitions: dict[str, str]
    """Each partition's name, with a stamp that changes whenever its rows could have. With no partitioning, one: ""."""

    @abstractmethod
    def __init__(self, table: Location, version: int | None) -> None:
        """None is the newest version."""

    @abstractmethod
    def batches(self, partition: str, columns: list[str]) -> Iterator[pa.RecordBatch]:
        """The live rows. A table has no order of its own, but one snapshot always gives the same."""

    @classmethod
    @contextmanager
    def asking(cls, table: Location, version: int | None) -> Iterator[None]:
        """Name the table in whatever goes wrong in its library."""
        try:
            yield
        except CtrflowError:
            raise
        except ModuleNotFoundError as error:
            raise missing_extra(f"{table} is a table of {cls.format}, and reading it", cls.extra) from error
        except Exception as error:
            cause = without_secrets(str(error)).strip().rstrip(".")
            which = "the table" if version is None else f"version {version}"
            failure = f"{table}: {cls.format} can't read {which} ({cause})."
            if isinstance(table, Url) and isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
                raise StoreError(f"{failure} Check the credentials and the endpoint.") from None
            raise DataError(f"{failure} Check that its files are there, and were not vacuumed or expired.") from None


def partition_name(values: Iterable[tuple[str, object]]) -> str:
    """As Hive names folders: day=2024-01-31/country=NZ."""
    spelt = ((name, "__HIVE_DEFAULT_PARTITION__" if value is None else str(value)) for name, value in values)
    return "/".join(f"{quote(name, safe='')}={quote(value, safe='')}" for name, value in spelt)
