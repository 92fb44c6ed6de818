"""From the options of `ctrflow init` and the user's files to a project's first settings."""

import os
from pathlib import Path
from typing import Any

from ctrflow.config.loading import Key, assign, check_settings
from ctrflow.config.presets import PRESETS
from ctrflow.config.sections.features import OPTIONS
from ctrflow.config.settings import Settings
from ctrflow.data import simulator
from ctrflow.data.sources import list_files, list_files_but
from ctrflow.errors import UsageError, suggest
from ctrflow.onboarding.draft import Draft
from ctrflow.storage.location import locate
from ctrflow.storage.url import Url


def first_settings(root: Path, preset: str | None, changes: dict[Key, Any]) -> tuple[Settings, Draft]:
    given = assign({"data": {}}, changes)
    data = given["data"]
    if not isinstance(data, dict):
        raise UsageError("data: this is a section; set a key within it, such as data.path.")
    if preset and preset not in PRESETS:
        raise UsageError(f"--preset: '{preset}' is not one of {', '.join(PRESETS)}.{suggest(preset, PRESETS)}")
    if not data.get("path"):
        if preset or data.keys() & {"label", "impressions", "valid", "test", "clicks"}:
            raise UsageError(
                "--preset, --label, --impressions, --clicks, --valid and --test describe your files, "
                "so they need --data."
            )
        draft = _simulated_draft()
        return check_settings(assign(draft.raw, changes)), draft

    for key in ("path", "valid", "test"):
        if data.get(key):
            data[key] = _stored(str(data[key]), root)
            list_files(data[key], root)  # Fails if nothing is there.
    _store_side_tables(data, root)
    files = list_files(data["path"], root)
    if (clicks := data.get("clicks")) is not None:
        if not isinstance(clicks, dict) or not clicks.get("path"):
            raise UsageError("data.clicks needs a path. Give --clicks PATH.")
        clicks["path"] = _stored(str(clicks["path"]), root)
        files = list_files_but(data["path"], clicks["path"], root)
    if preset:
        draft = _preset_draft(preset, data, root)
    else:
        draft = Draft({"data": {}})
        draft.learn_from(files, root, given)
    _take_given_kinds(draft, given, is_preset=bool(preset))
    # The draft holds the data section already, with its paths and names as they are to be stored.
    other_changes = {key: value for key, value in changes.items() if key[0] != "data"}
    return check_settings(assign(draft.raw, other_changes)), draft


def _simulated_draft() -> Draft:
    features = {name: {"kind": kind} for name, kind in simulator.FEATURES.items()}
    raw = {"data": {"time": "time"}, "features": features, "report": {"user": "user"}}
    return Draft(raw, {"true_probability": "known only in a simulation"}, ["The data is simulated."])


def _preset_draft(preset: str, data: dict[str, Any], root: Path) -> Draft:
    raw = PRESETS[preset](root / locate(data["path"]))
    # A preset may pick the log's file from the folder that was given.
    path = raw["data"].get("path", data["path"])
    raw["data"] |= data | {"path": _stored(str(root / locate(path)), root)}
    _store_side_tables(raw["data"], root)
    return Draft(raw)


def _stored(path: str, root: Path) -> str:
    """Relative to the project if it is inside it, so that clones work; otherwise absolute."""
    given = locate(path)
    if isinstance(given, Url):
        return str(given)
    absolute = Path(os.path.abspath(given.expanduser()))
    is_glob = any(character in path for character in "*?[")
    if not is_glob and not absolute.exists() and (root / given).exists():
        absolute = Path(os.path.abspath(root / given))
    return str(absolute.relative_to(root) if absolute.is_relative_to(root) else absolute)


def _store_side_tables(data: dict[str, Any], root: Path) -> None:
    for table in data.get("side_tables") or []:
        if isinstance(table, dict) and "path" in table:
            table["path"] = _stored(str(table["path"]), root)


def _take_given_kinds(draft: Draft, given: dict[str, Any], is_preset: bool) -> None:
    features = draft.raw["features"]
    for name, feature in given.get("features", {}).items():
        if not isinstance(feature, dict) or "kind" not in feature:
            continue
        if name in features:
            if feature["kind"] != features[name]["kind"]:
                # The options that were proposed belong to the proposed kind.
                features[name] = {}
                draft.reasons[name] = "as you set it"
        elif _needs_column(feature["kind"]) and not is_preset and name != draft.raw["data"]["label"]:
            raise UsageError(f"features.{name}: the files have no such column.{suggest(name, features)}")


def _needs_column(kind: object) -> bool:
    options = OPTIONS.get(str(kind))
    return options is None or options.column_type is not None
