"""JSON Lines: one object on each line."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import NoneType
from typing import Any

import numpy as np
import polars as pl

from ctrflow.data.in_memory import records_table, with_keys
from ctrflow.data.names import match_names, plain_name
from ctrflow.data.nested import Keys
from ctrflow.data.raw import RawBlock, RawFile, Source
from ctrflow.data.text import NOT_TEXT, TextBlock, has_bad_bytes, text_blocks
from ctrflow.errors import DataError

# A float with this many digits may no longer be the id that it was.
_INEXACT_DIGITS = 16
_NUMBER_TYPES = {int, float, NoneType}


def _json_object(line: str) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        value = json.loads(line)
        if isinstance(value, dict):
            return value
    return None


def _why_no_object(line: str) -> str:
    cause = ""
    try:
        json.loads(line)
    except json.JSONDecodeError as error:
        cause = f" ({error.msg.removesuffix(' at')} at character {error.colno})"
    except (ValueError, RecursionError):
        cause = " (a number is too long, or records nest too deeply)"
    return f"it is not one whole JSON object{cause}. Mend the line, or remove it"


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


def _other_nesting(keys: Keys) -> str:
    """A pattern for one dotted key in place of nested records, or the other way round."""
    if len(keys) > 1:
        return _key_pattern(".".join(keys))
    return "(?i:" + _key_pattern(keys[0].partition(".")[0]) + r")\{"


def _column_at(records: pl.DataFrame, keys: Keys) -> pl.Series:
    column = records[keys[0]]
    for key in keys[1:]:
        column = column.struct.unnest()[key]
    return column


class JsonLines(RawFile):
    @classmethod
    def recognises(cls, source: Source) -> bool:
        if re.match(r'\s*\{\s*["}]', source.head):
            return True
        # A remark may precede the first object.
        return any("{" in line and _json_object(line) for line in source.head.split("\n", 3)[:3])

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.nesting = source.request.nesting
        lines, is_whole_file = self.first_lines()
        records = [record for record in map(_json_object, lines) if record is not None]
        if not records:
            raise DataError(f"{source.name}: {self.unit} 1 is not a JSON object. Each row must be one.")
        self.keys_of_every_row = set(records[0]).intersection(*records)
        held = self._types_in(records)
        self.lists = {place for place, kinds in held.items() if list in kinds}
        keys = {".".join(place): place for place in held}
        # Other spellings of a wanted key, in other rows, are the same column.
        types = source.request.types
        wanted = {plain_name(name): name for name in types}
        self.names = list({key if key in types else wanted.get(plain_name(key), key): None for key in keys})
        if not is_whole_file:
            # A rare key may first show further down. Only a file that is seen whole can be said to lack one.
            self.names += [name for name in types if name not in match_names([name], self.names, source.name)]
        self.places = {name: keys.get(name, (name,)) for name in self.names}
        for key in reversed(keys):
            if (name := wanted.get(plain_name(key))) and name not in keys:
                self.places[name] = keys[key]
        numeric = (name for name in self.names if types.get(name) == "number" and name not in source.request.kept)
        self.numbers = {self.places[name] for name in numeric if held.get(self.places[name], {str}) <= _NUMBER_TYPES}
        """Parsed straight to floats, which saves a fifth of the time."""

    def _types_in(self, records: list[dict[str, Any]]) -> dict[Keys, set[type]]:
        """Each place where the records have values, with the types of those."""
        if self.nesting:
            found = {(keys, type(value)): None for record in records for keys, value in self.nesting.values(record)}
        else:
            found = {((key,), type(value)): None for record in records for key, value in record.items()}
        # A record that is null in some rows is no column of its own.
        parents = {keys[:depth] for keys, _ in found for depth in range(1, len(keys))}
        held: dict[Keys, set[type]] = {}
        for keys, kind in found:
            if keys not in parents:
                held.setdefault(keys, set()).add(kind)
        return held

    def first_lines(self) -> tuple[list[str], bool]:
        """-> the lines, and whether the file has no others"""
        return self.source.head.split("\n"), self.source.head_is_all

    def text_blocks(self, size: int) -> Iterator[TextBlock]:
        return text_blocks(self.source.head, self.source.text, size, self.source.name)

    def blocks(self, wanted: list[str], size: int) -> Iterator[Callable[[], RawBlock]]:
        for block in self.text_blocks(size):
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
        places = [self.places[name] for name in wanted]
        with suppress(pl.exceptions.PolarsError):
            try:
                records = pl.read_ndjson(block.content, schema=self._schema(places, self.numbers))
            except pl.exceptions.ComputeError:
                # A number may be a string in some row.
                records = pl.read_ndjson(block.content, schema=self._schema(places, set()))
            frame = pl.DataFrame({name: _column_at(records, self.places[name]) for name in wanted})
            if len(frame) == block.line_count and not self._may_be_misread(block, frame):
                return RawBlock(frame.to_arrow(), block.line_numbers)
        return None

    def _schema(self, places: list[Keys], numbers: set[Keys], depth: int = 0) -> dict[str, pl.DataType]:
        """Every value but `numbers` as text, in its records."""
        schema: dict[str, pl.DataType] = {}
        by_key: dict[str, list[Keys]] = {}
        for keys in places:
            by_key.setdefault(keys[depth], []).append(keys)
        for key, within in by_key.items():
            if inner := [keys for keys in within if len(keys) > depth + 1]:
                schema[key] = pl.Struct(self._schema(inner, numbers, depth + 1))
            elif within[0] in numbers:
                schema[key] = pl.Float64()
            else:
                schema[key] = pl.List(pl.String) if within[0] in self.lists else pl.String()
        return schema

    def _has_unread_keys(self, block: TextBlock, frame: pl.DataFrame) -> bool:
        """Searching for other spellings is slow, and needless if every key in the block is accounted for."""
        filled = sum(column.count() for column in frame)
        if filled == frame.height * frame.width:
            return False
        read = (".".join(self.places[name]) for name in frame.columns)
        unwanted = len(self.keys_of_every_row.difference(read)) * frame.height
        return _count(block.content, b'":') != filled + _count(block.content, b"null") + unwanted

    def _may_be_misread(self, block: TextBlock, frame: pl.DataFrame) -> bool:
        may_be_respelt = self._has_unread_keys(block, frame)
        longest = frame.select(pl.col(pl.String).str.len_bytes().max().fill_null(0)).to_dict(as_series=False)
        signs = []
        for column in frame:
            keys = self.places[column.name]
            key = _key_pattern(keys[-1])
            type = self.source.request.types.get(column.name)
            if may_be_respelt and column.has_nulls():
                signs += [pattern for step in keys for pattern in _other_spellings(step)]
            if "." in column.name and column.has_nulls():
                signs.append(_other_nesting(keys))
            if keys in self.lists:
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
                problems[len(records)] = NOT_TEXT if has_bad_bytes(line) else _why_no_object(line)
            records.append(self.nesting.flat_record(record) if record and self.nesting else record or {})
            line_numbers.append(number)
        source = self.source
        cells = records_table(with_keys(records, wanted, source.name), wanted, source.request.format.decimal_mark)
        return RawBlock(cells, line_numbers, problems)
