"""Failures that a user can mend. Each carries the exit code that the commands use."""

from collections.abc import Iterable
from difflib import get_close_matches


class CtrflowError(Exception):
    exit_code = 1


class UsageError(CtrflowError):
    """A wrong command, setting or bundle."""

    exit_code = 2


class DataError(CtrflowError):
    """Input that can't be read, or that fails validation."""

    exit_code = 3


class RejectedError(CtrflowError):
    """A model that the gate turned down."""

    exit_code = 4


def error_for(exit_code: int, message: str) -> CtrflowError:
    kinds = {kind.exit_code: kind for kind in (UsageError, DataError, RejectedError)}
    return kinds.get(exit_code, CtrflowError)(message)


def suggest(wrong: str, right: Iterable[str]) -> str:
    """A sentence to append that names the nearest right word, if any is near."""
    nearest = get_close_matches(wrong, list(right), n=1, cutoff=0.5)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""
