"""Keep outputs off the files that a model is made from, or is given."""

import os
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ctrflow.bundle.manifest import refuse_stored_models
from ctrflow.config.paths import real_place
from ctrflow.data.formats import open_raw_file
from ctrflow.data.names import plain_name
from ctrflow.data.raw import Request
from ctrflow.data.schema import FileFormat
from ctrflow.data.sources import STANDARD_STREAM, DataFile
from ctrflow.errors import DataError, UsageError
from ctrflow.scoring.output import PROBABILITY, SCORE
from ctrflow.scoring.scorer import Scorer
from ctrflow.storage.location import Location
from ctrflow.storage.url import Url


def _columns_of(path: Location, request: Request) -> list[str]:
    """No columns, if it is not a table."""
    with suppress(DataError), open_raw_file(path, str(path), request) as file:
        return file.names
    return []


def _regular_file(path: Path, stream: object) -> os.stat_result | None:
    """`stream` is what - stands for. The shell may have tied it to a file."""
    with suppress(OSError, ValueError, AttributeError):
        status = os.fstat(stream.fileno()) if path == STANDARD_STREAM else path.stat()  # type: ignore[attr-defined]
        if stat.S_ISREG(status.st_mode):
            return status
    return None


def _is_among(out: Location, files: Sequence[DataFile]) -> bool:
    if isinstance(out, Url):
        return any(isinstance(file, Url) and file.resolve() == out.resolve() for file in files)
    existing = _regular_file(out, sys.stdout)
    if not existing:
        return False
    inputs = (_regular_file(file, sys.stdin) for file in files if isinstance(file, Path))
    return any(status and os.path.samestat(status, existing) for status in inputs)


def refuse_to_overwrite_data(scorer: Scorer, files: Sequence[DataFile], out: Location) -> None:
    if out != STANDARD_STREAM:
        refuse_stored_models(out)
    if _is_among(out, files):
        raise UsageError(f"{out} is also an input, and would be overwritten. Choose another output.")
    if out != STANDARD_STREAM and out.is_file() and out.stat().st_size and _holds_data(scorer, out):
        raise UsageError(f"{out} holds data and not scores, and would be overwritten. Choose another output.")


def _ends_with_scores(names: list[str]) -> bool:
    if PROBABILITY not in names:
        return False
    return all(name == SCORE or name.startswith(f"{PROBABILITY}_") for name in names[names.index(PROBABILITY) + 1 :])


def _holds_data(scorer: Scorer, path: Location) -> bool:
    """Known by its content, so that a log or a side table is safe wherever it lies."""
    schema = scorer.reader.schema
    known = [*schema.names(), schema.label]
    names = _columns_of(path, Request(FileFormat(), [*known, PROBABILITY], ""))
    has_label = plain_name(schema.label) in map(plain_name, names)
    made_from = [file.path for file in scorer.bundle.manifest.lineage.files]
    made_from += [table.path for table in schema.side_tables]
    has_a_sources_name = real_place(path).name in made_from
    if _ends_with_scores(names):
        # A log may have a column of that name too.
        return has_a_sources_name and has_label and set(scorer.columns) <= set(names)
    has_a_known_column = not set(map(plain_name, known)).isdisjoint(map(plain_name, names))
    has_no_header = schema.format.columns is not None and len(names) > 1
    return has_a_sources_name or has_a_known_column or has_no_header
