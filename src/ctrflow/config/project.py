"""Where a project keeps its files."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ctrflow.config.settings import Settings


class _Place:
    def __init__(self, relative: str) -> None:
        self.relative = relative

    def __get__(self, project: "Project", owner: type) -> Path:
        return project.place(self.relative)


@dataclass(frozen=True)
class Project:
    root: Path

    params = _Place("params.yaml")
    pipeline = _Place("dvc.yaml")
    lock = _Place("dvc.lock")
    source = _Place("src")
    data = _Place("data")
    reports = _Place("reports")

    # Outputs of stages, which DVC deletes and restores.
    inputs = _Place("build/inputs.json")
    code = _Place("build/code")
    validated = _Place("build/validated.json")
    encoded = _Place("build/encoded")
    weights = _Place("build/weights")
    candidate = _Place("models/candidate")
    parent = _Place("models/parent")
    pin = _Place("models/parent/pin.json")
    source_hash = _Place("build/code/src")

    # What must outlive a stage's run, so it is no stage's output.
    registry = _Place("models/registry")
    state = _Place(".ctrflow")
    parsed = _Place(".ctrflow/parsed")
    texts = _Place(".ctrflow/texts")
    checkpoints = _Place(".ctrflow/checkpoints")
    outcome = _Place(".ctrflow/outcome.json")

    @classmethod
    def find(cls) -> "Project":
        """The project that holds the working directory."""
        here = Path.cwd()
        for folder in (here, *here.parents):
            if cls(folder).params.is_file():
                return cls(folder)
        return cls(here)

    @cached_property
    def settings(self) -> "Settings":
        # Scoring finds the registry through this class, and has no YAML library.
        from ctrflow.config.loading import load_settings

        return load_settings(self.params)

    def place(self, relative: str) -> Path:
        """Where one of the files above lies. A refresh and a backtest keep some of them elsewhere."""
        return self.root / relative

    def name_of(self, path: Path) -> str:
        """Relative inside the project, so that a clone finds its own copy."""
        return str(path.relative_to(self.root) if path.is_relative_to(self.root) else path)

    def is_refresh(self) -> bool:
        """Whether the data is being taken in for a refresh, which may come at any hour, and not for training."""
        return False

    def as_of(self) -> int | None:
        """In a backtest, the second at which the run takes place. It knows nothing later."""
        return None

    def report(self, name: str) -> Path:
        return self.reports / f"{name}.json"
