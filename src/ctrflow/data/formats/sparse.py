"""libffm and libsvm. `field:index:x` fills the list column field_N with `index:x`.

libsvm has no fields. Where every row has `data.libsvm_fields` entries, an entry's place in its row is its field.
Otherwise the field is the index modulo 32.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from ctrflow.data.raw import RawBlock, RawFile, Source
from ctrflow.data.schema import MAX_COLUMNS
from ctrflow.data.text import NOT_TEXT, TextBlock, has_bad_bytes, text_blocks

LIBSVM_FIELDS = 32
_ROWS_TO_TELL = 20
_INDEX = r"(?<!\S)(\d{1,18}):"
_SUFFIXES = {".libsvm", ".libffm", ".svm", ".ffm"}
# A label and an index:value pair, or two such pairs.
_FIRST_LINE = re.compile(r"\s*(?:[-+]?[\d.]+|\d+:[-+.:\w]+) +(?:qid:\d+ +)?\d+:[-+.:\w]+(?: +\d+:| *(?:#|\n|$))")


class Sparse(RawFile):
    @classmethod
    def recognises(cls, source: Source) -> bool:
        if _SUFFIXES.intersection(source.path.suffixes):
            return bool(source.head.strip())
        return _FIRST_LINE.match(source.head) is not None

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.label = source.request.label
        self.has_fields = re.search(r"\d:\d+:", source.head) is not None
        self.entries = None if self.has_fields else source.request.format.libsvm_fields
        self.names = [f"field_{number}" for number in self._first_fields()]
        self.names += [name for name in source.request.expected if name.startswith("field_") and name not in self.names]
        first_token = source.head.split(None, 1)[0]
        if ":" not in first_token:
            self.names.insert(0, self.label)

    def _first_fields(self) -> Iterable[int]:
        if self.entries:
            return range(min(self.entries, MAX_COLUMNS + 1))
        numbers = map(int, set(re.findall(_INDEX, self.source.head)))
        return sorted({number if self.has_fields else number % LIBSVM_FIELDS for number in numbers})

    def guessed_settings(self) -> dict[str, object]:
        rows = [line.partition("#")[0] for line in self.source.head.split("\n")]
        counts = [len(re.findall(_INDEX, row)) for row in rows if row.strip()]
        is_fixed = len(set(counts)) == 1 and len(counts) >= _ROWS_TO_TELL and counts[0] > 0
        return {"libsvm_fields": counts[0]} if is_fixed and not self.has_fields else {}

    def blocks(self, wanted: list[str], size: int) -> Iterator[Callable[[], RawBlock]]:
        for block in text_blocks(self.source.head, self.source.text, size, self.source.name):
            yield partial(self._parse, block, wanted)

    def _parse(self, block: TextBlock, wanted: list[str]) -> RawBlock:
        text = pl.Series("text", block.content.decode(errors="replace").split("\n")[:-1])
        text = text.str.replace(r"#.*|qid:\S+", "").str.strip_chars()
        rows = text.to_frame().with_row_index("line", block.first_line).filter(pl.col("text") != "")
        line_numbers = rows["line"].to_list()

        pair = r"[0-9]{1,18}:[^\s:]+:[^\s:]+" if self.has_fields else r"[0-9]{1,18}:[^\s:]+"
        sound = rows["text"].str.contains(rf"^(?:[^\s:]+|{pair})(?:[ \t]+{pair})*$")
        form = "field:index:value" if self.has_fields else "index:value"
        problems = dict.fromkeys((~sound).arg_true(), f"it is not a label followed by {form} pairs")
        if self.entries:
            entries = rows["text"].str.count_matches(":", literal=True)
            for row in (sound & (entries != self.entries)).arg_true():
                problems[row] = (
                    f"it has {entries[row]} entries, not {self.entries}. If rows differ, set data.libsvm_fields: null"
                )
        if not block.content.isascii():
            lines = block.lines()
            for row, number in enumerate(line_numbers):
                if has_bad_bytes(lines[number - block.first_line]):
                    problems[row] = NOT_TEXT

        by_field = self._pairs_by_field(rows["text"].set(~sound, None))
        columns = {name: _as_lists(by_field.get(name), len(rows)) for name in wanted if name != self.label}
        if self.label in wanted:
            columns[self.label] = rows["text"].str.extract(r"^([^\s:]+)(?:\s|$)").to_arrow()
        return RawBlock(pa.table(columns), line_numbers, problems)

    def _pairs_by_field(self, text: pl.Series) -> dict[str, pl.DataFrame]:
        """For each field's column, its `index:x` values, each with its row."""
        tokens = text.str.replace_all("\t", " ", literal=True).str.split(" ").to_frame("token")
        tokens = tokens.with_row_index("row").explode("token")
        tokens = tokens.with_columns(halves=pl.col("token").str.splitn(":", 2))
        number = pl.col("halves").struct.field("field_0").cast(pl.Int64)
        rest = pl.col("halves").struct.field("field_1")
        pairs = tokens.filter(rest.is_not_null())
        if self.has_fields:
            pairs = pairs.select("row", field=number, value=rest)
        elif self.entries:
            first_of_row = pl.col("row").search_sorted(pl.col("row"), "left")
            pairs = pairs.select("row", field=pl.int_range(pl.len()) - first_of_row, value="token")
        else:
            pairs = pairs.select("row", field=number % LIBSVM_FIELDS, value="token")
        return {f"field_{key[0]}": part for key, part in pairs.partition_by("field", as_dict=True).items()}


def _as_lists(pairs: pl.DataFrame | None, rows: int) -> pa.Array:
    if pairs is None:
        return pa.nulls(rows, pa.list_(pa.string()))
    offsets = np.searchsorted(pairs["row"].to_numpy(), np.arange(rows + 1))
    return pa.LargeListArray.from_arrays(offsets, pairs["value"].to_arrow())
