"""ORC."""

from collections.abc import Iterator

import pyarrow as pa

from ctrflow.data.formats.columnar import Columnar
from ctrflow.data.raw import Source


class Orc(Columnar):
    @classmethod
    def recognises(cls, source: Source) -> bool:
        # The header of a CSV file may start with these letters too.
        return source.starts_with(b"ORC") and not source.starts_as_text

    def __init__(self, source: Source) -> None:
        from pyarrow import orc  # Text files should not wait for this import.

        super().__init__(source)
        self.file = orc.ORCFile(source.file)
        self.use_schema(self.file.schema)

    def batches(self, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        stripes = self.file.nstripes
        # A stripe is read whole, and a cell takes four bytes or more.
        self.source.refuse_if_inflated(4 * len(columns) * self.file.nrows // max(stripes, 1))
        # By position, since the library would take a dot in a name for a step into a record.
        positions = [self.file.schema.get_field_index(name) for name in columns]
        for stripe in range(stripes):
            yield self.file.read_stripe(stripe, positions)
