"""The run's files, read as the champion would read them. The project's settings may have changed since."""

from dataclasses import dataclass
from pathlib import Path

from ctrflow.config.loading import load_settings
from ctrflow.config.project import Project
from ctrflow.config.settings import Settings
from ctrflow.data.schema import Schema
from ctrflow.files import remove
from ctrflow.pipeline.run_inputs import RunInputs
from ctrflow.validation.new_days import MEANING


@dataclass(frozen=True)
class _AsChampion(Project):
    run: Project
    own_settings: Settings
    cache: Path

    @property
    def settings(self) -> Settings:
        return self.own_settings

    def place(self, relative: str) -> Path:
        own = self.run.place(relative)
        return self.cache / own.relative_to(self.run.state) if own in (self.run.state, self.run.parsed) else own

    def is_refresh(self) -> bool:
        return self.run.is_refresh()

    def as_of(self) -> int | None:
        return self.run.as_of()


def _with_meaning_of(champion: Settings, today: Settings) -> Settings:
    data = {key: getattr(champion.data, key) for key in MEANING}
    data["more_labels"] = champion.data.more_labels
    if [table.key for table in champion.data.side_tables] != [table.key for table in today.data.side_tables]:
        data["side_tables"] = champion.data.side_tables
    split = {"label_delay_hours": champion.split.label_delay_hours, "method": champion.split.method}
    changes = {
        "features": champion.features,
        "past": champion.past,
        "data": today.data.model_copy(update=data),
        "split": today.split.model_copy(update=split),
    }
    return today.model_copy(update=changes)


def champion_inputs(project: Project, version_folder: Path) -> RunInputs:
    """While both read the same columns, they share the parsed rows. Otherwise each would prune the other's."""
    settings = _with_meaning_of(load_settings(version_folder / project.params.name), project.settings)
    own_cache = project.state / "champion"
    if Schema.of(settings) == Schema.of(project.settings):
        remove(own_cache)
        return RunInputs(_AsChampion(project.root, project, settings, project.state))
    return RunInputs(_AsChampion(project.root, project, settings, own_cache))
