"""What every file format provides: column names, and blocks of raw cells."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Protocol

import pyarrow as pa

from ctrflow.data.schema import FileFormat
from ctrflow.errors import DataError


@dataclass(frozen=True)
class Request:
    """What is known of a file before it is opened."""

    format: FileFormat
    expected: list[str]
    """Names that its header probably holds."""
    label: str
    rare: Sequence[str] = ()
    """Columns that a format with no header may first show far down."""


@dataclass
class RawBlock:
    cells: pa.Table
    lines: Sequence[int]
    """Each row's line in a text file, or its row number in any other."""
    problems: dict[int, str] = field(default_factory=dict)
    """Rows that could not be split into cells. They are present, as nulls, so that nothing shifts."""
    empty_rows: int = 0
    """Rows of bare separators, which were left out."""
    semicolons: bool = False


class RawFile(Protocol):
    names: list[str]
    unit: str

    def blocks(self, wanted: list[str], size: int) -> Iterator[Callable[[], RawBlock]]:
        """Read in order, about `size` bytes at a time. The parsing is left to a call, for any thread."""


@lru_cache(maxsize=1 << 14)
def plain_name(name: str) -> str:
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def match_names(wanted: list[str], names: list[str], source: str) -> dict[str, str]:
    """Wanted name to the file's own spelling of it. An exact match wins."""
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(plain_name(name), []).append(name)
    found, taken = {}, set(wanted)
    for name in wanted:
        alike = spellings.get(plain_name(name), [])
        matches = [other for other in alike if other == name] or [other for other in alike if other not in taken]
        if len(matches) > 1:
            raise DataError(f"{source}: {len(matches)} columns are called '{name}'. Rename or remove all but one.")
        if matches:
            found[name] = matches[0]
    return found
