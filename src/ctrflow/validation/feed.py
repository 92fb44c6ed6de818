"""Hold each new file against the champion's training data. A broken feed stops the run; drift is reported."""

import math
from dataclasses import dataclass, field

from ctrflow.data.parsed import ParsedFile, read_part
from ctrflow.scoring.guard.sample import Draw, Sample
from ctrflow.scoring.scorer import Scorer

NOTABLE_RATE_FACTOR = 1.2
BROKEN_RATE_FACTOR = 3
NOTABLE_ROW_FACTOR = 2
BROKEN_ROW_SHARE = 0.1


@dataclass
class FeedCheck:
    broken: list[str] = field(default_factory=list)
    drift: list[str] = field(default_factory=list)

    def add(self, finding: str, is_broken: bool) -> None:
        (self.broken if is_broken else self.drift).append(finding)


def check_columns(champion: Scorer, file: ParsedFile) -> FeedCheck:
    """The test that scoring applies."""
    sample = Sample()
    for part in file.parts():
        draw = Draw.of(read_part(part), file.summary.rows)
        sample.add(Draw(champion.reader.conform(draw.rows), draw.out_of))
    return FeedCheck(champion.guard.faults(sample, is_whole_log=True), champion.guard.notes(sample))


def check_feed(champion: Scorer, file: ParsedFile, label: str, may_be_partial: bool = False) -> FeedCheck:
    """The columns, and two more tests that only a labelled log allows. Part of a day may be of any size."""
    check = check_columns(champion, file)
    earlier = champion.bundle.manifest.lineage.files
    sizes = [source.rows for source in earlier]
    shown = sum(source.impressions or source.rows for source in earlier)
    _check_click_rate(check, file, label, sum(source.clicks for source in earlier) / shown)
    if not may_be_partial:
        _check_size(check, file.summary.rows, sizes)
    return check


def _check_click_rate(check: FeedCheck, file: ParsedFile, label: str, usual_rate: float) -> None:
    clicks = file.summary.clicks
    expected = usual_rate * file.summary.shown
    factor = max(clicks, expected) / max(min(clicks, expected), 0.5)
    is_beyond_chance = abs(clicks - expected) > 5 * math.sqrt(expected) + 3
    if factor > NOTABLE_RATE_FACTOR and is_beyond_chance:
        rate = clicks / max(file.summary.shown, 1)
        finding = f"column '{label}' has a click rate of {rate:.2%}, against {usual_rate:.2%} in training"
        check.add(finding, is_broken=factor > BROKEN_RATE_FACTOR)


def _check_size(check: FeedCheck, rows: int, sizes: list[int]) -> None:
    # One or two files say little of how large a file usually is.
    if len(sizes) >= 3 and not min(sizes) / NOTABLE_ROW_FACTOR <= rows <= max(sizes) * NOTABLE_ROW_FACTOR:
        finding = f"it has {rows:,} rows, and earlier files had {min(sizes):,} to {max(sizes):,}"
        check.add(finding, is_broken=rows < min(sizes) * BROKEN_ROW_SHARE)
