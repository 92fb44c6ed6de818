"""Write a new project: git, DVC, the pipeline, the flows and the settings."""

import shutil
import subprocess
import sys
from pathlib import Path

from ctrflow.config.project import Project
from ctrflow.config.rendering import params_text
from ctrflow.config.settings import Settings
from ctrflow.errors import UsageError
from ctrflow.files import write_text
from ctrflow.pipeline.versioning import track_raw_data

TEMPLATES = ("dvc.yaml", "prefect.yaml", "flows/retrain.py", "flows/score_inbox.py")


def _template_root() -> Path:
    """A wheel carries copies of the repository's own files. A checkout has the files themselves."""
    package = Path(__file__).parents[1]
    return package / "_project" if (package / "_project").is_dir() else package.parents[1]


def _run(root: Path, *command: str) -> None:
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    if done.returncode:
        raise UsageError(f"`{' '.join(command)}` failed in {root}: {done.stderr.strip()}")


def check_target(root: Path) -> None:
    if root.is_file():
        raise UsageError(f"{root} is a file. Give a folder for the project.")
    if taken := [name for name in ("params.yaml", *TEMPLATES) if (root / name).exists()]:
        raise UsageError(f"{root} already has {taken[0]}, and init overwrites nothing. Choose another folder.")
    if not shutil.which("git"):
        raise UsageError("A project needs git, which is not on the PATH. Install it.")


def write_project(root: Path, settings: Settings, reasons: dict[str, str]) -> None:
    templates, new_repository = _template_root(), not (root / ".git").exists()
    (root / "flows").mkdir(parents=True, exist_ok=True)
    if new_repository:
        _run(root, "git", "init", "--quiet")
    dvc = (sys.executable, "-m", "dvc")
    if (root / ".dvc").exists():
        for option in ("core.analytics", "core.check_update"):
            _run(root, *dvc, "config", option, "false")
    else:
        # `dvc init` would look for a newer release before its settings could say no.
        (root / ".dvc").mkdir()
        for name in (".dvc/config", ".dvc/.gitignore"):
            shutil.copyfile(templates / name, root / name)
    for name in TEMPLATES:
        shutil.copyfile(templates / name, root / name)
    with (root / ".gitignore").open("a") as ignored:
        ignored.write("\n" * bool(ignored.tell()) + (templates / ".gitignore").read_text())
    write_text(root / "params.yaml", params_text(settings, reasons))
    # Now, and not at the first run, so that no `git add` can take in the raw data.
    track_raw_data(Project(root), None)
    if new_repository:
        # `dvc exp run` needs a commit. Only our own files go into it.
        _run(
            root,
            "git",
            "add",
            "--force",
            "--",
            *TEMPLATES,
            "params.yaml",
            ".gitignore",
            ".dvc/config",
            ".dvc/.gitignore",
        )
        known = (
            subprocess.run(["git", "var", "GIT_AUTHOR_IDENT"], cwd=root, capture_output=True, check=False).returncode
            == 0
        )
        identity = () if known else ("-c", "user.name=ctrflow", "-c", "user.email=ctrflow@localhost")
        _run(root, "git", *identity, "commit", "--quiet", "--message", "Start a ctrflow project")
