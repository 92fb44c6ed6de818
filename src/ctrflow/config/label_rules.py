"""What data.more_labels asks of the other settings."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ctrflow.errors import suggest

if TYPE_CHECKING:
    from ctrflow.config.settings import Settings


def _other_roles(settings: "Settings") -> dict[str | None, str]:
    """Each column that has a role, to the setting that gives it."""
    data = settings.data
    roles: dict[str | None, str] = {table.key: "data.side_tables" for table in data.side_tables}
    for name, feature in settings.features.items():
        roles |= {reference.name: f"features.{name}.{reference.option}" for reference in feature.references()}
    split_key = settings.split.key or []
    roles |= dict.fromkeys([split_key] if isinstance(split_key, str) else split_key, "split.key")
    roles |= dict.fromkeys(settings.promote.slices, "promote.slices")
    roles[settings.report.user] = "report.user"
    if data.clicks:
        roles[data.clicks.key] = "data.clicks.key"
    return roles | {data.label: "data.label", data.time: "data.time", data.weight: "data.weight"}


def problems_of_more_labels(settings: "Settings") -> Iterator[str]:
    data = settings.data
    if data.more_labels and not data.path:
        yield "data.more_labels needs data.path, since the simulator writes clicks alone"
    roles = _other_roles(settings)
    earlier = [data.label]
    for name, options in data.more_labels.items():
        key = f"data.more_labels.{name}"
        if name in settings.features and settings.features[name].kind != "ignore":
            yield f"features.{name}: a label can't be a feature. Remove this line, or set its kind to ignore"
        if name in roles:
            yield f"{key}: {roles[name]} names this column too, and a label can have no other role"
        if options.positive and options.threshold is not None:
            yield f"{key}: positive and threshold exclude each other"
        if (given := data.given_label(name)) and given not in earlier:
            hint = suggest(given, earlier)
            yield f"{key}.given: '{given}' is neither data.label nor a label listed before this.{hint}"
        earlier.append(name)
    for name in settings.gate.more_labels:
        if name not in data.more_labels:
            yield f"gate.more_labels: '{name}' is not in data.more_labels.{suggest(name, data.more_labels)}"
