"""Settings in the making: what a sample of the user's files says of the label, the time and each column."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from ctrflow.config.loading import check_settings
from ctrflow.config.sections.data import Data
from ctrflow.data.names import has_time_name
from ctrflow.data.raw import Request
from ctrflow.data.schema import FileFormat
from ctrflow.data.sources import DataFile, list_files
from ctrflow.errors import DataError, UsageError
from ctrflow.onboarding.click_sample import ClickSample
from ctrflow.onboarding.counts_proposal import as_outcome
from ctrflow.onboarding.file_settings import guess_and_sample
from ctrflow.onboarding.label_proposal import LABEL_NAMES, settle_label
from ctrflow.onboarding.negatives_proposal import MODEL, has_clicks_alone, propose_item
from ctrflow.onboarding.past_proposal import Log, propose_past
from ctrflow.onboarding.proposal import as_position, propose
from ctrflow.onboarding.sample import Sample, sample_files


@dataclass
class Draft:
    raw: dict[str, Any]
    """As params.yaml will hold them, not yet checked."""
    reasons: dict[str, str] = field(default_factory=dict)
    """For each column's kind."""
    notes: list[str] = field(default_factory=list)

    def learn_from(self, files: list[DataFile], root: Path, given: dict[str, Any]) -> None:
        """`given` are the settings that the user's options make."""
        data = self.raw["data"]
        data |= {key: value for key, value in given["data"].items() if value is not None}
        checked = _checked_format(data)

        label = str(data.get("label", "label"))
        expected = [label] if "label" in data else LABEL_NAMES
        request = Request(FileFormat.of(checked), expected, label)
        sample = guess_and_sample(files, request, given["data"])
        source = str(files[0])
        if not sample.cells:
            raise DataError(f"{source}: the file has no rows.")
        data |= sample.settings
        click_sample = self._sample_clicks(sample, root) if data.get("clicks") else None
        if not click_sample:
            self.notes.append(settle_label(data, sample, source, bool(_given_negatives(given))))
        if labels := data.get("more_labels"):
            data["more_labels"] = {
                sample.spelling(str(name), "data.more_labels", source): labels[name] for name in labels
            }
        for key in ("time", "weight"):
            if key in data:
                data[key] = sample.spelling(str(data[key]), f"data.{key}", source)

        labels = sample.labels = click_sample.labels(sample) if click_sample else self._labels(sample)
        self._propose(sample, given)
        for table in checked.side_tables:
            self._propose(
                sample_files(list_files(table.path, root), Request(FileFormat.of(table), [table.key], "")), given
            )
        self._propose_position(sample, given)
        may_lack_negatives = labels.min() == 1 and not click_sample and not data.get("impressions")
        if _given_negatives(given) or (may_lack_negatives and has_clicks_alone(files, sample, _checked_format(data))):
            self._propose_negatives(sample, given)
        if data.get("time"):
            self._use_as_time(data["time"])
        is_random = given.get("split", {}).get("method") == "random"
        time = data.get("time") or (None if is_random and not click_sample else self._find_time(sample, given))
        if click_sample and not data.get("time"):
            if not time:
                raise UsageError(f"{source}: a click log needs the time of each impression. Name it with --time.")
            data["time"] = time
            self.notes.append(f"The time is '{time}'.")
        if not time or is_random:
            return
        # Only a model that is judged on later rows can show what the past is worth.
        if data.get("test") and not self._is_later(sample_files(list_files(data["test"], root), request), sample, time):
            return
        if not data.get("time"):
            data["time"] = time
            self.notes.append(f"The time is '{time}'." if data.get("test") else f"The split is by time, on '{time}'.")
        self._propose_past(sample, labels, given)

    def _sample_clicks(self, sample: Sample, root: Path) -> ClickSample:
        data = self.raw["data"]
        click_sample = ClickSample.of(data["clicks"], sample, root)
        clicks = click_sample.options
        data["clicks"] = clicks.model_dump(exclude_unset=True)
        data.setdefault("label", "click")
        self.raw.setdefault("features", {})[clicks.key] = {"kind": "ignore"}
        self.reasons[clicks.key] = "joins each click to its impression"
        self.notes.append(
            f"An impression is clicked if {clicks.path} has its '{clicks.key}' within {clicks.within_hours:g} hours, "
            f"by '{clicks.time}'."
        )
        return click_sample

    def _propose_negatives(self, sample: Sample, given: dict[str, Any]) -> None:
        features = self.raw["features"]
        kinds = {name: _given_kind(given, name) or features[name]["kind"] for name in sample.cells if name in features}
        own = _given_negatives(given).get("item")
        found = propose_item(sample, kinds, str(own[0]) if isinstance(own, list) and own else None)
        if not found:
            self.notes.append("Every row is a click. Name the item and its own columns in encode.sample_negatives.")
            return
        time = self.raw["data"].get("time")
        columns = own or [name for name in found if name != time]
        self.raw["encode"] = {"sample_negatives": {"item": columns}}
        self.raw["model"] = dict(MODEL)
        for name in (name for name, kind in kinds.items() if kind == "position"):
            features[name] = {"kind": "ignore"}
            self.reasons[name] = "a position, which a sampled item does not have"
        self.notes.append(
            f"The model learns from clicks alone, against other items drawn at random. The item is '{columns[0]}'"
            + (f", with its own {', '.join(map(str, columns[1:]))}" if columns[1:] else "")
            + " (encode.sample_negatives). Its scores will rank items, and will not be click probabilities."
        )

    def _propose(self, sample: Sample, given: dict[str, Any]) -> None:
        data = self.raw["data"]
        features = self.raw.setdefault("features", {})
        for name in sample.cells:
            if name in (
                data["label"],
                data.get("weight"),
                data.get("impressions"),
                *data.get("more_labels", ()),
                *features,
            ):
                continue
            proposal = propose(sample, name, name == data.get("time"))
            if proposal.kind == "numeric" and data.get("impressions") in sample.cells and data["label"] in sample.cells:
                proposal = as_outcome(sample, name, data["label"], data["impressions"]) or proposal
            features[name] = {"kind": proposal.kind, **proposal.options}
            self.reasons[name] = proposal.reason
            if (_given_kind(given, name) or proposal.kind) == "categorical" and not data.get("max_bad_rows"):
                sample.refuse_misfits(name, "text", f"To leave the column out: --set features.{name}.kind=ignore.")

    def _propose_position(self, sample: Sample, given: dict[str, Any]) -> None:
        """The first column that looks like one, unless the user's own settings make it an ordinary feature."""
        if any(_given_kind(given, name) == "position" for name in given.get("features", {})):
            return
        named = set(_words_in([given.get("features"), given.get("validate", {}).get("ranges"), given.get("report")]))
        named.update(str(table.get("key")) for table in self.raw["data"].get("side_tables", []))
        features = self.raw["features"]
        for name in sample.cells:
            if name in features and name not in named and (proposal := as_position(sample, name)):
                features[name] = {"kind": proposal.kind}
                self.reasons[name] = proposal.reason
                return

    def _use_as_time(self, name: str) -> None:
        features = self.raw["features"]
        if features[name]["kind"] != "time" or self.raw["data"].get("time_format"):
            features[name] = {"kind": "time"}
            self.reasons[name] = "the time column; gives the hour and the weekday"

    def _find_time(self, sample: Sample, given: dict[str, Any]) -> str | None:
        for name in filter(has_time_name, sample.cells):
            proposed = self.raw["features"].get(name, {})
            if (_given_kind(given, name) or proposed.get("kind")) != "time":
                continue
            seconds = self._seconds(sample, name)
            if seconds.n_unique() >= 20 and seconds.null_count() < len(seconds) / 100:
                return name
        return None

    def _seconds(self, sample: Sample, time: str) -> pl.Series:
        format = self.raw["data"].get("time_format") or self.raw["features"][time].get("format")
        return sample.convert(time, "time", format=format)[0]

    def _is_later(self, test: Sample, train: Sample, time: str) -> bool:
        if time not in test.cells:
            return False
        start = self._seconds(test, time).quantile(0.01)
        end = self._seconds(train, time).quantile(0.99)
        return start is not None and end is not None and start >= end

    def _labels(self, sample: Sample) -> pl.Series:
        data = self.raw["data"]
        if data.get("impressions"):
            return (sample.convert(data["label"], "count")[0] > 0).cast(pl.Int8)
        if data["label"] not in sample.cells:
            return pl.repeat(1, max(map(len, sample.cells.values())), dtype=pl.Int8, eager=True)
        positive = data.get("positive")
        if positive is not None:
            positive = list(map(str, positive if isinstance(positive, list) else [positive]))
        return sample.convert(data["label"], "label", positive=positive, threshold=data.get("threshold"))[0]

    def _propose_past(self, sample: Sample, labels: pl.Series, given: dict[str, Any]) -> None:
        data = self.raw["data"]
        features = self.raw["features"]
        if any(_given_kind(given, name) in ("rate", "history") for name in given.get("features", {})):
            return
        kinds = {name: _given_kind(given, name) or features[name]["kind"] for name in sample.cells if name in features}
        ids = [name for name, kind in kinds.items() if kind == "categorical"]
        keys = [sample.convert(name, "extra")[0] for name, kind in kinds.items() if kind in ("categorical", "numeric")]
        keys += [sample.convert(name, "list")[0].list.join("|") for name, kind in kinds.items() if kind == "multi"]
        # A column that only some of the sampled files have can't be lined up with the others.
        whole = pl.DataFrame([column for column in keys if len(column) == len(labels)])
        for name, proposal in propose_past(Log(self._seconds(sample, data["time"]), labels, whole, ids)).items():
            if proposal.kind == "rate" and "sample_negatives" in self.raw.get("encode", {}):
                continue  # With clicks alone there is no click rate.
            if name not in sample.cells and name not in features:
                features[name] = {"kind": proposal.kind, **proposal.options}
                self.reasons[name] = proposal.reason


def _checked_format(data: dict[str, Any]) -> Data:
    """The files can't be read until their format is checked, and that needs some feature to stand in."""
    if not isinstance(data.get("more_labels", {}), dict):
        raise UsageError("data.more_labels: give each label with its options, as in {like: {}, sale: {given: click}}.")
    format_only = {
        "data": data | {"time_format": None, "time": None, "clicks": None, "impressions": None, "more_labels": {}},
        "features": {"\0": {"kind": "numeric"}},
    }
    return check_settings(format_only).data


def _words_in(settings: Any) -> Iterator[str]:
    """Every key and value, at any depth."""
    if isinstance(settings, dict):
        settings = [*settings, *settings.values()]
    if isinstance(settings, list):
        for inner in settings:
            yield from _words_in(inner)
    else:
        yield str(settings)


def _given_negatives(given: dict[str, Any]) -> dict[str, Any]:
    encode = given.get("encode")
    negatives = encode.get("sample_negatives") if isinstance(encode, dict) else None
    return negatives if isinstance(negatives, dict) else {}


def _given_kind(given: dict[str, Any], name: str) -> Any:
    features = given.get("features")
    feature = features.get(name) if isinstance(features, dict) else None
    return feature.get("kind") if isinstance(feature, dict) else None
