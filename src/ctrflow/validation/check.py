"""A check's verdict."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    WARNED = "warned"
    """It failed, and the user gave it a severity that does not stop the run."""
    NOT_RUN = "could not run"


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    failures: list[str] = field(default_factory=list)
    reason: str | None = None
    """Why it could not run."""

    @classmethod
    def ran(cls, name: str, failures: Iterable[str], stops_run: bool = True) -> "Check":
        failures = list(failures)
        if not failures:
            return cls(name, Status.PASSED)
        return cls(name, Status.FAILED if stops_run else Status.WARNED, failures)

    @classmethod
    def could_not_run(cls, name: str, reason: str) -> "Check":
        return cls(name, Status.NOT_RUN, reason=reason)
