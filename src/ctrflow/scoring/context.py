"""Score rows that share a context, which is read, encoded and multiplied once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import polars as pl

from ctrflow.data.in_memory import Batch, Columns, as_arrow, cell_text
from ctrflow.data.one_row import TypedRow, read_row
from ctrflow.data.reader import Reader
from ctrflow.features.encoder import Encoder
from ctrflow.features.one_row import OneRowEncoder, typed_frame
from ctrflow.layout import Array
from ctrflow.scoring.guard import FeedGuard, refuse
from ctrflow.scoring.item_cache import Cells, ItemCache
from ctrflow.scoring.onnx_model import OnnxModel
from ctrflow.scoring.sides import EncodedSide, Sides
from ctrflow.scoring.split_model import LEAST_SPLIT_ROWS, SplitModel
from ctrflow.scoring.tables import CURE, SOURCE, Steps, score_table, typed_rows

# More rows than this are a table, and no request's candidates.
MOST_CANDIDATES = 10_000


@dataclass(frozen=True)
class _Context:
    cells: TypedRow
    encoded: EncodedSide


class ContextScorer:
    """For all batches that have the columns `shared` in their context, and `own` in their rows."""

    def __init__(
        self,
        reader: Reader,
        encoder: Encoder,
        models: tuple[OnnxModel, SplitModel | None],
        shared: Sequence[str],
        own: Sequence[str],
    ) -> None:
        self._encoder = encoder
        self._own = own
        self._decimal_mark = reader.schema.format.decimal_mark
        self._sides = Sides(reader, encoder, shared, own)
        of_context = self._sides.users.features
        self._context_encoder = OneRowEncoder(encoder, reader.schema, of_context)
        self._own_fields = {number for number, each in enumerate(encoder.features) if each.name not in of_context}
        self._model, split_model = models
        self._split = split_model.split(of_context) if split_model else None

    @cached_property
    def _cache(self) -> ItemCache:
        return ItemCache(self._sides, self._encoder, self._split, self._own)

    def score(self, batch: Batch, guard: FeedGuard | None, output: str) -> Array:
        context = self._read_context(batch)
        items = self._sides.items
        found = batch.own
        cells = batch.cells() if len(batch.rows) <= MOST_CANDIDATES else None
        if cells is None:
            steps = Steps(
                reader=items.reader,
                encode=lambda rows: self._sides.pairs(context.encoded, items.encode(rows)),
                predict=partial(self._predict, output=output),
                row_cells=self._encoder.layout.row_cells,
                whole_rows=partial(self._with_context, context),
            )
            return score_table(steps, as_arrow(batch.rows, list(found.values()), self._decimal_mark), found, guard)

        # The guard needs the ids, which this way are never put together.
        if self._split and not guard and (looked_up := self._cache.looked_up(cells)):
            user = self._split.look_up_users(context.encoded.ids, context.encoded.values)
            return self._split.predict_looked_up(user, looked_up, output)
        encoded = self._cache.encoded(cells, len(batch.rows))
        if encoded is None:
            rows = self._typed(cells)
            encoded = items.encode(rows)
            self._cache.put(cells, rows, encoded)
        ids, values = self._sides.pairs(context.encoded, encoded)
        # The context is one witness, however many rows there are, so only the rows' own columns are judged.
        if guard and (suspects := self._own_fields.intersection(guard.suspects(partial(_text, cells), ids, values))):
            rows = self._with_context(context, self._typed(cells))
            refuse(guard.faults_in_fields(sorted(suspects), rows, ids, values), SOURCE, CURE)
        return self._predict(ids, values, output)

    def _read_context(self, batch: Batch) -> _Context:
        users = self._sides.users
        cells = read_row(users.reader, batch.context, batch.found, "the context")
        for_pairs = typed_frame(users.reader.schema, {name: [cells[name]] for name in users.pair_columns})
        return _Context(cells, EncodedSide(*self._context_encoder.encode(cells), for_pairs))

    def _typed(self, cells: Cells) -> pl.DataFrame:
        table = as_arrow(Columns(cells), list(cells), self._decimal_mark)
        return typed_rows(self._sides.items.reader, table, {name: name for name in cells})

    def _with_context(self, context: _Context, rows: pl.DataFrame) -> pl.DataFrame:
        shared = typed_frame(self._sides.users.reader.schema, {name: [cell] for name, cell in context.cells.items()})
        return rows.hstack([column.new_from_index(0, len(rows)) for column in shared])

    def _predict(self, ids: Array, values: Array, output: str) -> Array:
        model = self._split if self._split and len(ids) >= LEAST_SPLIT_ROWS else self._model
        return model.predict(ids, values, output)


def _text(cells: Cells, name: str, rows: list[int]) -> list[str | None]:
    """There are none of a column that a side table or the context fills."""
    return [cell_text(cells[name][row]) for row in rows] if name in cells else []
