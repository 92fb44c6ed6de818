"""Write a new project: git, DVC, the pipeline, the flows and the settings."""

import logging
import shutil
from pathlib import Path

from ctrflow.config.project import Project
from ctrflow.config.rendering import params_text
from ctrflow.config.settings import Settings
from ctrflow.config.templates import TEMPLATES, template_root
from ctrflow.errors import UsageError
from ctrflow.files import write_text
from ctrflow.pipeline.versioning import track_raw_data
from ctrflow.registry.commands import DVC, add_new_to_git, attempt, uses_dvc

DVC_FILES = (".dvc/config", ".dvc/.gitignore")
_OWN_FILES = (*TEMPLATES, *DVC_FILES, "params.yaml", ".gitignore")

logger = logging.getLogger(__name__)


def _run(root: Path, *command: str) -> None:
    done = attempt(root, *command)
    if done.returncode:
        raise UsageError(f"`{' '.join(command)}` failed in {root}: {done.stderr.strip()}")


def check_target(root: Path) -> None:
    if root.is_file():
        raise UsageError(f"{root} is a file. Give a folder for the project.")
    if taken := [name for name in ("params.yaml", *TEMPLATES) if (root / name).exists()]:
        raise UsageError(f"{root} already has {taken[0]}, and init overwrites nothing. Choose another folder.")
    if not shutil.which("git"):
        raise UsageError("A project needs git, which is not on the PATH. Install it.")


def _set_up_dvc(root: Path) -> None:
    if uses_dvc(root):
        for option in ("core.analytics", "core.check_update"):
            _run(root, *DVC, "config", option, "false")
        return
    # `dvc init` would look for a newer release before its settings could say no.
    (root / ".dvc").mkdir()
    for name in DVC_FILES:
        shutil.copyfile(template_root() / name, root / name)


def _join_repository(root: Path) -> bool:
    """Whether a Git repository holds the folder, and will take its files."""
    if (root / ".git").exists():
        return True
    found = attempt(root, "git", "rev-parse", "--show-toplevel")
    if found.returncode:
        return False
    outer = found.stdout.strip()
    if attempt(root, "git", "check-ignore", "--quiet", "params.yaml").returncode == 0:
        logger.info("The Git repository at %s ignores this folder, so the project gets one of its own.", outer)
        return False
    logger.info(
        "The project is part of the Git repository at %s. Its files are staged there, for you to commit.", outer
    )
    return True


def _first_commit(root: Path) -> None:
    """`dvc exp run` needs a commit. Only our own files go into it."""
    _run(root, "git", "add", "--force", "--", *_OWN_FILES)
    has_identity = attempt(root, "git", "var", "GIT_AUTHOR_IDENT").returncode == 0
    identity = () if has_identity else ("-c", "user.name=ctrflow", "-c", "user.email=ctrflow@localhost")
    _run(root, "git", *identity, "commit", "--quiet", "--message", "Start a ctrflow project")


def write_project(root: Path, settings: Settings, reasons: dict[str, str]) -> None:
    (root / "flows").mkdir(parents=True, exist_ok=True)
    is_new_repository = not _join_repository(root)
    if is_new_repository:
        _run(root, "git", "init", "--quiet")
    _set_up_dvc(root)
    for name in TEMPLATES:
        shutil.copyfile(template_root() / name, root / name)
    with (root / ".gitignore").open("a") as ignored:
        if ignored.tell():
            ignored.write("\n")
        ignored.write((template_root() / ".gitignore").read_text())
    write_text(root / "params.yaml", params_text(settings, reasons))
    # Now, and not at the first run, so that no `git add` can take in the raw data.
    track_raw_data(Project(root), None)
    if is_new_repository:
        _first_commit(root)
    else:
        add_new_to_git(root, [root / name for name in _OWN_FILES])
