"""What a bundle's manifest says of its model. A field with a default is one that some bundles lack."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

from ctrflow.data.schema import Schema
from ctrflow.data.splits import Splitter
from ctrflow.more_labels import MoreLabels, more_labels_from_json


def _fields_of(kind: type, saved: dict[str, Any]) -> dict[str, Any]:
    return {each.name: saved[each.name] for each in fields(kind) if each.name in saved}


@dataclass(frozen=True, kw_only=True)
class SourceFile:
    """A raw file in the model's window."""

    path: str
    """Its name, without this machine's folders."""
    sha256: str
    role: str
    rows: int
    clicks: int
    bad_rows: int
    checksum: str | None = None
    """The sum of its rows' content hashes."""
    impressions: int | None = None
    """What the rows add up to, if they are counts."""
    salt: int | None = None
    """Format 1 split rows at random by this and their place in the file."""

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        return cls(**_fields_of(cls, saved))


@dataclass(frozen=True, kw_only=True)
class Lineage:
    """What the weights were made from. A refresh leaves it as it is."""

    simulated: bool
    files: list[SourceFile]
    splitter: Splitter
    rows: dict[str, int]
    """In each split."""
    settings: dict[str, dict[str, Any]]
    """The sections of params.yaml that shape a model, as the release that trained it spelt them."""
    code: str
    ctrflow: str
    parent: str | None
    """The id of the bundle that a warm start went on from."""
    weights: str
    versions: dict[str, str] = field(default_factory=dict)
    """Of each object in a bucket, by its URL, and of each lake table."""

    def data_setting(self, key: str) -> Any:
        """None if its release had no such setting."""
        return self.settings["data"].get(key)

    @property
    def samples_negatives(self) -> bool:
        """Whether it learnt from clicks alone. Its scores then order items, and are no probabilities."""
        return bool(self.settings.get("encode", {}).get("sample_negatives"))

    @property
    def caveats(self) -> list[str]:
        """What anyone who uses its scores should be told."""
        caveats = []
        if self.simulated:
            caveats.append("This model was trained on simulated data.")
        if self.samples_negatives:
            caveats.append(
                "This model learnt from clicks alone: its scores order items, and are not click probabilities."
            )
        return caveats

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        parts: dict[str, Any] = {
            "files": [SourceFile.from_json(file) for file in saved["files"]],
            "splitter": Splitter(**saved["splitter"]),
        }
        return cls(**_fields_of(cls, saved) | parts)


@dataclass(frozen=True, kw_only=True)
class Manifest:
    model: dict[str, Any]
    """The network's settings."""
    schema: Schema
    """The columns that scoring reads."""
    profile: dict[str, list[int]]
    """Each field's histogram in the validation rows."""
    precision: str
    metrics: dict[str, Any]
    """On the test rows. After a refit they are those of the weights from before it."""
    lineage: Lineage
    more_labels: MoreLabels = ()
    id_forms: dict[str, Any] = field(default_factory=dict)
    """How the ids of each hashed column are spelt."""
    judged: str | None = None
    """After a refit: the id of the folder with the model from before it."""
    refreshed_from: str | None = None
    """After a refresh: the id of the bundle that training made."""

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        parts: dict[str, Any] = {
            "schema": Schema.from_json(saved["schema"]),
            "lineage": Lineage.from_json(saved["lineage"]),
            "more_labels": more_labels_from_json(saved.get("more_labels", [])),
        }
        return cls(**_fields_of(cls, saved) | parts)
