"""Read and change params.yaml, and turn a mistake in it into a sentence."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, YAMLError

from ctrflow.config.settings import Settings
from ctrflow.errors import UsageError, suggest
from ctrflow.files import write_text

Key = tuple[str, ...]


def parse_yaml(source: str | bytes, name: str) -> Any:
    """YAML 1.2, as DVC reads it."""
    try:
        return YAML(typ="safe", pure=True).load(source)
    except YAMLError as error:
        raise UsageError(f"{name} is not valid YAML: {error}{_no_break_space(source)}") from None


def _no_break_space(source: str | bytes) -> str:
    """Text that is pasted from a web page may hold one, and no editor shows it."""
    before, space, _ = (source if isinstance(source, bytes) else source.encode()).partition("\xa0".encode())
    return f"\nLine {len((before + space).splitlines())} has a no-break space. Type a plain one." if space else ""


def load_settings(path: Path) -> Settings:
    if not path.is_file():
        raise UsageError(f"There is no {path.name} in {path.parent}. Go to a project, or make one with `ctrflow init`.")
    if (raw := parse_yaml(path.read_bytes(), path.name)) is None:
        raise UsageError(f"{path.name} is empty. Restore it from git, or make a new project with `ctrflow init`.")
    return check_settings(raw, path.name)


def check_settings(raw: Any, source: str = "settings") -> Settings:
    try:
        return Settings.model_validate(raw)
    except ValidationError as error:
        problems: dict[str, list[str]] = {}
        for detail in error.errors():
            key, message = _explain(dict(detail), raw)
            problems.setdefault(key, []).append(message)
        lines = []
        for key, messages in problems.items():
            place = f"{source}: {key}" if key else source
            lines.append(f"{place}: {' Or: '.join(messages)}")
        raise UsageError("\n".join(lines)) from None


def sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from sections_in(argument)


def fields_of(section: type[BaseModel]) -> dict[str, Any]:
    return {field.alias or name: field for name, field in section.model_fields.items()}


def _explain(detail: dict[str, Any], raw: Any) -> tuple[str, str]:
    section: type[BaseModel] = Settings
    key = []
    for part in detail["loc"]:
        # pydantic adds the names of a union's members to the path; they are not keys.
        if isinstance(raw, list) and isinstance(part, int):
            raw = raw[part]
        elif isinstance(raw, dict):
            raw = raw.get(part)
        else:
            break
        key.append(str(part))
        if field := fields_of(section).get(part):
            section = next(sections_in(field.annotation), section)
    message = detail["msg"].removeprefix("Value error, ").rstrip(".")
    if detail["type"] == "extra_forbidden":
        known = fields_of(section)
        message = "unknown setting." + (suggest(key[-1], known) or f" Known here: {', '.join(known)}.")
    elif detail["type"] not in ("value_error", "missing"):
        choices = re.findall(r"'(\w+)'", message)
        message += f", not {detail['input']!r}.{suggest(str(detail['input']).lower(), choices)}"
    return ".".join(key), message


def parse_key(dotted: str) -> Key:
    """`features."ad.id".kind` is three parts."""
    return tuple(next(csv.reader([dotted], delimiter=".")))


def parse_assignment(text: str) -> tuple[Key, Any]:
    match = re.fullmatch(r'((?:"[^"]*"|[^="])+)=(.*)', text, re.DOTALL)
    if not match:
        raise UsageError(f"--set takes KEY=VALUE, such as train.seed=1, not '{text}'.")
    # A bare | or % means something else to YAML, but is what people type for a separator or a format.
    is_text = match[2] in ("|", ",") or match[2].startswith("%")
    return parse_key(match[1]), match[2] if is_text else parse_yaml(match[2], f"--set {text}")


def assign(raw: dict[str, Any], changes: dict[Key, Any]) -> dict[str, Any]:
    for key, value in changes.items():
        parent = raw
        for part in key[:-1]:
            parent = parent.setdefault(part, {})
            if not isinstance(parent, dict):
                raise UsageError(f"{'.'.join(key)}: '{part}' has no settings inside it.")
        parent[key[-1]] = value
    return raw


def changed(settings: Settings, changes: dict[Key, Any]) -> Settings:
    return check_settings(assign(settings.model_dump(by_alias=True, exclude_unset=True), changes))


def yaml_editor() -> YAML:
    """Reads and writes YAML with its comments and quotes, laid out as ctrflow's own files are."""
    yaml = YAML()
    yaml.width = 4096
    yaml.preserve_quotes = True
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.add_representer(type(None), lambda to, _: to.represent_scalar("tag:yaml.org,2002:null", "null"))
    return yaml


def yaml_text(document: Any) -> str:
    text = io.StringIO()
    yaml_editor().dump(document, text)
    return text.getvalue()


def update_file(path: Path, changes: dict[Key, Any]) -> None:
    """Change some values and keep the comments."""
    write_text(path, yaml_text(assign(yaml_editor().load(path), changes)))
