"""What the validate and encode stages hand to the later ones."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from ctrflow.data.parsed import Input
from ctrflow.data.schema import Schema
from ctrflow.data.splits import Splitter
from ctrflow.files import read_json, write_json
from ctrflow.more_labels import MoreLabels, more_labels_from_json

ENCODED_INFO = "info.json"


@dataclass(frozen=True)
class ValidatedFile:
    """A model's lineage lists these."""

    path: str
    sha256: str
    role: str
    rows: int
    clicks: int
    bad_rows: int
    checksum: str
    impressions: int | None = None


@dataclass(frozen=True)
class Validated:
    """build/validated.json"""

    simulated: bool
    files: list[ValidatedFile]
    """Those in the window. The last has every column."""
    splitter: Splitter
    click_files: list[Input] = field(default_factory=list)

    def save(self, path: Path) -> None:
        write_json(path, asdict(self))

    @classmethod
    def load(cls, path: Path) -> "Validated":
        saved = read_json(path)
        files = [ValidatedFile(**file) for file in saved["files"]]
        click_files = [Input(**file) for file in saved.get("click_files", [])]
        return cls(saved["simulated"], files, Splitter(**saved["splitter"]), click_files)


@dataclass(frozen=True)
class EncodedInfo:
    """build/encoded/info.json"""

    rows: dict[str, int]
    """In each split's arrays."""
    window_rows: int
    """The training rows of the whole window. A warm start trains on fewer."""
    table_rows: int
    chosen: dict[str, int]
    """The values that `auto` settings took."""
    splitter: Splitter
    logit_offset: float
    parent: str | None
    """The id of the bundle that a warm start goes on from."""
    schema: Schema
    """The columns that scoring reads."""
    profile: dict[str, list[int]]
    """Each field's histogram in the validation rows. Training rows would understate how many values are unknown."""
    more_labels: MoreLabels = ()

    def save(self, folder: Path) -> None:
        write_json(folder / ENCODED_INFO, asdict(self))

    @classmethod
    def load(cls, folder: Path) -> "EncodedInfo":
        saved = read_json(folder / ENCODED_INFO)
        saved["splitter"] = Splitter(**saved["splitter"])
        saved["more_labels"] = more_labels_from_json(saved.get("more_labels", []))
        saved["schema"] = Schema.from_json(saved["schema"])
        return cls(**saved)
