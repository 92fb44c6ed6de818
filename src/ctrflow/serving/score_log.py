"""The log of what was scored: JSON Lines that `data.path` reads, one line for each row that a caller got back.

A file grows under a hidden name, which readers pass over, and gets its own name once it is whole. Lines are written
before the caller is answered, so a killed worker loses no impression: the next worker to start finishes its file.
"""

import fcntl
import logging
import os
import time
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from io import FileIO
from pathlib import Path
from typing import Any

import msgspec

from ctrflow.data.names import match_names, plain_name
from ctrflow.errors import UsageError
from ctrflow.scoring.scorer import Scorer

logger = logging.getLogger(__name__)

IMPRESSION_ID = "impression_id"
SCORED_AT = "scored_at"
PROBABILITY = "model_probability"
VERSION = "model_version"
DRAFT_SUFFIX = ".jsonl.part"
MAX_FILE_BYTES = 256 << 20


def check_loggable(scorer: Scorer) -> None:
    for name in scorer.reader.schema.names():
        if plain_name(name) in (PROBABILITY, VERSION):
            raise UsageError(
                f"The model reads a column '{name}', which --log writes itself. Give that feature kind ignore, "
                "or serve without --log."
            )


def label_impressions(
    records: list[dict[str, Any]], scores: list[float], version: int | str, columns: tuple[str, ...]
) -> list[str]:
    """Add the log's own columns to whole rows, and return their ids. A caller's own id or time is kept."""
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    request_id = uuid.uuid4().hex
    ids = []
    for place, (record, score) in enumerate(zip(records, scores, strict=True)):
        # Callers may spell a column differently, but a file must spell it one way.
        for name, spelling in _respellings(columns, tuple(record)):
            record[name] = record.pop(spelling)
        if record.get(IMPRESSION_ID) in (None, ""):
            record[IMPRESSION_ID] = f"{request_id}-{place}"
        if record.get(SCORED_AT) in (None, ""):
            record[SCORED_AT] = now
        record[PROBABILITY] = score
        record[VERSION] = version
        ids.append(str(record[IMPRESSION_ID]))
    return ids


@lru_cache(maxsize=16)
def _respellings(columns: tuple[str, ...], keys: tuple[str, ...]) -> list[tuple[str, str]]:
    found = match_names(list(dict.fromkeys([*columns, IMPRESSION_ID, SCORED_AT])), keys, "rows")
    return [(name, spelling) for name, spelling in found.items() if name != spelling]


class ScoreLog:
    """One worker's writer."""

    def __init__(self, folder: Path, seconds: int) -> None:
        self._folder = folder
        self._seconds = seconds
        self._encoder = msgspec.json.Encoder()
        self._draft: FileIO | None = None
        self._due = 0.0
        self.problem: str | None = None
        for path in folder.glob(f".*{DRAFT_SUFFIX}"):
            _finish_if_abandoned(path)

    def write(self, records: list[dict[str, Any]]) -> bool:
        """False if the disk would not take them. Ads are still served then, and `problem` says why."""
        lines = memoryview(self._encoder.encode_lines(records))
        try:
            draft = self._draft or self._start()
            while lines:
                lines = lines[draft.write(lines) :]
        except OSError as error:
            self._fail(error)
            self.finish()
            return False
        self.problem = None
        return True

    def finish_if_due(self) -> None:
        if self._draft and (time.monotonic() >= self._due or self._draft.tell() >= MAX_FILE_BYTES):
            self.finish()

    def finish(self) -> None:
        if draft := self._draft:
            self._draft = None
            try:
                with draft:
                    _finish(draft)
            except OSError as error:
                self._fail(error)

    def _start(self) -> FileIO:
        name = f".{datetime.now(UTC):%Y-%m-%dT%H%M%S}-{uuid.uuid4().hex[:8]}{DRAFT_SUFFIX}"
        self._draft = FileIO(self._folder / name, "x+")
        # The lock ends with this process, which is how another can tell that the draft is abandoned.
        fcntl.flock(self._draft, fcntl.LOCK_EX)
        self._due = time.monotonic() + self._seconds
        return self._draft

    def _fail(self, error: OSError) -> None:
        problem = f"Scored rows can't be written to {self._folder}: {error.strerror}."
        if problem != self.problem:
            logger.warning(problem)
        self.problem = problem


def _finish_if_abandoned(path: Path) -> None:
    with suppress(FileNotFoundError, BlockingIOError), FileIO(path, "r+") as draft:
        # An empty draft may be one whose writer is about to lock it.
        if path.stat().st_size:
            fcntl.flock(draft, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _finish(draft)


def _finish(draft: FileIO) -> None:
    """Drop a last line that was cut short, and move the file into its day's folder."""
    path = Path(str(draft.name))
    size = _whole_lines_size(draft)
    if not size:
        path.unlink()
        return
    draft.truncate(size)
    name = path.name.removeprefix(".").removesuffix(".part")
    day = path.parent / name.partition("T")[0]
    day.mkdir(exist_ok=True)
    path.rename(day / name)


def _whole_lines_size(draft: FileIO) -> int:
    end = draft.seek(0, os.SEEK_END)
    while end:
        start = max(0, end - (1 << 16))
        newline = os.pread(draft.fileno(), end - start, start).rfind(b"\n")
        if newline >= 0:
            return start + newline + 1
        end = start
    return 0
