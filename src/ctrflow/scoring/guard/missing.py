"""A column that has gone empty."""

import math

from ctrflow.features.drift import missing_share
from ctrflow.scoring.guard.evidence import Evidence

BROKEN_RISE = 0.5
# What chance would give once in e**20 batches.
_LOG_ODDS = 20
# A profile can't show that something never happens.
_LEAST_SHARE = 0.02


def has_gone_empty(evidence: Evidence, field: int, now: float) -> bool:
    before = missing_share(evidence.profile[field])
    if now - before <= BROKEN_RISE and not (now == 1 and before < 0.9):
        return False
    usual = max(before, _LEAST_SHARE)
    divergence = now * math.log(now / usual)
    if now < 1:
        divergence += (1 - now) * math.log((1 - now) / (1 - usual))
    return evidence.independent_rows(field, before) * divergence > _LOG_ODDS


def missing_fault(evidence: Evidence, field: int) -> str | None:
    now = missing_share(evidence.counts[field])
    if not has_gone_empty(evidence, field, now):
        return None
    before = missing_share(evidence.profile[field])
    return f"column '{evidence.name(field)}' is {now:.0%} missing, against {before:.0%} in training"
