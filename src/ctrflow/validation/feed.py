"""Hold each new file against the champion's training data. A broken feed stops the run; drift is reported."""

import math
from dataclasses import dataclass, field

from ctrflow.data.parsed import ParsedFile, read_part
from ctrflow.features.drift import ENOUGH_VALUES, missing_share
from ctrflow.scoring.monitor import DriftMonitor
from ctrflow.scoring.scorer import Scorer

BROKEN_MISSING_RISE, BROKEN_RATE_FACTOR, BROKEN_ROW_SHARE = 0.5, 3, 0.1
NOTABLE_RATE_FACTOR, NOTABLE_ROW_FACTOR = 1.2, 2


@dataclass
class FeedCheck:
    broken: list[str] = field(default_factory=list)
    drift: list[str] = field(default_factory=list)


def check_feed(champion: Scorer, file: ParsedFile, label: str) -> FeedCheck:
    monitor, check, lineage = DriftMonitor(champion), FeedCheck(), champion.manifest["lineage"]
    for part in file.parts():
        for rows in map(champion.reader.conform, read_part(part).iter_slices(16_384)):
            monitor.add(monitor.look(rows, *champion.encoder.encode(rows)))
    check.broken += monitor.broken_fields()
    for drift in monitor.drifts():
        before, now = missing_share(drift.before), missing_share(drift.now)
        gone = now - before > BROKEN_MISSING_RISE or (now == 1 and before < 0.9)
        if gone and drift.now.sum() >= ENOUGH_VALUES:
            check.broken.append(f"column '{drift.field}' is {now:.0%} missing, against {before:.0%} in training")
        else:
            check.drift += drift.notes()

    count, clicks = file.summary.rows, file.summary.clicks
    sizes = sorted(source["rows"] for source in lineage["files"])
    expected = count * sum(source["clicks"] for source in lineage["files"]) / sum(sizes)
    factor = max(clicks, expected) / max(min(clicks, expected), 0.5)
    if factor > NOTABLE_RATE_FACTOR and abs(clicks - expected) > 5 * math.sqrt(expected) + 3:
        rates = f"column '{label}' has a click rate of {clicks / count:.2%}, against {expected / count:.2%} in training"
        (check.broken if factor > BROKEN_RATE_FACTOR else check.drift).append(rates)
    # One or two files say little of how large a file usually is.
    if len(sizes) >= 3 and not sizes[0] / NOTABLE_ROW_FACTOR <= count <= sizes[-1] * NOTABLE_ROW_FACTOR:
        counts = f"it has {count:,} rows, and earlier files had {sizes[0]:,} to {sizes[-1]:,}"
        (check.broken if count < sizes[0] * BROKEN_ROW_SHARE else check.drift).append(counts)
    return check
