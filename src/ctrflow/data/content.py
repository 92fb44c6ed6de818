"""Know a file by its content, and know when it is complete."""

import time
from pathlib import Path

from ctrflow.config.project import Project
from ctrflow.data.companions import MARKER_SUFFIXES
from ctrflow.data.sources import reading
from ctrflow.files import file_hash, fingerprint, read_json_or, write_json


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def content_hash(project: Project, path: Path) -> str:
    """SHA-256, remembered for as long as the file's size and times stay the same."""
    note = project.state / "hashes" / f"{fingerprint(path.resolve())}.json"
    known = read_json_or(note, {})
    with reading(project.name_of(path)):
        stamp = _stamp(path)
        sha256: str = known["sha256"] if known.get("stamp") == stamp else file_hash(path)
    if known.get("stamp") != stamp:
        write_json(note, {"stamp": stamp, "sha256": sha256})
    return sha256


def is_ready(path: Path, quiet_seconds: float) -> bool:
    """Whether a marker newer than the file says that it is complete, or it has been quiet for long enough."""
    status = path.stat()
    markers = [path.with_name(path.name + suffix) for suffix in MARKER_SUFFIXES] + [path.with_name("_SUCCESS")]
    marked = any(marker.exists() and marker.stat().st_mtime_ns >= status.st_mtime_ns for marker in markers)
    # ctime, because a copy may carry its source's modification time.
    return marked or time.time() - status.st_ctime >= quiet_seconds
