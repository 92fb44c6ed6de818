"""Choose the files of a run, with each one's hash and version. One that lands later is for the next run."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from ctrflow.config.project import Project
from ctrflow.data.content import NO_ROWS, content_hash, is_ready, stamp_of
from ctrflow.data.parsed import CLICKS, Input
from ctrflow.data.sources import DataFile, list_files, list_files_but, name_in, reading
from ctrflow.errors import CtrflowError, DataError
from ctrflow.files import read_json_or, write_json
from ctrflow.pipeline.pins import LOCK, Pin, Pins, run_pins
from ctrflow.pipeline.runner import UNATTENDED, in_experiment
from ctrflow.pipeline.upstream import upstream_outputs
from ctrflow.registry.commands import add_new_to_git, attempt
from ctrflow.storage.location import REQUESTS_AT_ONCE
from ctrflow.storage.url import Url

SIMULATED = "build/simulated"

logger = logging.getLogger(__name__)


def _patterns(project: Project) -> list[tuple[str, str]]:
    """Each file, folder or glob to read, with its role."""
    data = project.settings.data
    if data.path and data.valid and data.test:
        logs = [("train", data.path), ("valid", data.valid), ("test", data.test)]
    else:
        logs = [("log", data.path or SIMULATED)]
    if data.clicks:
        logs.append((CLICKS, data.clicks.path))
    return logs + [("side", table.path) for table in data.side_tables]


def _is_older_commit(project: Project) -> bool:
    """Whether Git's HEAD is on no branch, and behind one. A build server's checkout is behind none."""

    def branches(relation: str) -> str:
        return attempt(project.root, "git", "for-each-ref", f"--{relation}=HEAD", "refs/heads").stdout

    return bool(branches("contains")) and not branches("points-at")


class _Freezer:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.note = project.state / "last-inputs.json"
        self.last_hashes = read_json_or(self.note, {})
        self.locked = Pins.load(project, project.root / LOCK)
        is_unattended = bool(os.environ.get(UNATTENDED))
        self.may_be_growing = is_unattended and bool(project.settings.data.path)
        self.finished = upstream_outputs(project) if self.may_be_growing else []
        # A schedule that runs from a release's tag still wants each day's data.
        wants_newest = is_unattended or project.is_refresh()
        self.keeps_locked = bool(self.locked.by_pattern) and not wants_newest and _is_older_commit(project)

    def name_of(self, file: DataFile) -> str:
        return name_in(self.project, file)

    def pins(self, role: str, pattern: str) -> list[Pin]:
        if self.keeps_locked and pattern in self.locked.by_pattern:
            return self._as_locked(pattern)
        files = []
        settling = []
        for file in self._listed(role, pattern):
            if self._is_settling(file):
                if self.name_of(file) not in self.last_hashes and role in ("log", CLICKS):
                    logger.info("%s may still be being written; a later run will take it.", self.name_of(file))
                    continue
                settling.append(file)
            files.append(file)
        for file in settling:
            if content_hash(self.project, file) != self.last_hashes.get(self.name_of(file)):
                raise CtrflowError(f"{self.name_of(file)} is being rewritten. A later run will take it.")
        is_remote = any(isinstance(file, Url) for file in files)
        with ThreadPoolExecutor(REQUESTS_AT_ONCE if is_remote else 1) as pool:
            pins = [pin for pin in pool.map(self._pin, files) if pin.sha256 != NO_ROWS]
        if files and not pins:
            raise DataError(f"{pattern}: all of this table's rows have been deleted.")
        return pins

    def _listed(self, role: str, pattern: str) -> list[DataFile]:
        clicks = self.project.settings.data.clicks
        if clicks and role not in ("side", CLICKS):
            return list_files_but(pattern, clicks.path, self.project.root)
        return list_files(pattern, self.project.root)

    def _is_settling(self, file: DataFile) -> bool:
        if not self.may_be_growing or not isinstance(file, Path):
            return False
        is_finished = any(file.is_relative_to(output) for output in self.finished)
        return not is_finished and not is_ready(file, self.project.settings.schedule.quiet_seconds)

    def _pin(self, file: DataFile) -> Pin:
        """The lock file travels with Git, so a new clone does not fetch unchanged data to hash it either."""
        locked = None if isinstance(file, Path) else self.locked.find(self.name_of(file))
        if locked and stamp_of(locked.file) == stamp_of(file):
            # An object's pin has its version, which a listing lacks. A partition moves on to the newest snapshot.
            return locked if isinstance(file, Url) else replace(locked, file=file)
        if isinstance(file, Url):
            with reading(str(file)):
                file = file.current()
        return Pin(file, content_hash(self.project, file))

    def _as_locked(self, pattern: str) -> list[Pin]:
        logger.warning(
            "This is an older commit, so %s is read as data.lock pins it. To take the newest data, switch to a branch.",
            pattern,
        )
        pins = list(self.locked.by_pattern[pattern].values())
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            list(pool.map(self._refuse_if_lost, pins))
        return pins

    def _refuse_if_lost(self, pin: Pin) -> None:
        if pin.version and not pin.still_holds(self.project):
            raise DataError(
                f"{pin.file} has changed since this commit. Restore its version {pin.version}, "
                "or switch to a branch to take it as it is."
            )


def freeze(project: Project) -> list[Input]:
    freezer = _Freezer(project)
    pins = Pins(project.root)
    inputs = []
    for role, pattern in _patterns(project):
        inputs += pins.add(pattern, freezer.pins(role, pattern), role)
    _refuse_if_unusable(project, inputs)
    write_json(freezer.note, {source.path: source.sha256 for source in inputs})
    pins.save(project, run_pins(project))
    if not (project.is_refresh() or project.as_of()):
        _lock(project, pins)
    return inputs


def _refuse_if_unusable(project: Project, inputs: list[Input]) -> None:
    roles = {source.role for source in inputs}
    if roles <= {"side", CLICKS}:
        raise CtrflowError("No data file is complete yet. A later run will take them.")
    if project.settings.data.clicks and CLICKS not in roles:
        raise CtrflowError("No file of the click log is complete yet. A later run will take them.")
    tested = {source.path for source in inputs if source.role == "test"}
    if shared := [source.path for source in inputs if source.role == "train" and source.path in tested]:
        raise DataError(f"{shared[0]} is in both data.path and data.test. Keep the test rows apart.")


def _lock(project: Project, pins: Pins) -> None:
    """The copy for Git. A project with only local files has none."""
    lock = project.root / LOCK
    if not pins.by_pattern:
        lock.unlink(missing_ok=True)
        return
    pins.save(project, lock)
    if not in_experiment():
        add_new_to_git(project.root, [lock])
