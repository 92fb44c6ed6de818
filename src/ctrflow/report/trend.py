"""The report's account of time: this run's windows, and how the versions did before and after they went live."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from ctrflow.bundle.record import Record

DAYS_SHOWN = 60
VERSIONS_SHOWN = 15


@dataclass(frozen=True)
class Trend:
    """Both lists are oldest first."""

    days: list[dict[str, Any]]
    """A champion's figures on a day that it had not learnt, beside the AUC of its own test."""
    versions: list[dict[str, Any]]
    """The test figures of each version that training made."""


def _date(second: int) -> str:
    from ctrflow.data.timeline import as_text  # Imported late: a stage that writes no report needs no Polars.

    return as_text(second)


def windows(cuts: list[int]) -> list[tuple[str, str, str]]:
    """(split, first second, last second), from the cuts of a split by time."""
    names = ("Training", "Validation", "Test")
    return [(name, _date(start), _date(end - 1)) for name, (start, end) in zip(names, pairwise(cuts), strict=False)]


def trend(record: Record) -> Trend:
    days: list[dict[str, Any]] = [
        day.metrics | {"day": day.name, "version": version.version, "test_auc": version.metrics["auc"]}
        for version in record.versions
        for day in version.days
    ]
    versions = [
        version.metrics
        | {
            "version": version.version,
            "outcome": str(version.last.outcome),
            "until": _date(version.data_end - 1) if version.data_end else None,
        }
        for version in record.versions
        if not version.refreshed_from
    ]
    return Trend(sorted(days, key=lambda day: day["day"])[-DAYS_SHOWN:], versions[-VERSIONS_SHOWN:])
