"""How the last hour's requests differ from the training rows.

A request only sets a few of its rows aside. They are counted twice a second, into a file for each worker and
period, and a scrape adds up the files of all workers.
"""

import os
import random
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ctrflow.features.drift import Drift, Histogram
from ctrflow.files import read_json, write_json
from ctrflow.scoring.scorer import Scorer
from ctrflow.serving.candidates import Candidates

PERIOD_SECONDS = 600
PERIODS = 6
# Between two counts. It bounds what drift costs, however busy the worker is.
SAMPLE_ROWS = 250


def _period() -> int:
    return int(time.time() // PERIOD_SECONDS)


class DriftSample:
    def __init__(self, scorer: Scorer, folder: Path) -> None:
        self._scorer = scorer
        self._folder = folder
        self._histogram = Histogram(scorer.encoder.layout)
        self._records: list[dict[str, Any]] = []
        self._period = _period()
        self._counts = self._histogram.empty()

    def take(self, candidates: Candidates) -> None:
        room = SAMPLE_ROWS - len(self._records)
        if room <= 0:
            return
        # A context is one user. Counted once for each candidate, a few users would look like a shift.
        wanted = 1 if candidates.context else min(room, len(candidates))
        self._records += candidates.records(random.sample(range(len(candidates)), wanted))

    def count(self) -> None:
        records = self._records
        if not records:
            return
        self._records = []
        if self._period != _period():
            self._period = _period()
            self._counts = self._histogram.empty()
            for path in set(self._folder.glob("drift-*")) - set(self._recent_files()):
                path.unlink(missing_ok=True)
        self._counts += self._histogram.count(*self._scorer.encode(records))
        write_json(self._folder / f"drift-{self._period}-{os.getpid()}.json", self._counts.tolist())

    def of_all_workers(self) -> list[Drift]:
        total = self._histogram.empty()
        for path in self._recent_files():
            with suppress(FileNotFoundError):
                total += np.array(read_json(path))
        profile = self._scorer.bundle.manifest.profile
        return [
            Drift(feature.name, np.array(profile[feature.name]), counts)
            for feature, counts in zip(self._scorer.encoder.features, total, strict=True)
            if feature.shows_drift
        ]

    def _recent_files(self) -> list[Path]:
        periods = [_period() - age for age in range(PERIODS)]
        return [path for period in periods for path in self._folder.glob(f"drift-{period}-*")]
