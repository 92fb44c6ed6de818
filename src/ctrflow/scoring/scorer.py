"""A loaded bundle. It is safe to use from several threads, and no longer needs its folder."""

import logging
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import asdict, replace
from functools import cached_property, lru_cache, partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from ctrflow.bundle.loading import read_whole
from ctrflow.bundle.manifest import MODEL, Bundle, side_table_file, write_files
from ctrflow.data.in_memory import Batch, Rows, column_names, from_mapping, with_keys
from ctrflow.data.names import match_names, plain_name
from ctrflow.data.nested import Nesting, flat_rows
from ctrflow.data.reader import Join, Reader
from ctrflow.errors import DataError
from ctrflow.features.encoder import Encoder
from ctrflow.layout import Array
from ctrflow.more_labels import score_names
from ctrflow.scoring.context import ContextScorer
from ctrflow.scoring.few_rows import FewRows
from ctrflow.scoring.forking import refuse_forked_process
from ctrflow.scoring.guard import FeedGuard
from ctrflow.scoring.guard.evidence import LEAST_ROWS
from ctrflow.scoring.onnx_model import OnnxModel as OnnxModel
from ctrflow.scoring.sides import SplitSideTableError
from ctrflow.scoring.split_model import SplitModel
from ctrflow.scoring.staleness import stale_tables
from ctrflow.scoring.tables import SOURCE, Steps, score_table, typed_rows
from ctrflow.storage.location import locate
from ctrflow.storage.url import Url

