"""A loaded bundle. It is safe to use from several threads."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import polars as pl
import pyarrow as pa

from ctrflow.bundle.manifest import MODEL, Bundle, side_table_file
from ctrflow.bundle.pointer import resolve
from ctrflow.data.cells import Converter
from ctrflow.data.in_memory import Rows, as_arrow, as_records, cell_text, column_names
from ctrflow.data.raw import RawBlock
from ctrflow.data.reader import Join, Reader
from ctrflow.data.schema import Schema
from ctrflow.errors import UsageError
from ctrflow.features.encoder import Encoder
from ctrflow.layout import Array
from ctrflow.machine import cpu_count, ordered_map

# Rows in one call of the model: few enough that a layer's output stays in the cache.
MODEL_ROWS = 512
BLOCK_CELLS = 600_000
FEW_RECORDS = 20


class OnnxModel:
    """The ONNX graph. Each call runs on its caller's thread, so callers decide how many cores work."""

    def __init__(self, path: Path, device: str = "cpu") -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        provider = f"{device.upper()}ExecutionProvider"
        if provider not in onnxruntime.get_available_providers():
            raise UsageError(f"This onnxruntime can't score on {device}. Install onnxruntime-gpu, or use --device cpu.")
        self._session = onnxruntime.InferenceSession(path, options, providers=[provider])
        self._rows = MODEL_ROWS if device == "cpu" else 1 << 16

    def predict(self, ids: Array, values: Array, output: str = "probability") -> Array:
        results = np.empty(len(ids), np.float32)
        for start in range(0, len(ids), self._rows):
            rows = slice(start, start + self._rows)
            inputs = {"ids": ids[rows]} | ({"values": values[rows]} if values.shape[1] else {})
            results[rows] = self._session.run([output], inputs)[0]
        return results


class Scorer:
    def __init__(self, bundle: Bundle, device: str = "cpu", **format: Any) -> None:
        self.bundle, self.manifest, self.device = bundle, bundle.manifest, device
        self.encoder, self.model = Encoder.load(bundle.folder), OnnxModel(bundle.folder / MODEL, device)
        schema = Schema.from_json(self.manifest["schema"])
        joins = [
            Join(table.key, pl.read_parquet((bundle.folder / side_table_file(number)).read_bytes()))
            for number, table in enumerate(schema.side_tables)
        ]
        self.reader = Reader(replace(schema, format=replace(schema.format, **format)), joins)
        self._match = lru_cache(64)(lambda names: self.reader.match(list(names), "the table"))

    @property
    def columns(self) -> list[str]:
        """The columns that a table must have."""
        return self.reader.needed

    def score(self, rows: Rows) -> Array:
        """One click probability for each row of a Polars, pandas or Arrow table, or of a list of dicts."""
        if isinstance(rows, Sequence) and not rows:
            return np.empty(0, np.float32)
        found = self._match(column_names(rows))
        if 0 < len(rows) <= FEW_RECORDS and (encoded := self._encode_records(rows, found)):
            return self.model.predict(*encoded)
        table = as_arrow(rows, list(found.values()), self.reader.schema.format.decimal_mark())
        size = max(256, BLOCK_CELLS // self.encoder.layout.slots)

        def score_block(start: int) -> Array:
            cells = table.slice(start, size)
            block = self.reader.convert(RawBlock(cells, range(start, start + len(cells))), found, "the table, row")
            block.refuse_bad_rows()
            return self.score_typed(block.rows)

        if len(table) <= size:
            return score_block(0)
        return np.concatenate(list(ordered_map(score_block, range(0, len(table), size), cpu_count())))

    def score_typed(self, rows: pl.DataFrame) -> Array:
        return self.model.predict(*self.encoder.encode(rows))

    def _encode_records(self, rows: Rows, found: dict[str, str]) -> tuple[Array, Array] | None:
        """For a few rows the cost is in the number of calls, so all cells of a type are converted at once."""
        numeric = {found[name] for name in self.encoder.number_columns if name in found}
        if self.reader.joins or not (records := as_records(rows, numeric, list(found.values()))):
            return None

        def cells(*columns: str) -> pa.Array:
            values = (record.get(found[name]) for name in columns for record in records)
            return pa.array([cell_text(value, converter.decimal_mark) for value in values], pa.string())

        def column(name: str) -> pl.Series:
            return converter.convert(cells(name), next(c for c in self.reader.schema.columns if c.name == name))

        encoder, converter = self.encoder, Converter(self.reader.schema.format.decimal_mark())
        numbers = converter.numbers(cells(*encoder.number_columns)).to_numpy().reshape(-1, len(records))
        encoded = encoder.encode_stacked(numbers, converter.text(cells(*encoder.text_columns)), column)
        # The general way names the row and column of a problem.
        return None if converter.problems else encoded


def load(path: str | PathLike[str] | None = None, device: str = "cpu") -> Scorer:
    """Load a bundle, or the champion of a project. With no path, that of the current project."""
    return Scorer(Bundle.open(resolve(Path(path) if path else None)), device)
