"""Parquet, JSON Lines, libsvm and libffm, and the choice among all the formats."""

import io
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from ctrflow.data.delimited import Delimited
from ctrflow.data.in_memory import records_table
from ctrflow.data.raw import RawBlock, RawFile, Request, match_names
from ctrflow.data.schema import MAX_COLUMNS
from ctrflow.data.sources import open_bytes, open_text, read_lines, reading, text_blocks
from ctrflow.errors import DataError

HEAD_CHARACTERS = 1 << 18
LIBSVM_FIELDS = 32
# A label and an index:value pair, or two such pairs.
_SPARSE_START = re.compile(r"\s*(?:[-+]?[\d.]+|\d+:[-+.:\w]+) +(?:qid:\d+ +)?\d+:[-+.:\w]+(?: +\d+:| *(?:#|\n|$))")


class Parquet:
    unit = "row"

    def __init__(self, source: Any) -> None:
        from pyarrow import parquet  # Text files should not wait for this import.

        self.file = parquet.ParquetFile(source, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True)
        self.names: list[str] = self.file.schema_arrow.names

    def blocks(self, wanted: list[str], size: int) -> Iterator[Callable[[], RawBlock]]:
        row, rows = 1, max(256, size // (6 * max(len(wanted), 16)))
        for batch in self.file.iter_batches(rows, columns=wanted, use_threads=False):
            yield partial(RawBlock, pa.table(batch), range(row, row + len(batch)))
            row += len(batch)


class _LineFormat(ABC):
    """One row a line."""

    unit = "line"

    def __init__(self, head: str, text: io.TextIOWrapper, name: str) -> None:
        self.head, self.text, self.source = head, text, name

    def blocks(self, wanted: list[str], size: int) -> Iterator[Callable[[], RawBlock]]:
        for block, line, count in text_blocks(self.head, self.text, size, self.source):
            yield partial(self._parse, block, line, count, wanted)

    @abstractmethod
    def _parse(self, block: bytes, line: int, count: int, wanted: list[str]) -> RawBlock: ...


def _json_object(line: str | bytes) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(line), dict):
            return value
    return None


class JsonLines(_LineFormat):
    def __init__(self, head: str, text: io.TextIOWrapper, name: str, request: Request) -> None:
        super().__init__(head, text, name)
        records = [record for record in map(_json_object, head.split("\n")) if record is not None]
        if not records:
            raise DataError(f"{name}: line 1 is not a JSON object. JSON Lines has one whole object on each line.")
        self.decimal_mark = request.format.decimal_mark()
        self.lists = {key for record in records for key, value in record.items() if isinstance(value, list)}
        self.names = list({key: None for record in records for key in record})
        # A rare key may first show further down. Only a file that is seen whole can be said to lack one.
        if len(head) > HEAD_CHARACTERS:
            known = match_names(list(request.rare), self.names, name)
            self.names += [key for key in request.rare if key not in known]

    def _parse(self, block: bytes, line: int, count: int, wanted: list[str]) -> RawBlock:
        # Polars makes text of JSON's own numbers, which would then be misread as having decimal commas.
        if self.decimal_mark == "." and block.count(b"}\n{") + 1 == count and block.startswith(b"{"):
            schema = {name: pl.List(pl.String) if name in self.lists else pl.String() for name in wanted}
            with suppress(pl.exceptions.PolarsError):
                frame = pl.read_ndjson(block, schema=schema)
                # Polars reads a lone value in a list column as a list of one, which would hide its separators.
                if len(frame) == count and all(_all_lists(block, name) for name in self.lists.intersection(wanted)):
                    return RawBlock(frame.to_arrow(), range(line, line + count))
        numbered = [(line + i, _json_object(text)) for i, text in enumerate(block.split(b"\n")) if text.strip()]
        problems = {i: "it is not one whole JSON object" for i, (_, record) in enumerate(numbered) if record is None}
        cells = records_table([record or {} for _, record in numbered], wanted, self.decimal_mark)
        return RawBlock(cells, [number for number, _ in numbered], problems)


def _all_lists(block: bytes, key: str) -> bool:
    return re.search(re.escape(json.dumps(key).encode()) + rb'\s*:\s*["\d-]', block) is None


