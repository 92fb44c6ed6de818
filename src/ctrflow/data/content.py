"""Know a file by its content, and know when it is complete."""

import hashlib
import time
from pathlib import Path

import polars as pl

from ctrflow.config.project import Project
from ctrflow.data.companions import MARKER_SUFFIXES
from ctrflow.data.sources import DataFile, name_in, place_of, reading
from ctrflow.data.tables.parts import TablePart
from ctrflow.files import fingerprint, read_json_or, write_json
from ctrflow.storage.url import Url

NO_ROWS = "0" * 64
"""The hash of a partition whose rows have all been deleted."""


def stamp_of(file: DataFile) -> str:
    """Changes whenever the content could have, and takes no reading."""
    if isinstance(file, TablePart):
        return file.stamp
    if isinstance(file, Url):
        return fingerprint(file.stat().st_size, file.stat().etag)
    status = file.stat()
    return fingerprint(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def _rows_hash(part: TablePart) -> str:
    """A sum over the rows, so that it outlives compaction, which changes their order and their files."""
    rows = 0
    total = 0
    for batch in part.batches(part.schema.names):
        rows += len(batch)
        total += int(pl.DataFrame(batch).hash_rows().to_numpy().sum())
    columns = [(field.name, str(field.type)) for field in part.schema]
    return hashlib.sha256(repr((columns, rows, total % 2**64)).encode()).hexdigest() if rows else NO_ROWS


def hash_of(file: DataFile) -> str:
    """SHA-256. This reads all of it."""
    if isinstance(file, TablePart):
        return _rows_hash(file)
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def content_hash(project: Project, file: DataFile) -> str:
    """`hash_of`, remembered for as long as the file's stamp stays the same."""
    note = project.state / "hashes" / f"{fingerprint(str(place_of(file).resolve()))}.json"
    known = read_json_or(note, {})
    with reading(name_in(project, file)):
        stamp = stamp_of(file)
        if known.get("stamp") == stamp:
            return str(known["sha256"])
        sha256 = hash_of(file)
    write_json(note, {"stamp": stamp, "sha256": sha256})
    return sha256


def is_ready(file: DataFile, quiet_seconds: float) -> bool:
    """Whether a marker newer than the file says that it is complete, or it has been quiet for long enough."""
    if not isinstance(file, Path):
        return True  # An object, and a table's commit, appear only when they are whole.
    status = file.stat()
    markers = [file.with_name(file.name + suffix) for suffix in MARKER_SUFFIXES] + [file.with_name("_SUCCESS")]
    marked = any(marker.exists() and marker.stat().st_mtime_ns >= status.st_mtime_ns for marker in markers)
    # ctime, because a copy may carry its source's modification time.
    return marked or time.time() - status.st_ctime >= quiet_seconds
