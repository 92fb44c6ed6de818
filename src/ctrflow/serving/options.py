"""What a server is started with, and the limits that it holds requests to."""

from dataclasses import dataclass, field
from pathlib import Path

from ctrflow.storage.location import Location

TOKEN_VARIABLE = "CTRFLOW_TOKEN"

MAX_ROWS = 10_000
MAX_BODY_BYTES = 16 << 20
# A context counts once for each row, since that is what it comes to in the log.
MAX_REPEATED_CONTEXT_BYTES = 256 << 20
# Of all the bodies that one worker holds.
MAX_HELD_BYTES = 256 << 20
MAX_UPLOAD_SECONDS = 30
MAX_WAIT_SECONDS = 2


@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    model: Location | None
    host: str
    port: int
    workers: int
    token: str | None = field(repr=False)
    open_to_all: bool
    queue: int
    """The most requests that one worker holds, the one that it is scoring among them."""
    log: Path | None
    log_seconds: int
    name: str
