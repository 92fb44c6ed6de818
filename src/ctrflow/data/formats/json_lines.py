"""JSON Lines: one object on each line."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from ctrflow.data.in_memory import records_table, with_keys
from ctrflow.data.names import match_names, plain_name
from ctrflow.data.raw import RawBlock, RawFile, Source
from ctrflow.data.text import NOT_TEXT, TextBlock, has_bad_bytes, text_blocks
from ctrflow.errors import DataError

_NOT_AN_OBJECT = "it is not one whole JSON object"
# A float with this many digits may no longer be the id that it was.
_INEXACT_DIGITS = 16


def _json_object(line: str) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        value = json.loads(line)
        if isinstance(value, dict):
            return value
    return None


def _count(content: bytes, word: bytes) -> int:
    """`bytes.count` for a word of 2 or 4 bytes, at three times its speed."""
    size = len(word)
    wanted = int.from_bytes(word, "little")
    starts = range(min(size, len(content)))
    views = (np.frombuffer(content, f"<u{size}", (len(content) - start) // size, start) for start in starts)
    return sum(int(np.count_nonzero(view == wanted)) for view in views)


def _has_an_object_on_each_line(block: TextBlock) -> bool:
    content = np.frombuffer(block.content, np.uint8)
    ends = np.flatnonzero(content == ord("\n"))
    starts = np.append(0, ends[:-1] + 1)
    return bool((content[starts] == ord("{")).all() and (content[ends - 1] == ord("}")).all())


def _key_pattern(key: str) -> str:
    return pl.escape_regex(json.dumps(key, ensure_ascii=False)) + r"\s*:\s*"


def _other_spellings(key: str) -> list[str]:
    """Patterns for the key with a letter in the other case, or a space for an underscore, but not the key itself."""
    patterns = []
    for at, character in enumerate(key):
        other = {"_": " ", " ": "_"}.get(character, character.swapcase())
        if other != character:
            rest = re.sub("[_ ]", "[_ ]", pl.escape_regex(key[at + 1 :]))
            patterns.append(rf'"{pl.escape_regex(key[:at] + other)}(?i:{rest})"\s*:')
    return patterns


class JsonLines(RawFile):
    @classmethod
    def recognises(cls, source: Source) -> bool:
        if re.match(r'\s*(?:\[\s*\{\s*"|\{\s*["}])', source.head):
            return True
        # A remark may precede the first object.
        return any(_json_object(line) for line in source.head.split("\n", 3)[:3])

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        if re.match(r'\s*\[\s*\{\s*"', source.head):
            raise DataError(f"{source.name}: this is one JSON array. Save it as JSON Lines, one object on each line.")
        records = [record for record in map(_json_object, source.head.split("\n")) if record is not None]
        if not records:
            raise DataError(f"{source.name}: line 1 is not a JSON object. JSON Lines has one object on each line.")
        self.lists = {key for record in records for key, value in record.items() if isinstance(value, list)}
        keys = {key: None for record in records for key in record}
        self.keys_of_every_row = set(records[0]).intersection(*records)
        # Other spellings of a wanted key, in other rows, are the same column.
        types = source.request.types
        wanted = {plain_name(name): name for name in types}
        self.names = list({key if key in types else wanted.get(plain_name(key), key): None for key in keys})
        if not source.head_is_all:
            # A rare key may first show further down. Only a file that is seen whole can be said to lack one.
            self.names += [name for name in types if name not in match_names([name], self.names, source.name)]
        self.spelling = {name: name for name in self.names}
        for key in reversed(keys):
            if (name := wanted.get(plain_name(key))) and name not in keys:
                self.spelling[name] = key

    def blocks(self, wanted: list[str], size: int) -> Iterator[Callable[[], RawBlock]]:
        for block in text_blocks(self.source.head, self.source.text, size, self.source.name):
            yield partial(self._parse, block, wanted)

    def _parse(self, block: TextBlock, wanted: list[str]) -> RawBlock:
        return self._parse_regular(block, wanted) or self._parse_line_by_line(block, wanted)

    def _parse_regular(self, block: TextBlock, wanted: list[str]) -> RawBlock | None:
        """The fast way, which is trusted only where it gives what the other would."""
        # Polars makes text of JSON's own numbers, which would then be misread as having decimal commas.
        if self.source.request.format.decimal_comma:
            return None
        if not _has_an_object_on_each_line(block):
            return None
        keys = [self.spelling[name] for name in wanted]
        schema = {key: pl.List(pl.String) if key in self.lists else pl.String() for key in keys}
        with suppress(pl.exceptions.PolarsError):
            frame = pl.read_ndjson(block.content, schema=schema)
            if len(frame) == block.line_count and not self._may_be_misread(block, frame, wanted):
                return RawBlock(frame.to_arrow().rename_columns(wanted), block.line_numbers)
        return None

    def _has_unread_keys(self, block: TextBlock, frame: pl.DataFrame) -> bool:
        """Searching for other spellings is slow, and needless if every key in the block is accounted for."""
        filled = sum(column.count() for column in frame)
        if filled == frame.height * frame.width:
            return False
        unwanted = len(self.keys_of_every_row.difference(frame.columns)) * frame.height
        return _count(block.content, b'":') != filled + _count(block.content, b"null") + unwanted

    def _may_be_misread(self, block: TextBlock, frame: pl.DataFrame, wanted: list[str]) -> bool:
        may_be_respelt = self._has_unread_keys(block, frame)
        longest = frame.select(pl.col(pl.String).str.len_bytes().max().fill_null(0)).to_dict(as_series=False)
        signs = []
        for name, column in zip(wanted, frame, strict=True):
            key, type = _key_pattern(column.name), self.source.request.types.get(name)
            if may_be_respelt and column.has_nulls():
                signs += _other_spellings(column.name)
            if column.name in self.lists:
                # Polars reads a lone value as a list of one, which would hide its separators.
                signs.append(key + r'["\d-]')
            elif type == "list":
                signs.append(key + r"\[")
            elif type == "text" and longest[column.name][0] >= _INEXACT_DIGITS:
                # Polars writes the float 1e17 as a whole number, which would pass for an exact id.
                signs.append(key + r"-?\d+[.eE]")
        if not signs and block.content.isascii():
            return False
        try:
            text = pl.Series([block.content.decode()])
        except UnicodeDecodeError:
            return True
        return bool(signs) and bool(text.str.contains("|".join(signs)).item())

    def _parse_line_by_line(self, block: TextBlock, wanted: list[str]) -> RawBlock:
        records: list[dict[str, Any]] = []
        line_numbers = []
        problems = {}
        for number, line in zip(block.line_numbers, block.lines(), strict=True):
            if not line.strip():
                continue
            record = None if has_bad_bytes(line) else _json_object(line)
            if record is None:
                problems[len(records)] = NOT_TEXT if has_bad_bytes(line) else _NOT_AN_OBJECT
            records.append(record or {})
            line_numbers.append(number)
        source = self.source
        cells = records_table(with_keys(records, wanted, source.name), wanted, source.request.format.decimal_mark)
        return RawBlock(cells, line_numbers, problems)
