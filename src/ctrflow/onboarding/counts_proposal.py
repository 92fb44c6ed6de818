"""Recognise a log whose rows are counts of impressions and clicks, as an ad platform's report is."""

from ctrflow.data.counts import made_from_clicks
from ctrflow.data.names import has_clicks_name, has_impressions_name
from ctrflow.onboarding.proposal import Proposal
from ctrflow.onboarding.sample import Sample


def _is_count(sample: Sample, name: str) -> bool:
    counts, misfits = sample.convert(name, "count")
    return misfits <= len(counts) // 100 and counts.count() > 0


def find_counts(sample: Sample, label: str | None, impressions: str | None) -> tuple[str, str] | None:
    """The columns of clicks and of impressions. Either may be known already."""
    labels = [label] if label else list(filter(has_clicks_name, sample.cells))
    totals = [impressions] if impressions else list(filter(has_impressions_name, sample.cells))
    for clicks_name in labels:
        for shown_name in totals:
            if clicks_name == shown_name or not (_is_count(sample, clicks_name) and _is_count(sample, shown_name)):
                continue
            clicks, shown = (sample.convert(name, "count")[0] for name in (clicks_name, shown_name))
            # Beside a label of 0 and 1, a number of impressions is more likely a feature: how often the ad was seen.
            is_counted = impressions or (clicks > 1).any()
            if is_counted and len(clicks) == len(shown) and (clicks > shown).sum() <= len(clicks) // 20:
                return clicks_name, shown_name
    return None


def as_outcome(sample: Sample, name: str, label: str, impressions: str) -> Proposal | None:
    """A report's other figures, such as its CTR or its spend, are known only after the clicks."""
    column, clicks, shown = (sample.convert(each, "number")[0] for each in (name, label, impressions))
    if not len(column) == len(clicks) == len(shown):
        return None
    how = made_from_clicks(column, *(counts.fill_nan(None).fill_null(0).to_numpy() for counts in (clicks, shown)))
    return Proposal("ignore", f"{how}, so it is not known before them") if how else None
