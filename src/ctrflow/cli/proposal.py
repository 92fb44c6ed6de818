"""Show what `init` proposes, and ask what no sample can tell."""

import sys
from typing import TYPE_CHECKING

from ctrflow.cli.tables import print_table
from ctrflow.errors import suggest

if TYPE_CHECKING:
    from ctrflow.config.settings import Settings

FEATURES_SHOWN = 100
_QUESTION = (
    "Is each of these columns known when you score? One that comes after the impression, such as a watch time, "
    "makes a model look good and then fail."
)


def print_proposal(settings: "Settings", reasons: dict[str, str]) -> None:
    rows = [(name, feature.kind, reasons.get(name, "")) for name, feature in settings.features.items()]
    print_table(["feature", "kind", "why"], rows[:FEATURES_SHOWN])
    if len(rows) > FEATURES_SHOWN:
        print(f"params.yaml has {len(rows) - FEATURES_SHOWN:,} more.")
    print()


def ask_for_outcomes(settings: "Settings", no_input: bool) -> list[str]:
    """The columns that the user says are not known when scoring. Only a terminal is waited for."""
    if no_input or not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        print(f"{_QUESTION} Give such a column `kind: ignore`.")
        return []
    print(_QUESTION)
    columns = [name for name, feature in settings.features.items() if feature.column_type]
    while True:
        try:
            answer = input("Name those that are not, with commas between them, or press Enter: ")
        except EOFError:
            return []
        names = [name.strip() for name in answer.split(",") if name.strip()]
        wrong = [name for name in names if name not in columns]
        if not wrong:
            return names
        print(f"There is no column '{wrong[0]}'.{suggest(wrong[0], columns)}")
