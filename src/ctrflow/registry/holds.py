"""What the registry's history says of a challenger: rollbacks to respect, earlier evidence, a stale champion."""

from ctrflow.bundle.contents import Lineage
from ctrflow.bundle.record import CROWNINGS, Version
from ctrflow.evaluation.evidence import Evidence
from ctrflow.registry.changes import Choices
from ctrflow.registry.store import Registry

DAY_SECONDS = 86_400


def _settings_brought_back(registry: Registry, rolled_back: Version, champion: int, challenger: Choices) -> list[str]:
    undone = rolled_back.last.undone
    if undone is None:  # Format 1 did not note them.
        undone = registry.settings_changed(rolled_back.version, since=champion) or {}
    kept = [key for key, value in undone.items() if challenger.get(key) == value]
    if not kept:
        return []
    # A person who has since promoted a model with such a setting has accepted it.
    live = registry.choices(champion)
    return [key for key in kept if live is None or live.get(key) != undone[key]]


def rollback_objection(registry: Registry, challenger: Version, lineage: Lineage) -> str | None:
    """Why promoting the challenger would undo a rollback, if it would."""
    if not registry.champion:
        return None
    champion = registry.version(registry.champion)
    rolled_back = [
        version
        for version in registry.versions
        if version is not challenger and version.is_rolled_back and not version.last.tables_only
    ]
    parent = registry.find(lineage.parent)
    choices = registry.choices(challenger.version) if rolled_back else None
    for other in rolled_back:
        name = f"version {other.version}, which was rolled back"
        # The same weights exported anew have another id. Those that the champion shares were not at fault.
        if other.weights == challenger.weights != champion.weights:
            return f"It has the weights of {name}."
        if parent and parent.origin == other.origin and other.weights != champion.weights:
            return f"It was warm-started from {name}."
        if other.data and (other.data, other.settings) == (challenger.data, challenger.settings):
            return f"It has the data and the settings of {name}."
        if choices and (keys := _settings_brought_back(registry, other, champion.version, choices)):
            return (
                f"It keeps a change to {', '.join(keys)} that came with {name}. "
                "Undo the change, or accept it with `ctrflow promote`."
            )
    return None


def undone_refreshes(registry: Registry, champion: Version) -> list[Version]:
    family = registry.family(champion.version)
    return [version for version in family if version.is_rolled_back and version.last.tables_only]


def earlier_evidence(registry: Registry, challenger: Version) -> list[Evidence]:
    """What challengers with the same settings showed against this champion. No two parts share a row."""
    family = registry.family(registry.champion) if registry.champion else []
    champions = {version.version for version in family}
    return [
        other.last.evidence
        for other in registry.versions
        if other is not challenger
        and other.settings == challenger.settings
        and other.is_held
        and other.last.against in champions
        and other.last.evidence
    ]


def _day(version: Version) -> int | str | None:
    """With no split by time, each set of files counts as a day."""
    return version.data if version.data_end is None else version.data_end // DAY_SECONDS


def days_held(registry: Registry) -> int:
    """On how many days of data a challenger was held, since the champion was last chosen."""
    if not registry.champion:
        return 0
    champion = registry.version(registry.champion)
    events = [event for version in registry.family(champion.version) for event in version.events]
    chosen = max(event.time for event in events if event.outcome in CROWNINGS and not event.tables_only)
    held = [version for version in registry.versions if version.is_held and version.events[0].time > chosen]
    return len({_day(version) for version in held} - {_day(champion)})
