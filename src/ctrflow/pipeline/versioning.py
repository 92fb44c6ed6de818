"""Keep the raw data under data/ in DVC, so that an older commit restores its own.

It is a data source (`dvc add`) and no stage's output, because `dvc exp run` resets outputs, and would
delete a file that had just arrived.
"""

import glob
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

from ctrflow.config.project import Project
from ctrflow.errors import CtrflowError
from ctrflow.files import fingerprint, read_json_or, write_json

# DVC's words for data that Git, the user's own .dvc file or a stage of theirs already versions.
_VERSIONED_ELSEWHERE = ("already tracked by SCM", "overlap")


def _targets(project: Project) -> list[Path]:
    """The files and folders under data/ that the settings name. A glob stands for its folder."""
    data, found = project.settings.data, set()
    for pattern in filter(None, (data.path, data.valid, data.test, *(table.path for table in data.side_tables))):
        path = project.root / pattern
        if not path.exists():
            path = Path(*takewhile(lambda part: not glob.has_magic(part), path.parts))
        if path.resolve().is_relative_to(project.data.absolute().parent.resolve() / project.data.name):
            found.add(path)
    return sorted(path for path in found if not found.intersection(path.parents))


def track_raw_data(project: Project, contents: object) -> None:
    """`contents` changes whenever the data does; while it and the .dvc files stay the same, nothing is done."""
    targets, note = _targets(project), project.state / "tracked.json"
    if not targets or not (project.root / ".dvc").is_dir():
        return

    def state() -> str:
        pointers = (path.with_name(f"{path.name}.dvc") for path in targets)
        return fingerprint(contents, [pointer.read_text() for pointer in pointers if pointer.exists()])

    if read_json_or(note, None) == state():
        return
    for name in map(project.name_of, targets):
        command = [sys.executable, "-m", "dvc", "add", "--no-relink", "--", name]
        done = subprocess.run(command, cwd=project.root, capture_output=True, text=True, check=False)
        if done.returncode and not any(sign in done.stderr for sign in _VERSIONED_ELSEWHERE):
            raise CtrflowError(
                f"DVC could not take a version of {name}. Mend that, or keep the data outside data/, "
                f"where it is read but not versioned.\n{done.stderr.strip()}"
            )
    write_json(note, state())