class Sparse(_LineFormat):
    """libffm's `field:index:x` fills the list column field_N with `index:x`; libsvm's field is index % 32."""

    def __init__(self, head: str, text: io.TextIOWrapper, name: str, request: Request) -> None:
        super().__init__(head, text, name)
        self.label = request.label
        self.has_fields = re.search(r"\d:\d+:", head) is not None
        numbers = re.findall(r"(?<!\S)(\d{1,18}):", head)
        seen = {int(number) if self.has_fields else int(number) % LIBSVM_FIELDS for number in numbers}
        fields = [f"field_{number}" for number in sorted(seen)]
        fields += [column for column in request.expected if column.startswith("field_") and column not in fields]
        self.names = [self.label] * (":" not in head.split(None, 1)[0]) + fields

    def _parse(self, block: bytes, line: int, count: int, wanted: list[str]) -> RawBlock:
        text = pl.Series("text", block.decode(errors="replace").split("\n")[:-1])
        rows = text.str.replace(r"#.*|qid:\S+", "").str.strip_chars().to_frame().with_row_index("line", line)
        rows = rows.filter(pl.col("text") != "")
        pair = r"\d{1,18}:" + r"[^\s:]+:" * self.has_fields + r"[^\s:]+"
        sound = rows["text"].str.contains(rf"^(?:[^\s:]+|{pair})(?:[ \t]+{pair})*$")
        token = pl.col("token")
        number, rest = token.struct.field("field_0"), token.struct.field("field_1")
        pairs = (
            rows.select(token=pl.when(sound).then("text").str.replace_all("\t", " ", literal=True).str.split(" "))
            .with_row_index("row")
            .explode("token")
            .with_columns(token.str.splitn(":", 2), whole=token)
            .filter(rest.is_not_null())
            .select(
                "row",
                field=number.cast(pl.Int64) if self.has_fields else number.cast(pl.Int64) % LIBSVM_FIELDS,
                value=rest if self.has_fields else "whole",
            )
            .partition_by("field", as_dict=True)
        )
        by_name = {f"field_{key[0]}": part for key, part in pairs.items()}
        columns = {name: _as_lists(by_name.get(name), len(rows)) for name in wanted if name != self.label}
        if self.label in wanted:
            columns[self.label] = rows["text"].str.extract(r"^([^\s:]+)(?:\s|$)").to_arrow()
        problem = f"it is not a label followed by {'field:' * self.has_fields}index:value pairs"
        return RawBlock(pa.table(columns), rows["line"].to_list(), dict.fromkeys((~sound).arg_true(), problem))


def _as_lists(pairs: pl.DataFrame | None, rows: int) -> pa.Array:
    if pairs is None:
        return pa.nulls(rows, pa.list_(pa.string()))
    offsets = np.searchsorted(pairs["row"].to_numpy(), np.arange(rows + 1))
    return pa.LargeListArray.from_arrays(offsets, pairs["value"].to_arrow())


@contextmanager
def open_raw_file(path: Path, name: str, request: Request) -> Iterator[RawFile]:
    """The content picks the format, so that standard input and files with no extension work too."""
    with reading(name):
        stream = open_bytes(path)
    with stream:
        with reading(name):
            table = _table(stream, path, name, request)
        if len(table.names) > MAX_COLUMNS:
            raise DataError(f"{name}: it has {len(table.names):,} columns, and the limit is {MAX_COLUMNS:,}.")
        yield table


def _table(stream: io.BufferedReader, path: Path, name: str, request: Request) -> RawFile:
    magic = stream.peek()[:4]
    if magic == b"PAR1" or path.suffix.lower() == ".parquet":
        in_place = path.is_file() and path.suffix.lower() not in (".gz", ".zst")
        return Parquet(path if in_place else pa.BufferReader(stream.read()))
    if magic == b"PK\x03\x04":
        raise DataError(f"{name}: this is a zip archive or an Excel workbook. Unpack it, or save it as CSV.")
    text = open_text(stream, request.format.encoding, name)
    head = read_lines(text, HEAD_CHARACTERS, name)
    if re.match(r'\s*\[\s*\{\s*"', head):
        raise DataError(f"{name}: this is one JSON array. Save it as JSON Lines, with one object on each line.")
    # A remark may precede the first object.
    if re.match(r'\s*\{\s*["}]', head) or any(_json_object(line) for line in head.split("\n", 3)[:3]):
        return JsonLines(head, text, name, request)
    if ({".libsvm", ".libffm", ".svm", ".ffm"}.intersection(path.suffixes) and head.strip()) or _SPARSE_START.match(
        head
    ):
        return Sparse(head, text, name, request)
    return Delimited(head, text, name, request)
