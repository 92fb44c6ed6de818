"""The registry's record: its versions, what happened to each, and which is the champion.

There are two copies. Git has models/registry.json, so that a clone has the same champion. This machine has
models/registry/registry.json, which Git ignores, so that a checkout, a stash or a reset takes no decision back.
Reading gives what the two know together.
"""

from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Any

from ctrflow.errors import UsageError
from ctrflow.evaluation.evidence import Evidence
from ctrflow.files import read_json, write_json

FORMAT_VERSION = 2
RECORD = "registry.json"


class Outcome(StrEnum):
    PROMOTED = "promoted"
    HELD = "held"
    WAITING = "waiting for approval"
    PROMOTED_BY_HAND = "promoted by hand"
    ROLLED_BACK = "rolled back"
    RESTORED = "restored"
    REFRESHED = "refreshed"


CROWNINGS = (Outcome.PROMOTED, Outcome.PROMOTED_BY_HAND, Outcome.RESTORED, Outcome.REFRESHED)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


@dataclass(frozen=True, kw_only=True)
class Event:
    time: str = field(default_factory=now)
    outcome: Outcome
    reasons: list[str]
    against: int | None = None
    """The champion at that time."""
    comparison: dict[str, Any] | None = None
    evidence: Evidence | None = None
    rules: str | None = None
    """A hash of the rules that decided. Under other rules the contest is held again."""
    undone: dict[str, Any] | None = None
    """Of a rollback: the settings in which this version differed from the one restored, or the tables' hashes."""
    tables_only: bool = False
    """A refresh, or the rollback of one: the champion's weights stayed, and nothing was decided about them."""

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> "Event":
        fields = dict(stored)
        fields["outcome"] = Outcome(stored["outcome"])
        if stored.get("evidence"):
            fields["evidence"] = Evidence(**stored["evidence"])
        return cls(**fields)


@dataclass(frozen=True, kw_only=True)
class ServedDay:
    """How a champion did on a day that it had not learnt, with the weights and tables that it served."""

    name: str
    """The UTC date. In a log with no time, a file's path."""
    source: str
    """A hash of the rows. If they change, the day is measured again."""
    metrics: dict[str, float]
    time: str = field(default_factory=now)
    """When it was measured."""


@dataclass(kw_only=True)
class Version:
    version: int
    id: str
    """The bundle's id."""
    weights: str
    """A hash of the trained weights. Several versions may share them."""
    metrics: dict[str, Any]
    events: list[Event] = field(default_factory=list)
    stored: bool = True
    """False once it is pruned."""
    data: str | None = None
    """A hash of the files that it was made from."""
    data_end: int | None = None
    """With a split by time: where its window ends, in epoch seconds."""
    settings: str | None = None
    """A hash of the settings that made it, without the paths of its data."""
    dvc: dict[str, Any] | None = None
    """Its folder's hash and size in DVC's cache."""
    refreshed_from: str | None = None
    """Of a refresh: the id of the version that training made."""
    days: list[ServedDay] = field(default_factory=list)

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> "Version":
        parts: dict[str, Any] = {
            "events": [Event.parse(event) for event in stored["events"]],
            "days": [ServedDay(**day) for day in stored.get("days", [])],
        }
        return cls(**stored | parts)

    @property
    def origin(self) -> str:
        """What a trained version and all its refreshes have in common."""
        return self.refreshed_from or self.id

    @property
    def last(self) -> Event:
        return self.events[-1]

    @property
    def is_held(self) -> bool:
        return self.last.outcome in (Outcome.HELD, Outcome.WAITING)

    @property
    def is_rolled_back(self) -> bool:
        return self.last.outcome == Outcome.ROLLED_BACK


@dataclass
class Record:
    champion: int | None = None
    predecessors: list[int] = field(default_factory=list)
    """The earlier champions that a rollback can restore, the latest last."""
    versions: list[Version] = field(default_factory=list)

    def numbered(self, number: int) -> Version:
        return next(version for version in self.versions if version.version == number)

    def covers(self, other: "Record") -> bool:
        """Whether this knows all that `other` does."""
        known = {(version.version, version.id): version.events for version in self.versions}
        return all(
            event in known.get((version.version, version.id), [])
            for version in other.versions
            for event in version.events
        )


def _merge(shared: Record, local: Record) -> Record:
    """Each has decisions that the other lacks. All are kept, Git's numbers stand, and the latest crowning rules."""
    versions = {version.id: version for version in shared.versions}
    for ours in local.versions:
        if theirs := versions.get(ours.id):
            theirs.events += [event for event in ours.events if event not in theirs.events]
            theirs.events.sort(key=lambda event: event.time)
            theirs.stored |= ours.stored
            theirs.days = list({day.name: day for day in (*theirs.days, *ours.days)}.values())
        else:
            highest = max(version.version for version in versions.values())
            ours.version = max(ours.version, highest + 1)
            versions[ours.id] = ours
    reigns = []
    for version in versions.values():
        changes = [event for event in version.events if event.outcome in (*CROWNINGS, Outcome.ROLLED_BACK)]
        if version.stored and changes and changes[-1].outcome in CROWNINGS:
            reigns.append((changes[-1].time, version.version))
    line = [number for _, number in sorted(reigns)]
    return Record(line[-1] if line else None, line[:-1], list(versions.values()))


def shared_copy(registry: Path) -> Path:
    return registry.parent / f"{registry.name}.json"


def _read_copy(path: Path) -> Record:
    if not path.exists():
        return Record()
    try:
        stored = read_json(path)
        if stored["format_version"] > FORMAT_VERSION:
            raise UsageError(f"{path} was written by a newer release. Upgrade ctrflow.")
        return Record(stored["champion"], stored["predecessors"], list(map(Version.parse, stored["versions"])))
    except (ValueError, KeyError, TypeError):
        raise UsageError(
            f"{path} is damaged, or holds a merge conflict. Take the other machine's models/registry.json and "
            "models/registry.dvc from Git; this machine's own decisions are added to them again."
        ) from None


def read_record(registry: Path) -> Record:
    # Git's copy is written last, so it is read first: a change between the two reads leaves the newer one local.
    shared = _read_copy(shared_copy(registry))
    local = _read_copy(registry / RECORD)
    if local.covers(shared):
        return local
    if shared.covers(local):
        return shared
    return _merge(shared, local)


def write_record(registry: Path, record: Record) -> None:
    for path in (registry / RECORD, shared_copy(registry)):
        write_json(path, {"format_version": FORMAT_VERSION, **asdict(record)}, durable=True)
