"""The files of users and of items: which columns each brings, and their rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl
import pyarrow as pa

from ctrflow.data.formats import open_raw_file
from ctrflow.data.names import match_names
from ctrflow.data.raw import Request
from ctrflow.data.reader import Block, Reader
from ctrflow.data.schema import FileFormat, Schema
from ctrflow.data.sources import DataFile, partition_values
from ctrflow.errors import DataError, UsageError, suggest

# Small, since a block of users is held while all its pairs are scored.
BLOCK_BYTES = 1 << 18


@dataclass(frozen=True)
class Table:
    """The files behind one option. The first one's columns count."""

    files: Sequence[DataFile]
    schema: Schema
    """The model's."""

    @property
    def name(self) -> str:
        return str(self.files[0])

    @property
    def format(self) -> FileFormat:
        """These are not logs, so the names and separator of the training files say nothing of them."""
        return replace(self.schema.format, columns=None, separator=None)

    @cached_property
    def names(self) -> list[str]:
        request = Request(self.format, self.schema.names(), self.schema.label)
        with open_raw_file(self.files[0], self.name, request) as file:
            return list(dict.fromkeys([*file.names, *partition_values(self.files[0])]))

    def among(self, wanted: Sequence[str]) -> list[str]:
        return list(match_names(list(wanted), self.names, self.name))

    def blocks(self, reader: Reader, keep: Sequence[str] = (), size: int = BLOCK_BYTES) -> Iterator[Block]:
        reader = Reader(replace(reader.schema, format=self.format), reader.joins)
        for path in self.files:
            for parse in reader.blocks(path, str(path), keep, size):
                block = parse()
                block.refuse_bad_rows()
                if len(block.rows):
                    yield block

    def whole(self, reader: Reader, keep: Sequence[str]) -> tuple[pl.DataFrame, pa.Table]:
        """-> the typed rows, and the kept columns."""
        blocks = list(self.blocks(reader, keep, 16 * BLOCK_BYTES))
        if not blocks:
            raise DataError(f"{self.name}: it has no rows. Give at least one item.")
        try:
            kept = pa.concat_tables([block.kept for block in blocks], promote_options="permissive")
        except pa.ArrowException as error:
            raise DataError(f"{self.name}: a column has another type in the files beside it ({error}).") from None
        return pl.concat([block.rows for block in blocks], rechunk=True), kept.combine_chunks()


def divide(wanted: Sequence[str], needed: Sequence[str], users: Table, items: Table) -> tuple[list[str], list[str]]:
    """-> those of `wanted` that the users have, and those that the items have. `needed` must be in one."""
    of_users = users.among(wanted)
    of_items = items.among(wanted)
    if both := [name for name in of_users if name in of_items]:
        raise DataError(f"Column '{both[0]}' is in both {users.name} and {items.name}. Remove or rename it in one.")
    if absent := [name for name in needed if name not in (*of_users, *of_items)]:
        listed = ", ".join(f"'{name}'" for name in absent[:10])
        unread = [name for name in (*users.names, *items.names) if name not in wanted]
        raise DataError(
            f"Neither {users.name} nor {items.name} has a column {listed}.{suggest(absent[0], unread)} "
            "Add it to the one that it describes; a time or a placement goes with the users."
        )
    return of_users, of_items


def refuse_side_with_no_input(table: Table, columns: Sequence[str]) -> None:
    if not columns:
        raise UsageError(
            f"{table.name} has none of the model's columns, so all its rows would score the same. "
            f"Its columns start: {', '.join(repr(name[:40]) for name in table.names[:6])}."
        )
