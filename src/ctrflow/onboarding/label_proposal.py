"""Settle what a log's label is: a column of outcomes, a count of clicks, or nothing because every row is a click."""

from typing import Any

from ctrflow.data.names import match_names
from ctrflow.errors import UsageError
from ctrflow.onboarding.counts_proposal import find_counts
from ctrflow.onboarding.negatives_proposal import may_have_no_label
from ctrflow.onboarding.sample import Sample

LABEL_NAMES = ["click", "clicked", "is_click", "label", "clk", "target", "y"]


def settle_label(data: dict[str, Any], sample: Sample, source: str, samples_negatives: bool) -> str:
    """Fill in the `data` section, and return a note for the user."""
    usual = list(match_names(LABEL_NAMES, list(sample.cells), source).values())
    is_described = any(data.get(key) is not None for key in ("label", "impressions", "positive", "threshold"))
    if not usual and not is_described and (samples_negatives or may_have_no_label(sample)):
        data["label"] = LABEL_NAMES[0]
        return "There is no label, so every row counts as a click. If a column is the label, name it with --label."
    if counts := _counts(data, sample, source, usual):
        data["label"], data["impressions"] = counts
        return f"Each row is a count: '{data['label']}' clicks in '{data['impressions']}' impressions."
    data["label"] = _label(data, sample, source, usual)
    if not data.get("positive") and data.get("threshold") is None:
        _settle_spelling(data, sample)
    if data.get("positive"):
        return f"The label is '{data['label']}', and {data['positive']!r} counts as a click."
    return f"The label is '{data['label']}'."


def _counts(data: dict[str, Any], sample: Sample, source: str, usual: list[str]) -> tuple[str, str] | None:
    """The columns of clicks and of impressions, if the rows are counts."""
    label, impressions = (
        sample.spelling(str(data[key]), f"--{key}", source) if data.get(key) else None
        for key in ("label", "impressions")
    )
    if impressions:
        found = (label, impressions) if label else find_counts(sample, None, impressions)
        if not found:
            raise UsageError(f"{source}: name the column that counts the clicks with --label.")
        return found
    if data.get("positive") or data.get("threshold") is not None or data.get("weight"):
        return None
    # Beside a label of 0 and 1, columns of clicks and impressions are features, such as an ad's totals.
    if not label and any(sample.text(name).n_unique() == 2 for name in usual):
        return None
    return find_counts(sample, label, None)


def _label(data: dict[str, Any], sample: Sample, source: str, usual: list[str]) -> str:
    if "label" in data:
        return sample.spelling(str(data["label"]), "--label", source)
    if usual:
        return usual[0]
    # In a file with no header, the label is usually first or last.
    names = list(sample.cells)
    ends = [name for name in {names[0], names[-1]} if sample.text(name).n_unique() == 2]
    if len(ends) != 1 or "columns" not in data:
        raise UsageError(
            f"{source}: name the label with --label. Its columns: {', '.join(names[:30])}.\n"
            "If every row is a click, name the item and its columns: --set 'encode.sample_negatives.item=[ID, ...]'."
        )
    return ends[0]


def _settle_spelling(data: dict[str, Any], sample: Sample) -> None:
    label = data["label"]
    labels, _ = sample.convert(label, "label")
    if labels.is_null().all():
        # Of two words that we do not know, the rarer is the click.
        words = sample.text(label).str.strip_suffix(".").value_counts(sort=True, name="#")[label]
        if len(words) == 2:
            data["positive"] = words[1]
    elif not data.get("max_bad_rows"):
        sample.refuse_misfits(label, "label", "Here: --set data.positive=VALUE, or --set data.threshold=NUMBER.")
