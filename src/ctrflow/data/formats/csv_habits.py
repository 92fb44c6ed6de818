"""Rewrite other tools' ways with CSV as the standard one, keeping every row on its line."""

import re
from functools import lru_cache, partial

from ctrflow.data.arrays import holds

_UNIT_SEPARATOR = "\x1f"
_SPARK_QUOTED = r'"(?:[^"\\]++|\\.)*+"'


def one_character(separator: str) -> str:
    """Parsers take one character, so this one stands in for a long separator such as `::`."""
    return separator if len(separator.encode()) == 1 else _UNIT_SEPARATOR


def as_standard_csv(content: bytes, separator: str, quoted: bool) -> bytes:
    short = one_character(separator)
    if short != separator:
        content = content.replace(separator.encode(), short.encode())
    if quoted and holds(content, b'\\"'):
        content = _rows_pattern(short).sub(partial(_with_doubled_quotes, short), content)
    return content


def without_header_lines(content: bytes, header: str) -> bytes:
    """Files that were joined with `cat` repeat their header, and their byte-order mark if they have one."""
    line = header.encode(errors="surrogateescape")
    if not line or not holds(content, line):
        return content
    return re.sub(rb"(?m)^(?:\xef\xbb\xbf)?" + re.escape(line) + b"$", b"", content)


@lru_cache
def _rows_pattern(separator: str) -> re.Pattern[bytes]:
    """A sound row of standard CSV, or else one as Spark writes it, with \\" for a quote and \\\\ for a backslash."""
    separator = re.escape(separator)
    bare = rf'(?!")[^{separator}\n]*+'
    standard = rf'(?:"(?:[^"]++|"")*+"|[^"{separator}\n]*+)'
    spark = f"(?:{_SPARK_QUOTED}|{bare})"
    standard_row, spark_row = (f"{cell}(?:{separator}{cell})*+$" for cell in (standard, spark))
    return re.compile(f"(?m)^(?:{standard_row}|(?P<spark>{spark_row}))".encode())


def _with_doubled_quotes(separator: str, row: re.Match[bytes]) -> bytes:
    if row["spark"] is None:
        return row[0]
    # Only where a cell starts. A quote within a bare cell, as in JSON, is an ordinary character.
    return re.sub(f"(?<![^{re.escape(separator)}]){_SPARK_QUOTED}".encode(), _standard_cell, row[0])


def _standard_cell(cell: re.Match[bytes]) -> bytes:
    return b"\\".join(piece.replace(b'\\"', b'""') for piece in cell[0].split(b"\\\\"))
