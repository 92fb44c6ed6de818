"""Keep the raw data under data/ in DVC, so that an older commit restores its own.

It is a data source (`dvc add`) and no stage's output, because `dvc exp run` resets outputs, and would
delete a file that had just arrived.
"""

from pathlib import Path

from ctrflow.config.project import Project
from ctrflow.data.sources import files_in
from ctrflow.files import fingerprint, read_json_or, write_json
from ctrflow.pipeline.data_places import data_patterns, place_of
from ctrflow.pipeline.dvc_outputs import dvc_outputs
from ctrflow.registry.commands import DVC, add_new_to_git, git_files, run, uses_dvc


def _targets(project: Project) -> list[Path]:
    """The places under data/ that the settings name, leaving out those inside another."""
    data = project.root.resolve() / project.data.name
    places = {place_of(project, pattern) for pattern in data_patterns(project)}
    found = {place for place in places if place.exists() and place.resolve().is_relative_to(data)}
    return sorted(place for place in found if not found.intersection(place.parents))


def _dvc_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.dvc")


def _is_placeholder(path: Path) -> bool:
    """In Git only so that the folder is, or as DVC's own bookkeeping."""
    return path.name in (".gitkeep", ".keep", ".gitignore") or path.suffix == ".dvc"


def _track(project: Project, target: Path) -> None:
    def command(*words: str | Path) -> None:
        failure = (
            f"DVC could not take a version of {project.name_of(target)}. Mend that, or keep the data outside data/, "
            "where it is read but not versioned."
        )
        run(project.root, words, failure)

    outputs = dvc_outputs(project)
    if any(target.is_relative_to(output.path) and not output.is_added for output in outputs):
        return  # A stage or an import of the user's versions it.
    inside = [output for output in outputs if target in output.path.parents]
    in_git = git_files(project.root, [target])
    # A file that is not pulled would lose its version if the folder took over.
    elsewhere = {output.path for output in inside if not (output.is_added and output.path.exists())}
    elsewhere.update(path for path in in_git if not _is_placeholder(path))
    if elsewhere:
        # DVC can't take a folder of which a part is versioned elsewhere, so it takes the other files one by one.
        files = [file for file in files_in(target) if isinstance(file, Path)] if target.is_dir() else [target]
        added = [file for file in files if not elsewhere.intersection((file, *file.parents))]
    else:
        added = [target]
        if inside:
            # The data stays, and older commits keep these files' versions.
            command(*DVC, "remove", "--", *{output.stage for output in inside})
        if in_git:
            command("git", "--literal-pathspecs", "rm", "--cached", "--force", "--quiet", "--", *in_git)
    if added:
        command(*DVC, "add", "--no-relink", "--", *map(project.name_of, added))
        add_new_to_git(project.root, [*map(_dvc_file, added), *{path.with_name(".gitignore") for path in added}])


def track_raw_data(project: Project, contents: object) -> None:
    """`contents` changes whenever the data does; while it and the .dvc files stay the same, nothing is done."""
    targets = _targets(project)
    if not targets or not uses_dvc(project.root):
        return

    def state() -> str:
        versions = [file.read_text() for file in map(_dvc_file, targets) if file.exists()]
        return fingerprint(contents, [project.name_of(target) for target in targets], versions)

    note = project.state / "tracked.json"
    if read_json_or(note, None) != state():
        for target in targets:
            _track(project, target)
        write_json(note, state())
