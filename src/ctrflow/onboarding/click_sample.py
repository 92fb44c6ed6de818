"""What a sample of a click log says of its key and its time."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from ctrflow.config.loading import check_settings
from ctrflow.config.sections.data import Clicks
from ctrflow.data.names import has_time_name, match_names
from ctrflow.data.raw import Request
from ctrflow.data.schema import FileFormat
from ctrflow.data.sources import has_no_bytes, list_files
from ctrflow.errors import DataError, UsageError
from ctrflow.onboarding.proposal import propose
from ctrflow.onboarding.sample import Sample, sample_files

LEAST_DISTINCT_SHARE = 0.75


def _checked(clicks: dict[str, Any]) -> Clicks:
    """The section is checked only within whole settings, so the rest stands in."""
    data = {"path": "impressions", "time": "\0time", "label": "\0label", "clicks": {"key": "\0key"} | clicks}
    checked = check_settings({"data": data, "features": {"\0": {"kind": "numeric"}}}).data.clicks
    assert checked
    return checked


def _find_key(impressions: Sample, clicks: Sample, source: str) -> str:
    """Of the columns that both logs have, the one that best tells impressions apart."""
    shared = match_names(list(impressions.cells), clicks.cells, source)
    distinct = {
        name: impressions.text(name).n_unique() / len(impressions.cells[name])
        for name in shared
        if propose(impressions, name).kind != "time"
    }
    key = max(distinct, key=distinct.__getitem__, default=None)
    if key is None or distinct[key] < LEAST_DISTINCT_SHARE:
        raise UsageError(
            f"{source}: none of its columns names one impression in both logs. Give that column the same name in "
            f"both, and --set data.clicks.key=NAME. Its columns: {', '.join(list(clicks.cells)[:30])}."
        )
    return key


def _find_time(clicks: Sample, source: str) -> str:
    """Where a click also records when its ad was shown, the click's own time is the later."""
    latest = {}
    for name in sorted(clicks.cells, key=has_time_name, reverse=True):
        proposal = propose(clicks, name)
        if proposal.kind == "time":
            latest[name] = clicks.convert(name, "time", **proposal.options)[0].drop_nulls().to_numpy().mean()
    if not latest:
        raise UsageError(
            f"{source}: name the time of each click with --set data.clicks.time=NAME. "
            f"Its columns: {', '.join(list(clicks.cells)[:30])}."
        )
    return max(latest, key=latest.__getitem__)


@dataclass(frozen=True)
class ClickSample:
    options: Clicks
    keys: pl.Series

    @classmethod
    def of(cls, given: dict[str, Any], impressions: Sample, root: Path) -> "ClickSample":
        """`given` is the user's `data.clicks`, which may have only a path."""
        options = _checked(given)
        source = options.path
        files = [path for path in list_files(source, root) if not has_no_bytes(path)]
        expected = [str(given[role]) for role in ("key", "time") if role in given] or list(impressions.cells)
        clicks = sample_files(files, Request(FileFormat.of(options), expected, "")) if files else Sample()
        if not clicks.cells:
            raise DataError(f"{source}: the click log has no rows.")
        if "key" in given:
            key = impressions.spelling(options.key, "data.clicks.key", "the impressions")
        else:
            key = _find_key(impressions, clicks, source)
        keys = clicks.text(clicks.spelling(key, "data.clicks.key", source))
        time = clicks.spelling(options.time, "data.clicks.time", source) if "time" in given else None
        time = time or _find_time(clicks, source)
        found = {"key": key, "time": time}
        if not options.time_format and (format := propose(clicks, time, is_time=True).options.get("format")):
            found["time_format"] = format
        return cls(_checked(given | found), keys)

    def labels(self, impressions: Sample) -> pl.Series:
        """As far as the two samples meet, which is enough to see what moves the click rate."""
        keys = impressions.convert(self.options.key, "extra")[0]
        return keys.is_in(self.keys.implode()).cast(pl.Int8)
