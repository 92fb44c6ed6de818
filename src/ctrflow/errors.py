"""Failures that a user can mend. Each carries the exit code that the commands use."""

import sys
from collections.abc import Iterable
from difflib import get_close_matches

LETTERS_PER_SLIP = 4
MOST_SLIPS = 2
LONGEST_NAME = 200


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


def harmless(message: str) -> str:
    """Messages quote the user's values, which must not reach the terminal as control codes."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in message)


def print_error(message: str) -> None:
    print("Error:", harmless(message), file=sys.stderr)


def _slips(typed: str, meant: str) -> int:
    """How many letters were added, dropped, replaced, or swapped with the next (Damerau-Levenshtein)."""
    before_last: list[int] = []
    last = list(range(len(meant) + 1))
    for i, letter in enumerate(typed, 1):
        row = [i]
        for j, wanted in enumerate(meant, 1):
            cost = min(last[j] + 1, row[j - 1] + 1, last[j - 1] + (letter != wanted))
            if i > 1 and j > 1 and (typed[i - 2], letter) == (wanted, meant[j - 2]):
                cost = min(cost, before_last[j - 2] + 1)
            row.append(cost)
        before_last, last = last, row
    return last[-1]


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _is_near(typed: str, meant: str) -> bool:
    """Case and punctuation are free. C1 is no slip for C2, nor ad for id."""
    typed, meant = _letters(typed), _letters(meant)
    if [char for char in typed if char.isdigit()] != [char for char in meant if char.isdigit()]:
        return False
    length = max(len(typed), len(meant))
    return _slips(typed, meant) <= min(length // LETTERS_PER_SLIP, MOST_SLIPS)


def suggest(wrong: str, right: Iterable[str]) -> str:
    """A sentence to append that names the right word, if `wrong` is a near spelling of one."""
    spellings = {name[:LONGEST_NAME].casefold(): name for name in right}
    typed = wrong[:LONGEST_NAME].casefold()
    for candidate in get_close_matches(typed, spellings, n=5, cutoff=0.5):
        if _is_near(typed, candidate):
            return f" Did you mean '{spellings[candidate]}'?"
    return ""


def missing_extra(what: str, extra: str) -> UsageError:
    return UsageError(f"{what} needs the extra `{extra}`: pip install '.[{extra}]' in ctrflow's checkout.")
