"""Why data that the settings name may be missing from this copy of a project."""

from pathlib import Path

from ctrflow.config.project import Project
from ctrflow.pipeline.data_places import data_patterns, place_of

# Where DVC runs a queued experiment, or one with --temp.
_EXPERIMENT_COPIES = "/.dvc/tmp/exps/"


def _is_in_dvc(path: Path) -> bool:
    return any(Path(f"{place}.dvc").is_file() for place in (path, *path.parents))


def cure_for_absent_data(project: Project) -> str | None:
    places = [place_of(project, pattern) for pattern in data_patterns(project)]
    absent = [place for place in places if not place.exists()]
    if any(map(_is_in_dvc, absent)):
        return "DVC has a version of it. Run `dvc pull` first: `dvc repro --pull` does not fetch raw data."
    if absent and _EXPERIMENT_COPIES in str(project.root):
        return (
            "This experiment runs in a copy of the project, which has only what Git and DVC track. "
            "Move the data under data/ and run `dvc repro` once, or give its absolute path."
        )
    return None
