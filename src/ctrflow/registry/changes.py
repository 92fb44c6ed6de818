"""The settings that made a model, and how two models' differ.

A version keeps its params.yaml. That is read with today's classes, so a setting that was added since has its
default on both sides, and makes no difference.
"""

from pathlib import Path
from typing import Any

from ctrflow.config.loading import load_settings
from ctrflow.config.project import Project
from ctrflow.config.sections.data import FileFormat
from ctrflow.config.settings import Settings
from ctrflow.errors import UsageError

Choices = dict[str, Any]
"""`section.key` to its value. A feature is one value."""

# These sections judge a model, or say where it is made. They do not shape it.
_OPERATION = {"validate", "gate", "promote", "report", "schedule", "engine", "ray"}
_SOURCE = "src/"
_FEATURE_ORDER = "the order of the features"
_PATHS = {"data.path", "data.valid", "data.test"}
_READING = {f"data.{key}" for key in (*FileFormat.model_fields, "max_bad_rows", "side_tables")}


def choices_of(settings: Settings, source_hash: str | None = None) -> Choices:
    """`source_hash` stands for the code of a user's own model."""
    choices: Choices = {_SOURCE: source_hash}
    for section, values in settings.model_dump(mode="json", by_alias=True).items():
        if section not in _OPERATION:
            choices |= {f"{section}.{key}": value for key, value in values.items()}
    # A list, since their order is that of the model's heads.
    choices["data.more_labels"] = [list(pair) for pair in choices["data.more_labels"].items()]
    used = []
    for name, feature in settings.features.items():
        if feature.kind == "ignore":
            del choices[f"features.{name}"]
        else:
            used.append(name)
    choices[_FEATURE_ORDER] = used
    return choices


def _text_of(path: Path) -> str | None:
    return path.read_text().strip() if path.exists() else None


def current_choices(project: Project) -> Choices:
    return choices_of(project.settings, _text_of(project.source_hash))


def stored_choices(folder: Path) -> Choices | None:
    """Those of a version in the registry. None if its params.yaml is not there, or no longer valid."""
    try:
        settings = load_settings(folder / "params.yaml")
    except UsageError:
        return None
    return choices_of(settings, _text_of(folder / "src"))


def without_paths(choices: Choices) -> Choices:
    return {key: value for key, value in choices.items() if key not in _PATHS}


def inherited(choices: Choices) -> Choices:
    """Those that a warm start must share with its parent: what goes in, the network, and what it predicts."""
    return {
        key: value
        for key, value in without_paths(choices).items()
        if key in (_SOURCE, _FEATURE_ORDER, "encode.keep_negatives", "encode.sample_negatives")
        or (key.startswith(("features.", "model.", "data.")) and key not in _READING)
    }


def differences(choices: Choices, others: Choices) -> Choices:
    """The values of `choices` where the two differ. One that it lacks is None."""
    different = {key: choices.get(key) for key in choices | others if choices.get(key) != others.get(key)}
    if sorted(choices[_FEATURE_ORDER]) != sorted(others[_FEATURE_ORDER]):
        del different[_FEATURE_ORDER]  # The feature that came or went is named already.
    return different
