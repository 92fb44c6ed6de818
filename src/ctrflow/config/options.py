"""Check `model.options` against the settings class of the model that it is for."""

import dataclasses
import json
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from ctrflow.errors import UsageError, suggest

Typed = TypeVar("Typed")


def with_options(kind: type[Typed], shared: dict[str, Any], options: dict[str, Any], model: str) -> Typed:
    """An instance of the dataclass `kind`, from the settings that all models share and this one's own."""
    known = [field.name for field in dataclasses.fields(kind) if field.name not in shared]  # type: ignore[arg-type]
    for key in options:
        if key not in known:
            advice = suggest(key, known) or f" It has {', '.join(known) or 'none'}."
            raise UsageError(f"model.options.{key}: {model} has no such option.{advice}")
    try:
        # As JSON, so that a list may stand for a tuple while text may not stand for a number.
        return TypeAdapter(kind).validate_json(json.dumps(shared | options), strict=True)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(["model.options", *map(str, problem["loc"])])
        raise UsageError(f"{key}: {problem['msg'].removeprefix('Value error, ')}.") from None
