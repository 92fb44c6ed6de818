"""Git's copy of the record and this machine's, and evidence over days."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from ctrflow.bundle.record import RECORD, Event, Outcome, Record, Version, read_record, shared_copy, write_record
from ctrflow.config.sections.operation import Promote
from ctrflow.errors import UsageError
from ctrflow.evaluation.challenge import Challenge
from ctrflow.evaluation.metrics import sigmoid


def with_version(record, name, outcome):
    record = deepcopy(record)
    number = len(record.versions) + 1
    events = [Event(outcome=outcome, reasons=[])]
    record.versions.append(Version(version=number, id=name, weights=name, metrics={}, events=events))
    if outcome == Outcome.PROMOTED:
        record.predecessors += filter(None, [record.champion])
        record.champion = number
    return record


def read_both(folder, shared, local):
    write_record(folder, local)
    kept = (folder / RECORD).read_bytes()
    write_record(folder, shared)
    (folder / RECORD).write_bytes(kept)
    return read_record(folder)


def test_the_copy_that_knows_more_rules_and_two_that_parted_lose_nothing(tmp_path):
    folder = tmp_path / "registry"
    first = with_version(Record(), "a", Outcome.PROMOTED)
    second = with_version(first, "b", Outcome.PROMOTED)
    assert read_both(folder, first, second) == read_both(folder, second, first) == second

    here = with_version(replace(second, champion=1, predecessors=[]), "ours", Outcome.HELD)
    here.versions[1].events.append(Event(outcome=Outcome.ROLLED_BACK, reasons=[]))
    merged = read_both(folder, with_version(second, "theirs", Outcome.HELD), here)
    assert {version.version: version.id for version in merged.versions} == {1: "a", 2: "b", 3: "theirs", 4: "ours"}
    assert merged.champion == 1 and merged.numbered(2).is_rolled_back

    shared_copy(folder).write_text("<<<<<<< HEAD")
    with pytest.raises(UsageError, match="merge conflict"):
        read_record(folder)


def days_until_promoted(seed, extra_noise, days=20, rows=3000):
    """Two models with errors of their own, on too few rows for one day to tell them apart."""
    rng = np.random.default_rng(seed)
    earlier = []
    for day in range(days):
        logit = rng.normal(-1.5, 1, rows)
        labels = (rng.random(rows) < sigmoid(logit)).astype(np.int8)
        champion, challenger = (sigmoid(logit + rng.normal(0, noise, rows)) for noise in (0.15, 0.15 + extra_noise))
        challenge = Challenge(labels, np.ones(rows), champion, challenger, np.arange(rows) + day * rows)
        verdict = challenge.judge(Promote(), pl.DataFrame(), earlier)
        if not verdict.reasons:
            return day + 1, verdict.comparison.pooled_rows
        earlier.append(verdict.evidence)
        # The same rows again add nothing.
        assert challenge.judge(Promote(), pl.DataFrame(), earlier).evidence is None
    return None


def test_evidence_adds_up_for_an_equal_challenger_and_not_for_a_worse_one():
    equal = [days_until_promoted(seed, 0) for seed in range(10)]
    assert all(equal) and any(pooled for _, pooled in equal)
    assert all(pooled in (None, 3000 * days) for days, pooled in equal)
    assert not any(days_until_promoted(seed, 0.3) for seed in range(5))
