"""From the options of `ctrflow init` and the user's files to a project's first settings."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ctrflow.config.loading import Key, assign, check_settings
from ctrflow.config.presets import PRESETS
from ctrflow.config.settings import Settings
from ctrflow.data import simulator
from ctrflow.data.raw import Request, match_names
from ctrflow.data.schema import FileFormat
from ctrflow.data.sources import list_files
from ctrflow.errors import DataError, UsageError, suggest
from ctrflow.onboarding.proposal import LABEL_NAMES, Sample, has_time_name, propose, sample_files


@dataclass
class Draft:
    """Settings in the making, with the reason for each column's kind."""

    raw: dict[str, Any]
    reasons: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def _spelling(self, wanted: str, sample: Sample, option: str, source: str) -> str:
        if not (found := match_names([wanted], list(sample.cells), source)):
            hint = suggest(wanted, sample.cells) or f" Its columns: {', '.join(list(sample.cells)[:30])}."
            raise DataError(f"{source}: no column '{wanted}' for {option}.{hint}")
        return found[wanted]

    def _find_label(self, sample: Sample, source: str) -> str:
        data, names = self.raw["data"], list(sample.cells)
        if "label" in data:
            return self._spelling(str(data["label"]), sample, "--label", source)
        if named := match_names(LABEL_NAMES, names, source):
            return next(iter(named.values()))
        ends = [name for name in {names[0], names[-1]} if sample.convert(name, "extra")[0].drop_nulls().n_unique() == 2]
        if len(ends) != 1 or "columns" not in data:
            raise UsageError(f"{source}: name the label with --label. Its columns: {', '.join(names[:30])}.")
        return ends[0]

    def _settle_label(self, sample: Sample, source: str) -> None:
        data = self.raw["data"]
        label = data["label"] = self._find_label(sample, source)
        if not data.get("positive") and data.get("threshold") is None and sample.convert(label, "label")[1]:
            values = (
                sample.convert(label, "extra")[0]
                .drop_nulls()
                .str.strip_suffix(".")
                .value_counts(sort=True, name="#")[label]
            )
            if len(values) == 2 and sample.convert(label, "label")[0].is_null().all():
                data["positive"] = values[1]
        self.notes.append(
            f"The label is '{label}'"
            + (f", and {data['positive']!r} counts as a click." if data.get("positive") else ".")
        )

    def _propose(self, sample: Sample) -> None:
        data, features = self.raw["data"], self.raw.setdefault("features", {})
        for name in sample.cells:
            if name not in (data["label"], data.get("weight"), *features):
                proposal = propose(sample, name, name == data.get("time"))
                features[name], self.reasons[name] = {"kind": proposal.kind, **proposal.options}, proposal.reason

    def learn_from(self, files: list[Path], root: Path, hinted: dict[str, Any]) -> None:
        """`hinted` are the settings as --set will leave them."""
        data, source = self.raw["data"], str(files[0])
        data |= {key: value for key, value in hinted["data"].items() if value is not None}
        given = check_settings(
            {"data": data | {"time_format": None, "time": None}, "features": {"\0": {"kind": "numeric"}}}
        ).data
        label = str(data.get("label", "label"))
        sample = sample_files(
            files, Request(FileFormat.of(given), [*LABEL_NAMES, label] if "label" not in data else [label], label)
        )
        if not sample.cells:
            raise DataError(f"{source}: the file has no rows.")
        data |= sample.settings
        self._settle_label(sample, source)
        for key in ("time", "weight"):
            if key in data:
                data[key] = self._spelling(str(data[key]), sample, f"data.{key}", source)
        self._propose(sample)
        for table in given.side_tables:
            self._propose(sample_files([root / table.path], Request(FileFormat.of(table), [table.key], "")))
        self._settle_time(sample, hinted)

    def _settle_time(self, sample: Sample, hinted: dict[str, Any]) -> None:
        data, features = self.raw["data"], self.raw["features"]
        if time := data.get("time"):
            if features[time]["kind"] != "time" or data.get("time_format"):
                features[time], self.reasons[time] = {"kind": "time"}, "the time column; gives the hour and the weekday"
            return
        for name in sample.cells:
            kind = hinted.get("features", {}).get(name, {}).get("kind") or features.get(name, {}).get("kind")
            if (
                kind == "time"
                and has_time_name(name)
                and not data.get("test")
                and hinted.get("split", {}).get("method") != "random"
            ):
                seconds = sample.convert(name, "time", format=features[name].get("format"))[0]
                if seconds.n_unique() >= 20 and seconds.null_count() < len(seconds) / 100:
                    data["time"] = name
                    self.notes.append(f"The split is by time, on '{name}'.")
                    return


def _stored(path: str, root: Path) -> str:
    """Relative to the project if it is inside it, so that clones work; otherwise absolute."""
    absolute = Path(os.path.abspath(Path(path).expanduser()))
    if not any(character in path for character in "*?[") and not absolute.exists() and (root / path).exists():
        absolute = Path(os.path.abspath(root / path))
    return str(absolute.relative_to(root) if absolute.is_relative_to(root) else absolute)


def first_settings(root: Path, preset: str | None, changes: dict[Key, Any]) -> tuple[Settings, Draft]:
    hinted = assign({"data": {}}, changes)
    data = hinted["data"]
    if not isinstance(data, dict):
        raise UsageError("data: this is a section; set a key within it, such as data.path.")
    if preset and preset not in PRESETS:
        raise UsageError(f"--preset: '{preset}' is not one of {', '.join(PRESETS)}.{suggest(preset, PRESETS)}")
    if not data.get("path"):
        if preset or data.keys() & {"label", "valid", "test"}:
            raise UsageError("--preset, --label, --valid and --test describe your files, so they need --data.")
        features = {name: {"kind": kind} for name, kind in simulator.FEATURES.items()}
        raw = {"data": {"time": "time"}, "features": features, "report": {"user": "user"}}
        draft = Draft(raw, {"true_probability": "known only in a simulation"}, ["The data is simulated."])
        return check_settings(assign(draft.raw, changes)), draft
    paths = {key: _stored(str(data[key]), root) for key in ("path", "valid", "test") if data.get(key)}
    files, *_ = (list_files(path, root) for path in paths.values())
    data |= paths
    changes = {key: value for key, value in changes.items() if key[0] != "data"}
    if preset:
        draft = Draft(PRESETS[preset](root / paths["path"]))
        draft.raw["data"] |= data | {"path": draft.raw["data"].get("path", paths["path"])}
    else:
        draft = Draft({"data": {}})
    for holder in (data, draft.raw["data"]):
        for table in holder.get("side_tables") or []:
            if isinstance(table, dict) and "path" in table:
                table["path"] = _stored(str(table["path"]), root)
    if not preset:
        draft.learn_from(files, root, hinted)
    draft.raw["data"]["path"] = _stored(str(root / draft.raw["data"]["path"]), root)
    _refuse_unknown_columns(draft, hinted, bool(preset))
    return check_settings(assign(draft.raw, changes)), draft


def _refuse_unknown_columns(draft: Draft, hinted: dict[str, Any], is_preset: bool) -> None:
    features = draft.raw["features"]
    for name, given in hinted.get("features", {}).items():
        if not isinstance(given, dict) or "kind" not in given:
            continue
        if name not in features and given["kind"] != "cross" and not is_preset and name != draft.raw["data"]["label"]:
            raise UsageError(f"features.{name}: the files have no such column.{suggest(name, features)}")
        if name in features and given["kind"] != features[name]["kind"]:
            # The options that were proposed belong to the proposed kind.
            features[name], draft.reasons[name] = {}, "as you set it"
