"""Where the settings say that the raw data is, whether or not it is there yet."""

import glob
import os
from itertools import takewhile
from pathlib import Path

from ctrflow.config.project import Project
from ctrflow.storage.location import locate


def data_patterns(project: Project) -> list[str]:
    """The local files, folders and globs that the settings name."""
    data = project.settings.data
    patterns = [data.path, data.valid, data.test, *(table.path for table in data.side_tables)]
    if data.clicks:
        patterns.append(data.clicks.path)
    places = (locate(pattern) for pattern in patterns if pattern)
    return [str(place) for place in places if isinstance(place, Path)]


def place_of(project: Project, pattern: str) -> Path:
    """The file or folder itself. A glob stands for its folder."""
    path = Path(pattern).expanduser()
    if not (project.root / path).exists():
        path = Path(*takewhile(lambda part: not glob.has_magic(part), path.parts))
    return Path(os.path.normpath(project.root / path))


def _reads(project: Project, pattern: str, path: Path) -> bool:
    """Whether the data that `pattern` names lies in `path`, or takes it in."""
    place = place_of(project, pattern)
    if place.is_relative_to(path):
        return True
    whole = project.root / pattern
    if whole.exists() or whole == place:
        return path.is_relative_to(place)
    # A glob reads what matches it as far as both go: logs/*/*.csv reads the folder logs/monday.
    levels = zip(path.parts[len(place.parts) :], whole.parts[len(place.parts) :], strict=False)
    for name, wanted in levels:
        if wanted == "**":
            return path.is_relative_to(place) and (not path.suffix or path.match(whole.name))
        if not Path(name).match(wanted):
            return False
    return path.is_relative_to(place)


def is_data(project: Project, path: Path) -> bool:
    return any(_reads(project, pattern, path) for pattern in data_patterns(project))
