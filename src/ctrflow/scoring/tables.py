"""Score a table that is in memory: block by block, on every core, behind the guard."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import numpy as np
import polars as pl
import pyarrow as pa

from ctrflow.data.problems import for_a_caller
from ctrflow.data.raw import RawBlock
from ctrflow.data.reader import ROWS_NAMED, Reader
from ctrflow.errors import DataError
from ctrflow.layout import Array
from ctrflow.machine import cpu_count, ordered_map
from ctrflow.scoring.guard import FeedGuard, refuse
from ctrflow.scoring.guard.sample import Draw, Sample

BLOCK_CELLS = 600_000
SOURCE = "the table"
CURE = "To score it anyway, pass allow_drift=True."


def typed_rows(reader: Reader, cells: pa.Table, found: dict[str, str], first_row: int = 0) -> pl.DataFrame:
    raw = RawBlock(cells, range(first_row, first_row + len(cells)))
    block = reader.convert(raw, found, f"{SOURCE}, row")
    if block.bad:
        problems = ((row, for_a_caller(raw.problems[row], reader.schema.columns)) for row in sorted(block.bad))
        lines = (f"{SOURCE}, row {first_row + row}: {problem}." for row, problem in problems)
        raise DataError("\n".join(islice(lines, ROWS_NAMED)))
    return block.rows


@dataclass(frozen=True)
class Steps:
    """From cells to scores."""

    reader: Reader
    encode: Callable[[pl.DataFrame], tuple[Array, Array]]
    predict: Callable[[Array, Array], Array]
    row_cells: int
    whole_rows: Callable[[pl.DataFrame], pl.DataFrame] = lambda rows: rows
    """Adds any of the model's columns that `reader` does not give."""


def score_table(steps: Steps, table: pa.Table, found: dict[str, str], guard: FeedGuard | None) -> Array:
    size = max(256, BLOCK_CELLS // steps.row_cells)
    if len(table) <= size:
        rows = typed_rows(steps.reader, table, found)
        ids, values = steps.encode(rows)
        if guard:
            refuse(guard.faults_in_batch(steps.whole_rows(rows), ids, values), SOURCE, CURE)
        return steps.predict(ids, values)

    def score_block(start: int) -> tuple[Array, Draw]:
        rows = typed_rows(steps.reader, table.slice(start, size), found, start)
        drawn = Draw.of(rows, len(table))
        return steps.predict(*steps.encode(rows)), Draw(steps.whole_rows(drawn.rows), drawn.out_of)

    scores = []
    sample = Sample()
    for block_scores, draw in ordered_map(score_block, range(0, len(table), size), cpu_count()):
        scores.append(block_scores)
        sample.add(draw)
    if guard:
        refuse(guard.faults(sample), SOURCE, CURE)
    return np.concatenate(scores)
