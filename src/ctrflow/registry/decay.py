"""How each champion did on the days that it served, and whether it has decayed."""

import math
from dataclasses import replace

from ctrflow.bundle.record import Outcome, ServedDay, Version, now
from ctrflow.config.settings import Settings
from ctrflow.registry.store import Registry

# Every day is tested, so a false alarm must be rare.
STANDARD_ERRORS = 3


def _last_measured(days: list[ServedDay]) -> list[ServedDay]:
    """The days that one run, the latest, measured."""
    latest = max((day.time for day in days), default=None)
    return [day for day in days if day.time == latest]


def note_days(registry: Registry, number: int, measured: list[ServedDay], present: set[str]) -> None:
    """`present` names the days that the log now has. One that was just measured and then removed was a mistake."""
    withdrawn = {day.name for day in _last_measured(registry.version(number).days)} - present
    if not measured and not withdrawn:
        return
    time = now()
    with registry.changing():
        version = registry.version(number)
        days = {day.name: day for day in version.days if day.name not in withdrawn}
        for day in measured:
            # A file that grows has its older days measured again, and those are no news.
            is_news = day.name not in days or days[day.name].metrics != day.metrics
            days[day.name] = replace(day, time=time if is_news else days[day.name].time)
        version.days = sorted(days.values(), key=lambda day: day.name)


def decay_of_day(version: Version, day: ServedDay, settings: Settings) -> list[str]:
    """A sentence for each way in which the day's figures are worse than allowed, beyond noise."""
    allowed = settings.promote.max_decay
    if allowed is None:
        return []
    tested = version.metrics
    served = day.metrics
    faults = []

    noise = STANDARD_ERRORS * math.hypot(tested["chance_auc_error"], served["chance_auc_error"])
    if served["auc"] < tested["auc"] - allowed * (tested["auc"] - 0.5) - noise:
        faults.append(f"its AUC was {served['auc']:.4f}, against {tested['auc']:.4f} in its test (promote.max_decay)")

    ratio = served["predicted_over_observed"]
    noise = STANDARD_ERRORS * served["predicted_over_observed_error"]
    if abs(ratio - 1) > settings.gate.max_calibration_error + noise:
        faults.append(f"it predicted {ratio:.2f} times the observed clicks (gate.max_calibration_error)")
    return [f"Version {version.version} has decayed: on {day.name} {fault}." for fault in faults]


def decay(registry: Registry, number: int, settings: Settings) -> list[str]:
    """The faults in the last days on which these weights were measured, unless a person has chosen them since."""
    family = registry.family(number)
    latest = _last_measured([day for version in family for day in version.days])
    by_hand = [
        event.time
        for version in family
        for event in version.events
        if event.outcome in (Outcome.PROMOTED_BY_HAND, Outcome.RESTORED) and not event.tables_only
    ]
    return [
        fault
        for version in family
        for day in version.days
        if day in latest and day.time > max(by_hand, default="")
        for fault in decay_of_day(version, day, settings)
    ]
