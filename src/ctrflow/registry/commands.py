"""Run Git and DVC in a project's folder."""

import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from ctrflow.errors import CtrflowError

DVC = (sys.executable, "-m", "dvc")


def uses_dvc(root: Path) -> bool:
    return (root / ".dvc").is_dir()


def attempt(root: Path, *command: str | Path) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(command, cwd=root, capture_output=True, text=True, errors="surrogateescape", check=False)


def run(root: Path, command: Sequence[str | Path], failure: str) -> str:
    """Returns what the command printed. `failure` opens the error if it fails."""
    done = attempt(root, *command)
    if done.returncode:
        raise CtrflowError(f"{failure}\n{done.stderr.strip()}")
    return done.stdout


def git_files(root: Path, paths: Iterable[Path], *options: str) -> list[Path]:
    """The files at or under `paths` that `git ls-files` lists: with no options, those that Git tracks."""
    done = attempt(root, "git", "--literal-pathspecs", "ls-files", "-z", *options, "--", *paths)
    return [root / name for name in done.stdout.split("\0") if name]


def add_new_to_git(root: Path, paths: Iterable[Path]) -> None:
    """Stage those that Git does not track yet, which `git commit -a` would leave out.

    If another Git command holds the index, the next run stages them.
    """
    if new := git_files(root, paths, "--others", "--exclude-standard"):
        attempt(root, "git", "--literal-pathspecs", "add", "--", *new)
