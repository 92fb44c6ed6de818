"""Write scores as CSV or Parquet. A file appears whole or not at all."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import polars as pl
import pyarrow as pa

from ctrflow.config.paths import writing
from ctrflow.data.in_memory import cell_text
from ctrflow.data.sources import STANDARD_STREAM
from ctrflow.errors import DataError, UsageError
from ctrflow.files import json_text
from ctrflow.storage.location import Location

PROBABILITY = "probability"
SCORE = "score"
"""What `rank --by` ordered by."""
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
# What a spreadsheet would run. Ids and numbers that merely start with a sign are left alone.
_FORMULA = r"^(\s*(?:=|[-+@].*[(|!]))"


class _Csv:
    def __init__(self, stream: IO[bytes], separator: str) -> None:
        self.stream = stream
        self.separator = separator
        self.started = False

    def write(self, table: pa.Table) -> None:
        columns = [_printable(pl.Series(name, table[name])) for name in table.column_names]
        text = pl.DataFrame(columns).write_csv(separator=self.separator, include_header=not self.started)
        self.stream.write(text.encode())
        self.started = True


def _printable(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested():
        column = pl.Series(column.name, [cell_text(value) for value in column.to_list()], pl.String)
    if column.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Binary):
        return column.cast(pl.String).str.replace(_FORMULA, "'$1")
    return column


class _Parquet:
    def __init__(self, path: Path, stack: ExitStack, model: Mapping[str, Any]) -> None:
        self.path = path
        self.metadata = {f"ctrflow.{key}": str(value) for key, value in model.items() if value is not None}
        self.stack = stack
        self.writer: Any = None
        self.started = False

    def write(self, table: pa.Table) -> None:
        from pyarrow import parquet  # CSV output should not wait for this import.

        if not self.started:
            schema = table.schema.with_metadata(self.metadata)
            self.writer = self.stack.enter_context(parquet.ParquetWriter(self.path, schema, use_dictionary=False))
            self.started = True
        try:
            self.writer.write_table(table.cast(self.writer.schema))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise DataError(
                f"A --keep column has different types in the input files ({error}). Write CSV instead."
            ) from None


def _note_model(out: Location, model: Mapping[str, Any]) -> None:
    """CSV has no place for it. The name starts with a dot, so that globs and readers of the folder pass it over."""
    with writing(out.parent / f".{out.name}.model.json") as draft:
        draft.write_text(json_text(model) + "\n")


@contextmanager
def open_output(
    out: Location, keep: Sequence[str], scores: Sequence[str], model: Mapping[str, Any]
) -> Iterator[Callable[[pa.Table], None]]:
    """`keep` and `scores` name the columns of an output with no rows. `model` says which one gave the scores."""
    suffix = out.suffix.lower()
    with ExitStack() as stack:
        sink: _Csv | _Parquet
        if out == STANDARD_STREAM:
            sink = _Csv(sys.stdout.buffer, ",")
        elif out.is_dir() or suffix not in (*_SEPARATORS, ".parquet"):
            raise UsageError(f"{out}: the output must be a .csv, .tsv or .parquet file, or - for standard output.")
        elif suffix == ".parquet":
            sink = _Parquet(stack.enter_context(writing(out)), stack, model)
        else:
            draft = stack.enter_context(writing(out))
            sink = _Csv(stack.enter_context(draft.open("wb")), _SEPARATORS[suffix])
        yield sink.write
        if not sink.started:
            types = dict.fromkeys(keep, pl.String()) | dict.fromkeys(scores, pl.Float32())
            sink.write(pl.DataFrame(schema=types).to_arrow())
    if suffix in _SEPARATORS:
        _note_model(out, model)
