"""`encode.sample_negatives`, and what can't go with it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from ctrflow.config.sections.base import Name, Section, setting
from ctrflow.errors import suggest

if TYPE_CHECKING:
    from ctrflow.config.settings import Settings

OPTION = "encode.sample_negatives"


class SampleNegatives(Section):
    item: Annotated[list[Name], Field(min_length=1)] = Field(
        description="The item's id, then its own columns. Those of its side tables need not be listed."
    )
    user: Name | None = setting("auto", "Who clicked. auto takes the id that is named so, or has most values.")
    per_click: Annotated[int, Field(ge=1, le=1000)] = setting(15, "Negatives drawn for each click, in each epoch.")
    k: Annotated[int, Field(ge=1, le=1000)] = setting(10, "The length of the list that NDCG and recall judge.")


def _problems_of_columns(options: SampleNegatives, settings: "Settings") -> Iterator[str]:
    features = settings.features
    columns = [name for name, feature in features.items() if feature.column_type]
    user = [] if options.user in (None, "auto") else [options.user]
    for key, names in (("item", options.item), ("user", user)):
        for name in map(str, names):
            if name not in columns:
                yield f"{OPTION}.{key}: '{name}' is not a column under features.{suggest(name, columns)}"
    if features[options.item[0]].kind != "categorical":
        yield f"{OPTION}.item: the first column is the item's id, so '{options.item[0]}' must be categorical"
    for column in (settings.data.time, *user):
        if column in options.item:
            yield f"{OPTION}.item: '{column}' belongs to the click, not to its item"
    if all(feature.kind == "ignore" for name, feature in features.items() if name not in options.item):
        yield f"{OPTION}.item lists every feature. A model needs some of the user or the context, to rank for them"


def problems_of_negatives(settings: "Settings") -> Iterator[str]:
    options = settings.encode.sample_negatives
    if not options:
        return
    yield from _problems_of_columns(options, settings)
    data = settings.data
    for_impressions = {
        "data.impressions": data.impressions,
        "data.more_labels": data.more_labels,
        "data.negatives_kept": data.negatives_kept < 1,
        "encode.keep_negatives": settings.encode.keep_negatives < 1,
    }
    for option, is_set in for_impressions.items():
        if is_set:
            yield f"{option} is for a log of impressions, so it can't go with {OPTION}"
    for name in settings.positions:
        yield f"features.{name}: a sampled item was never shown, so it has no position. Give it kind ignore"