logger = logging.getLogger(__name__)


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
        if device == "cuda" and bundle.manifest.precision == "int8":
            logger.warning("int8 layers have no CUDA kernel, and run on the CPU. Set export.precision: float32.")
        self._has_scored = False
        self.split_model = SplitModel.load(bundle.folder, self.encoder.layout, device)
        self.outputs = score_names(bundle.manifest.more_labels)
        """The keys of what `score_all` returns."""
        schema = bundle.manifest.schema
        joins = [
            Join(table.key, pl.read_parquet((bundle.folder / side_table_file(number)).read_bytes()))
            for number, table in enumerate(schema.side_tables)
        ]
        self.reader = Reader(replace(schema, format=replace(schema.format, **format)), joins)
        self._decimal_mark = self.reader.schema.format.decimal_mark
        self._nesting = Nesting(schema.names())
        self._columns = {column.name: column for column in schema.columns}
        self._list_columns = set(map(plain_name, schema.names("list", "vector")))
        self._match = _remembered_match(self.reader)
        self._context_scorers = _remembered_context_scorers(self.reader, self.encoder, (self.model, self.split_model))
        # These stay mapped into memory, so writing into one would change the scores.
        self._mapped_files = [name for name in bundle.held if not name.endswith((".json", ".onnx", ".parquet"))]

    @property
    def columns(self) -> list[str]:
        """The columns that a table must have."""
        return self.reader.needed

    @cached_property
    def guard(self) -> FeedGuard:
        return FeedGuard(self.encoder, self.bundle.manifest)

    @cached_property
    def _few_rows(self) -> FewRows:
        return FewRows(self.reader, self.encoder)

    def score(self, rows: Rows, *, context: Mapping[str, Any] | None = None, allow_drift: bool = False) -> Array:
        """One click probability for each row.

        `rows` is a Polars, pandas or Arrow table, a list of dicts, a dict of lists, or one dict. `context` has the
        columns that all the rows share. Rows that are plainly a broken feed raise DataError, unless `allow_drift`.
        """
        return self._score(rows, context, allow_drift, "probability")

    def score_all(
        self, rows: Rows, *, context: Mapping[str, Any] | None = None, allow_drift: bool = False
    ) -> dict[str, Array]:
        """As `score`, for every label: {"probability": ..., "probability_like": ...}."""
        scores = self._score(rows, context, allow_drift, self.model.every_probability)
        return dict(zip(self.outputs, scores.reshape(-1, len(self.outputs)).T, strict=True))

    def _score(self, rows: Rows, context: Mapping[str, Any] | None, allow_drift: bool, output: str) -> Array:
        self.refuse_if_unusable()
        if not self._has_scored:
            self._has_scored = True
            if stale := stale_tables(self.encoder, self.bundle.manifest):
                logger.warning(stale)
        if isinstance(rows, Sequence) and not rows:
            return np.empty(0, np.float32)
        batch = self._batch(rows, context)
        guard = None if allow_drift or len(batch.rows) < LEAST_ROWS else self.guard
        if in_context := self._context_scorer_for(batch):
            return in_context.score(batch, guard, output)
        if encoded := self._few_rows.encode(batch):
            return self.model.predict(*encoded, output)
        predict = partial(self.model.predict, output=output)
        steps = Steps(self.reader, self.encoder.encode, predict, self.encoder.layout.row_cells)
        return score_table(steps, batch.table(self._decimal_mark), batch.found, guard)

    def encode(self, rows: Rows, *, context: Mapping[str, Any] | None = None) -> tuple[Array, Array]:
        """What `score` would give the model: ids (rows, slots) and values (rows, valued slots)."""
        self.refuse_if_unusable()
        batch = self._batch(rows, context)
        return self.encoder.encode(typed_rows(self.reader, batch.table(self._decimal_mark), batch.found))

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
            rows = from_mapping(rows, self._list_columns)
        names = column_names(rows)
        if isinstance(rows, Sequence) and sum(map(len, rows)) != len(rows) * len(names):
            # Dicts with different keys may spell one column in several ways.
            rows = with_keys(rows, list(self._columns), SOURCE)
            names = column_names(rows)
        if not context:
            return Batch(rows, {}, self._match(names), self._columns)
        if both := match_names(list(context), names, SOURCE):
            raise DataError(f"Column '{next(iter(both))}' is in both the rows and the context. Give it in one.")
        return Batch(rows, context, self._match((*names, *context)), self._columns)

    def _context_scorer_for(self, batch: Batch) -> ContextScorer | None:
        own = tuple(batch.own)
        if not len(batch.rows) or not 0 < len(own) < len(batch.found):
            return None
        return self._context_scorers(tuple(name for name in batch.found if name not in own), own)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the bundle's files themselves, so it works anywhere."""
        contents = {name: bytes(content) for name, content in self.bundle.contents().items()}
        return _from_contents, (contents, self.device, asdict(self.reader.schema.format))


def _remembered_match(reader: Reader) -> Callable[[tuple[str, ...]], dict[str, str]]:
    reader = copy(reader)
    reader.cure_for_absence = "Give it in the rows or the context, as None if it is unknown."
    return lru_cache(64)(lambda names: reader.match(list(names), SOURCE))


def _remembered_context_scorers(
    reader: Reader, encoder: Encoder, models: tuple[OnnxModel, SplitModel | None]
) -> Callable[[tuple[str, ...], tuple[str, ...]], ContextScorer | None]:
    """One for each way of dividing the columns between the context and the rows. Each holds a cache of items."""

    @lru_cache(8)
    def context_scorer(shared: tuple[str, ...], own: tuple[str, ...]) -> ContextScorer | None:
        try:
            return ContextScorer(reader, encoder, models, shared, own)
        except SplitSideTableError:
            return None  # The context is then copied into every row.

    return context_scorer


def _from_contents(contents: dict[str, bytes], device: str, format: dict[str, Any]) -> Scorer:
    with TemporaryDirectory(prefix="ctrflow-") as folder:
        write_files(Path(folder), contents)
        return Scorer(Bundle.open(Path(folder)), device, **format)


def load(path: str | PathLike[str] | Url | None = None, device: str = "cpu") -> Scorer:
    """Load a bundle by its folder or URL, or the champion of a project. With no path, that of the current project."""
    return read_whole(locate(path) if path else None, lambda bundle: Scorer(bundle, device))
