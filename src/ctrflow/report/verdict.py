"""The report's headline: how the run ended, and which version is the champion now."""

from dataclasses import asdict, dataclass
from typing import Literal

from ctrflow.bundle.record import Event, Outcome, Record, Version
from ctrflow.config.project import Project
from ctrflow.errors import DataError, RejectedError
from ctrflow.files import write_json

DECAY_CHECK = "decay"
"""In place of a stage's name, for the flow's last step."""


@dataclass(frozen=True)
class Failure:
    """How a stage failed."""

    stage: str
    exit_code: int
    message: str


@dataclass(frozen=True)
class Headline:
    status: Literal["good", "held", "bad"]
    verdict: str
    reasons: list[str]


def write_promotion(project: Project, version: Version, champion: int | None) -> None:
    write_json(project.report("promotion"), asdict(version) | {"champion": champion})


def _of_failure(failure: Failure, champion: int | None, version: Version | None) -> Headline:
    lines = failure.message.splitlines()
    if failure.stage == DECAY_CHECK:
        title = "The champion has decayed"
    elif failure.exit_code == DataError.exit_code:
        title = "The data failed validation"
    elif failure.exit_code == RejectedError.exit_code and failure.stage != "promote":
        title = "The gate rejected this model"
    else:
        title = f"The run stopped in the {failure.stage} stage"
    # Our own stages open these two messages with a line that the title repeats.
    if lines[0].startswith(("Validation failed", "The gate rejected")):
        del lines[0]
    if version:
        lines += version.last.reasons
    lines.append(f"Version {champion} is the champion." if champion else "There is no champion.")
    return Headline("bad", title, lines)


def _why_champion(event: Event) -> list[str]:
    if event.comparison and (rows := event.comparison.get("pooled_rows")):
        return [f"On {rows:,} test rows of several days, these settings are no worse than version {event.against}."]
    if event.comparison:
        return [f"It is no worse than version {event.against} on the same rows."]
    if event.outcome == Outcome.PROMOTED and not event.against:
        return []
    return [f"It was {event.outcome}.", *event.reasons]


def headline(record: Record, bundle: str | None, failure: Failure | None) -> Headline:
    """`bundle` is the id of the one that this run offered to the registry."""
    version = next((version for version in record.versions if version.id == bundle), None)
    if failure:
        return _of_failure(failure, record.champion, version)
    if not version:
        return Headline("good", "This model passed the gate", ["It was not offered to the registry."])
    if version.version == record.champion:
        reasons = ["It passed the gate.", *_why_champion(version.last)]
        return Headline("good", f"Version {version.version} is the champion", reasons)
    champion = record.numbered(record.champion) if record.champion else None
    if champion and champion.origin == version.origin:
        reasons = [f"It is version {version.version}, which passed the gate, with newer tables."]
        return Headline("good", f"Version {champion.version} is the champion", reasons)
    if version.is_held:
        reasons = version.last.reasons
    elif version.is_rolled_back:
        reasons = ["It was rolled back.", *version.last.reasons]
    else:
        reasons = ["It was replaced."]
    live = f"version {record.champion} is the champion" if record.champion else "there is no champion yet"
    return Headline("held", f"Version {version.version} passed the gate, but {live}", reasons)
