"""A loaded bundle. It is safe to use from several threads, and no longer needs its folder."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property, lru_cache
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from ctrflow.bundle.loading import read_whole
from ctrflow.bundle.manifest import MODEL, Bundle, side_table_file, write_files
from ctrflow.data.cells import RawColumn, convert
from ctrflow.data.ids import to_ids
from ctrflow.data.in_memory import Batch, Records, Rows, cell_text, column_names, from_mapping, with_keys
from ctrflow.data.names import match_names, plain_name
from ctrflow.data.nested import Nesting, flat_rows
from ctrflow.data.numbers import to_numbers
from ctrflow.data.problems import Problems
from ctrflow.data.raw import RawBlock
from ctrflow.data.reader import Join, Reader
from ctrflow.errors import DataError
from ctrflow.features.encoder import Encoder
from ctrflow.layout import Array
from ctrflow.machine import cpu_count, ordered_map
from ctrflow.scoring.forking import refuse_forked_process
from ctrflow.scoring.guard import FeedGuard, refuse
from ctrflow.scoring.guard.sample import Draw, Sample
from ctrflow.scoring.onnx_model import OnnxModel as OnnxModel
from ctrflow.storage.location import locate
from ctrflow.storage.url import Url

BLOCK_CELLS = 600_000
FEW_RECORDS = 20
_SOURCE = "the table"
_CURE = "To score it anyway, pass allow_drift=True."


class Scorer:
    def __init__(self, bundle: Bundle, device: str = "cpu", **format: Any) -> None:
        """`format` replaces options of the training files' format, such as `encoding`."""
        refuse_forked_process()
        self.bundle = bundle
        self.manifest = bundle.stored
        """manifest.json, as a dict."""
        self.device = device
        self.encoder = Encoder.load(bundle.folder)
        self.model = OnnxModel(bundle.folder / MODEL, device)
        schema = bundle.manifest.schema
        joins = [
            Join(table.key, pl.read_parquet((bundle.folder / side_table_file(number)).read_bytes()))
            for number, table in enumerate(schema.side_tables)
        ]
        self.reader = Reader(replace(schema, format=replace(schema.format, **format)), joins)
        self._decimal_mark = self.reader.schema.format.decimal_mark
        self._missing = frozenset(self.reader.schema.format.missing)
        self._nesting = Nesting(schema.names())
        self._columns = {column.name: column for column in schema.columns}
        self._list_columns = set(map(plain_name, schema.names("list", "vector")))
        self._match = _remembered_match(self.reader)
        # These stay mapped into memory, so writing into one would change the scores.
        self._mapped_files = [name for name in bundle.held if not name.endswith((".json", ".onnx", ".parquet"))]

    @property
    def columns(self) -> list[str]:
        """The columns that a table must have."""
        return self.reader.needed

    @cached_property
    def guard(self) -> FeedGuard:
        return FeedGuard(self.encoder, self.bundle.manifest)

    def score(self, rows: Rows, *, context: Mapping[str, Any] | None = None, allow_drift: bool = False) -> Array:
        """One click probability for each row.

        `rows` is a Polars, pandas or Arrow table, a list of dicts, a dict of lists, or one dict. `context` has the
        columns that all the rows share. Rows that are plainly a broken feed raise DataError, unless `allow_drift`.
        """
        self.refuse_if_unusable()
        if isinstance(rows, Sequence) and not rows:
            return np.empty(0, np.float32)
        batch = self._batch(rows, context)
        if 0 < len(batch.rows) <= FEW_RECORDS and (encoded := self._encode_few(batch)):
            return self.model.predict(*encoded)
        return self._score_table(batch.table(self._decimal_mark), batch.found, allow_drift)

    def encode(self, rows: Rows, *, context: Mapping[str, Any] | None = None) -> tuple[Array, Array]:
        """What `score` would give the model: ids (rows, slots) and values (rows, valued slots)."""
        self.refuse_if_unusable()
        batch = self._batch(rows, context)
        return self.encoder.encode(self._typed(batch.table(self._decimal_mark), batch.found))

    def score_typed(self, rows: pl.DataFrame) -> Array:
        return self.model.predict(*self.encoder.encode(rows))

    def refuse_if_unusable(self) -> None:
        refuse_forked_process()
        self.bundle.refuse_if_overwritten(self._mapped_files)

    def _batch(self, rows: Rows, context: Mapping[str, Any] | None) -> Batch:
        if self._nesting:
            rows = flat_rows(rows, self._nesting)
            context = context and self._nesting.flat_record(context)
        if isinstance(rows, Mapping):
            rows = from_mapping(rows, self._list_columns, self._decimal_mark)
        names = column_names(rows)
        if isinstance(rows, Sequence) and any(len(record) != len(names) for record in rows):
            # Dicts with different keys may spell one column in several ways.
            rows = with_keys(rows, list(self._columns), _SOURCE)
            names = column_names(rows)
        if not context:
            return Batch(rows, {}, self._match(names))
        if both := match_names(list(context), names, _SOURCE):
            raise DataError(f"Column '{next(iter(both))}' is in both the rows and the context. Give it in one.")
        return Batch(rows, context, self._match((*names, *context)))

    def _typed(self, cells: pa.Table, found: dict[str, str], first_row: int = 0) -> pl.DataFrame:
        raw = RawBlock(cells, range(first_row, first_row + len(cells)))
        block = self.reader.convert(raw, found, f"{_SOURCE}, row")
        block.refuse_bad_rows()
        return block.rows

    def _score_table(self, table: pa.Table, found: dict[str, str], allow_drift: bool) -> Array:
        size = max(256, BLOCK_CELLS // self.encoder.layout.row_cells)
        if len(table) <= size:
            rows = self._typed(table, found)
            ids, values = self.encoder.encode(rows)
            if not allow_drift:
                refuse(self.guard.faults_in_batch(rows, ids, values), _SOURCE, _CURE)
            return self.model.predict(ids, values)

        def score_block(start: int) -> tuple[Array, Draw]:
            rows = self._typed(table.slice(start, size), found, start)
            return self.score_typed(rows), Draw.of(rows, len(table))

        scores = []
        sample = Sample()
        for block_scores, draw in ordered_map(score_block, range(0, len(table), size), cpu_count()):
            scores.append(block_scores)
            sample.add(draw)
        if not allow_drift:
            refuse(self.guard.faults(sample), _SOURCE, _CURE)
        return np.concatenate(scores)

    def _encode_few(self, batch: Batch) -> tuple[Array, Array] | None:
        """For a few rows the cost is in the number of calls, so all cells of a type are converted at once.

        None where the general way must do it, or must name the row and column of a problem.
        """
        if self.reader.joins:
            return None
        encoder = self.encoder
        found = batch.found
        records = batch.records(numeric={found[name] for name in encoder.number_columns})
        if not records:
            return None
        problems = Problems()

        def column(name: str) -> pl.Series:
            cells = self._cells(records, [found.get(name, name)])  # An optional column may be absent.
            return convert(RawColumn(cells, self._columns[name], self._decimal_mark), problems.by_row)

        number_cells = self._cells(records, [found[name] for name in encoder.number_columns])
        text_cells = self._cells(records, [found[name] for name in encoder.text_columns])
        numbers = to_numbers(number_cells, problems, self._decimal_mark).to_numpy().reshape(-1, len(records))
        encoded = encoder.encode_stacked(numbers, to_ids(text_cells, problems, self._decimal_mark), column)
        return None if problems.by_row else encoded

    def _cells(self, records: Records, keys: list[str]) -> pa.Array:
        cells = [record.get(key) for key in keys for record in records]
        # Most cells are text already, and a call for each would show in the latency.
        text = [cell if type(cell) is str else cell_text(cell, self._decimal_mark) for cell in cells]
        return pa.array([None if cell and cell.strip() in self._missing else cell for cell in text], pa.string())

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the bundle's files themselves, so it works anywhere."""
        contents = {name: bytes(content) for name, content in self.bundle.contents().items()}
        return _from_contents, (contents, self.device, asdict(self.reader.schema.format))


def _remembered_match(reader: Reader) -> Callable[[tuple[str, ...]], dict[str, str]]:
    return lru_cache(64)(lambda names: reader.match(list(names), _SOURCE))


def _from_contents(contents: dict[str, bytes], device: str, format: dict[str, Any]) -> Scorer:
    with TemporaryDirectory(prefix="ctrflow-") as folder:
        write_files(Path(folder), contents)
        return Scorer(Bundle.open(Path(folder)), device, **format)


def load(path: str | PathLike[str] | Url | None = None, device: str = "cpu") -> Scorer:
    """Load a bundle by its folder or URL, or the champion of a project. With no path, that of the current project."""
    return read_whole(locate(path) if path else None, lambda bundle: Scorer(bundle, device))
