"""What each of a model's columns takes, and which cell of a refused request is at fault.

The reader's own messages send their reader to a file or to the settings. A server's caller has neither.
"""

import json
from typing import Any

import pyarrow as pa

from ctrflow.data.cells import RawColumn, convert
from ctrflow.data.in_memory import cell_text, with_keys
from ctrflow.data.names import match_names
from ctrflow.data.problems import what_it_takes as what_it_takes
from ctrflow.data.schema import Column
from ctrflow.errors import CtrflowError, DataError, suggest
from ctrflow.scoring.scorer import Scorer
from ctrflow.serving.candidates import Candidates
from ctrflow.serving.messages import Refusal


def input_columns(scorer: Scorer) -> list[Column]:
    """Those of `scorer.columns`, and those that a side table fills in unless a request gives them."""
    return [column for column in scorer.reader.schema.columns if column.type != "extra"]


def refusal_for(scorer: Scorer, candidates: Candidates, error: CtrflowError) -> Refusal:
    """What lies behind `error`, in the request's own terms."""
    columns = {column.name: column for column in input_columns(scorer)}
    try:
        in_rows = match_names(list(columns), candidates.row_names(), "rows")
        in_context = match_names(list(columns), candidates.context, "context")
    except DataError as ambiguity:
        return Refusal(422, str(ambiguity))
    for name in columns:
        if name in in_rows and name in in_context:
            return Refusal(422, f"Column '{name}' is in both the context and the rows. Send it in one.", column=name)
    spellings = in_rows | in_context
    if absent := [name for name in scorer.columns if name not in spellings]:
        unread = {*candidates.row_names(), *candidates.context} - set(spellings.values())
        listed = ", ".join(f"'{name}'" for name in absent[:10])
        message = f"The request has no column {listed}.{suggest(absent[0], sorted(unread)[:1000])}"
        return Refusal(422, f"{message} Send it in the rows or the context, as null if unknown.", column=absent[0])

    bad_cell = _first_bad_cell(scorer, candidates)
    if bad_cell is None:
        return Refusal(422, str(error))
    row, name, value = bad_cell
    shown = json.dumps(value, ensure_ascii=False)[:60]
    problem = f"column '{name}' can't take {shown}. Send {what_it_takes(columns[name])}, or null."
    if name in in_context:
        return Refusal(422, f"context: {problem}", column=name)
    return Refusal(422, f"row {row}: {problem}", row=row, column=name)


def _first_bad_cell(scorer: Scorer, candidates: Candidates) -> tuple[int, str, Any] | None:
    """-> its row, its column and its value."""
    columns = input_columns(scorer)
    mark = scorer.reader.schema.format.decimal_mark
    records = with_keys(candidates.records(range(len(candidates))), [column.name for column in columns], "rows")
    found = []
    for column in columns:
        problems: dict[int, str] = {}
        cells = pa.array([cell_text(record.get(column.name), mark) for record in records], pa.string())
        convert(RawColumn(cells, column, mark), problems)
        bad_rows = list(problems)
        if column.type == "text":
            bad_rows += [row for row, record in enumerate(records) if isinstance(record.get(column.name), list)]
        if bad_rows:
            found.append((min(bad_rows), column.name))
    if not found:
        return None
    row, name = min(found)
    return row, name, records[row].get(name)
