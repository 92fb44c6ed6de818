"""Settings as text: a commented params.yaml, and the manual's settings page."""

import json
import re
from typing import Any

from pydantic import BaseModel

from ctrflow.config.loading import fields_of, parse_yaml
from ctrflow.config.sections.data import Clicks, FileFormat, SideTable
from ctrflow.config.sections.features import OPTIONS
from ctrflow.config.sections.more_labels import LabelGate, LabelOptions
from ctrflow.config.sections.negatives import SampleNegatives
from ctrflow.config.settings import Settings


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_inline(key)}: {_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    plain = isinstance(value, str) and re.fullmatch(r"[A-Za-z_/][\w./-]*", value)
    # YAML 1.1 readers, which `dvc exp run -S` uses, take these words for booleans.
    if plain and parse_yaml(value, value) == value and value.lower() not in ("yes", "no", "on", "off"):
        return str(value)
    return json.dumps(value, ensure_ascii=False)


def _line(key: str, value: Any, comment: str | None) -> str:
    setting = f"{_inline(key)}: {_inline(value)}"
    return f"{setting:<34} # {' '.join(comment.split())}" if comment else setting


def _keys(section: type[BaseModel]) -> dict[str, Any]:
    """A section's fields, with those about file formats last."""
    return dict(sorted(fields_of(section).items(), key=lambda item: item[0] in FileFormat.model_fields))


def params_text(settings: Settings, reasons: dict[str, str]) -> str:
    values, lines = settings.model_dump(by_alias=True), []
    values["data"]["side_tables"] = [table.model_dump(exclude_defaults=True) for table in settings.data.side_tables]
    for section in ("data", "gate"):
        labels = getattr(settings, section).more_labels
        values[section]["more_labels"] = {name: own.model_dump(exclude_defaults=True) for name, own in labels.items()}
    if clicks := settings.data.clicks:
        always_shown = clicks.model_dump(include={"path", "key", "time", "within_hours"})
        values["data"]["clicks"] = always_shown | clicks.model_dump(exclude_defaults=True)
    for name, field in fields_of(Settings).items():
        lines += ["", f"# {field.description}"]
        if name == "features":
            lines.append("features:")
            for column, feature in settings.features.items():
                lines.append("  " + _line(column, feature.model_dump(exclude_unset=True), reasons.get(column)))
        elif isinstance(values[name], dict):
            lines.append(f"{name}:")
            for key, inner in _keys(field.annotation).items():
                lines.append("  " + _line(key, values[name][key], inner.description))
        else:
            lines.append(_line(name, values[name], None))
    return "\n".join(lines[1:]) + "\n"


def _table(prefix: str, fields: dict[str, Any]) -> list[str]:
    rows = ["", "| Setting | Default | Meaning |", "|---|---|---|"]
    for key, field in fields.items():
        default = "required" if field.is_required() else f"`{_inline(field.default)}`"
        notes = field.description
        if len(choices := re.findall(r"'(\w+)'", str(field.annotation))) > 1:
            notes += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
        rows.append(f"| `{prefix}{key}` | {default.replace('|', '&#124;')} | {notes} |")
    return rows


def _kinds() -> list[str]:
    lines = []
    for kind, options in OPTIONS.items():
        lines += ["", f"### kind: {kind}", "", str(options.__doc__)]
        if own := {key: field for key, field in fields_of(options).items() if key != "kind"}:
            lines += _table("features.<name>.", own)
    return lines


def settings_page() -> str:
    lines = ["# Settings", "", "Every key of `params.yaml`. `make docs` writes this page from the typed settings."]
    for name, field in fields_of(Settings).items():
        lines += ["", f"## {name}"]
        if name == "engine":
            lines += _table("", {name: field})
            continue
        lines += ["", field.description]
        lines += _kinds() if name == "features" else _table(f"{name}.", _keys(field.annotation))
        if name == "encode":
            lines += _table("encode.sample_negatives.", _keys(SampleNegatives))
        if name == "data":
            lines += _table("data.clicks.", _keys(Clicks))
            lines += _table("data.side_tables[].", _keys(SideTable))
            lines += _table("data.more_labels.<name>.", _keys(LabelOptions))
        if name == "gate":
            lines += _table("gate.more_labels.<name>.", _keys(LabelGate))
    return "\n".join(lines) + "\n"
