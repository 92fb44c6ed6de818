"""Bring the rates and histories up to the run's data."""

from dataclasses import asdict
from functools import partial
from pathlib import Path

from ctrflow.data.parsed import ParsedFile
from ctrflow.files import fingerprint, remove
from ctrflow.past.definition import Definition
from ctrflow.past.events import Roles, SortedPart
from ctrflow.past.folder import PastFolder
from ctrflow.past.replay import Replay
from ctrflow.past.tables import write_past_until
from ctrflow.pipeline.code_hash import code_hash
from ctrflow.pipeline.engine import mapper
from ctrflow.pipeline.run_inputs import RunInputs

# The project's own definitions, and those of a champion that still has others.
FOLDERS_KEPT = 2


def _sorted_parts(folder: PastFolder, files: list[ParsedFile]) -> list[SortedPart]:
    return list(dict.fromkeys(folder.sorted_part(part) for file in files for part in file.parts()))


def _sort_new_files(inputs: RunInputs, folder: PastFolder) -> None:
    """Files outside the window count too: they are the past of those inside it."""
    new = [file for file in inputs.files if not all(part.path.exists() for part in _sorted_parts(folder, [file]))]
    inputs.parse([file for file in new if not file.has_rows])
    parts = {part.path: part for file in new for part in file.parts()}
    list(mapper(inputs.settings)(folder.sort, parts.values()))


def _prune(folder: PastFolder, parts: list[SortedPart], wanted: list[SortedPart]) -> None:
    kept = {part.path for part in parts}
    kept |= {part.values_path(definition) for part in wanted for definition in folder.definitions}
    for path in folder.path.iterdir():
        if path.is_file() and path not in kept:
            remove(path)
    folder.path.touch()
    newest_first = sorted(folder.path.parent.iterdir(), key=lambda path: -path.stat().st_mtime_ns)
    for path in newest_first[FOLDERS_KEPT:]:
        remove(path)


def _end(inputs: RunInputs, files: list[ParsedFile]) -> int:
    """The first second after the settled rows of these files. Stray times do not count."""
    assert inputs.span
    if inputs.window:
        return inputs.window[1]
    lasts = (file.hours["last"] for file in files)
    return 1 + max(int(seconds.filter(seconds <= inputs.span.last).to_numpy().max(initial=0)) for seconds in lasts)


def _replay(for_rows: Replay, for_tables: Replay | None, out: Path, definition: Definition) -> None:
    table = for_rows.run(definition)
    if for_tables:
        table = for_tables.run(definition)
    table.save(out, definition)


def compute_past(inputs: RunInputs, definitions: list[Definition], out: Path) -> PastFolder:
    """Give each row of the window its past, and write into `out` the tables that a bundle ships."""
    data = inputs.settings.data
    assert data.time
    roles = Roles(data.time, data.label, data.weight, data.impressions)
    name = fingerprint([asdict(definition) for definition in definitions], asdict(roles), code_hash(__name__))
    folder = PastFolder(inputs.project.state / "past" / name, definitions, roles)
    in_window = inputs.in_use
    _sort_new_files(inputs, folder)
    parts = _sorted_parts(folder, inputs.files)
    wanted = _sorted_parts(folder, in_window)
    for_rows = Replay(parts, wanted, _end(inputs, inputs.files), folder.path / "checkpoints")

    # The user will score their own test file, so the bundle must not know its labels.
    for_tables = None
    if data.test:
        learnt = [file for file in inputs.files if file.source.role != "test"]
        for_tables = Replay(_sorted_parts(folder, learnt), [], _end(inputs, learnt), folder.path / "without-test")

    list(mapper(inputs.settings)(partial(_replay, for_rows, for_tables, out), definitions))
    write_past_until(out, (for_tables or for_rows).end)
    _prune(folder, parts, wanted)
    return folder
