"""A stage of the user's own that writes the log, or a side table, must run before `prepare`.

DVC orders stages by their paths, and dvc.yaml can't take a folder, a glob or null from the settings. So the
outputs that the settings read are written into the `deps` of `prepare`.
"""

import logging
from pathlib import Path
from typing import Any

from ctrflow.config.loading import parse_yaml, yaml_editor, yaml_text
from ctrflow.config.project import Project
from ctrflow.files import write_text
from ctrflow.pipeline.data_places import is_data
from ctrflow.pipeline.dvc_outputs import Output, dvc_outputs, dvc_stages, with_needs
from ctrflow.pipeline.runner import STAGES
from ctrflow.registry.commands import git_files, uses_dvc

logger = logging.getLogger(__name__)


def _has_own_stages(project: Project, stages: dict[str, Any]) -> bool:
    if stages.keys() - set(STAGES) or stages["prepare"].get("deps"):
        return True
    files = git_files(project.root, [], "--cached", "--others", "--exclude-standard")
    return any(file.name == project.pipeline.name and file != project.pipeline for file in files)


def _stages(project: Project) -> dict[str, Any]:
    if not project.pipeline.exists():
        return {}
    return dict((parse_yaml(project.pipeline.read_bytes(), "dvc.yaml") or {}).get("stages", {}))


def upstream_outputs(project: Project) -> list[Path]:
    """What `prepare` depends on. DVC has waited for its stages, so no file in it is still being written."""
    return [project.root / name for name in _stages(project).get("prepare", {}).get("deps", [])]


def _written_data(project: Project) -> list[Output]:
    outputs = [output for output in dvc_outputs(project) if output.has_command and is_data(project, output.path)]
    if not outputs:
        return []
    # A stage that itself needs `prepare` can't come before it.
    stages = dvc_stages(project)
    return [output for output in outputs if "prepare" not in with_needs(stages, [output.stage])]


def link_upstream(project: Project) -> list[Output]:
    """Make `prepare` depend on the stages that write its data. Returns the outputs that it did not depend on."""
    stages = _stages(project)
    if not uses_dvc(project.root) or "prepare" not in stages or not _has_own_stages(project, stages):
        return []

    written = {project.name_of(output.path): output for output in _written_data(project)}
    listed = stages["prepare"].get("deps", [])
    missing = [name for name in written if name not in listed]
    # Data that no stage writes any more is versioned by `prepare`, which DVC forbids for a dependency.
    outdated = [name for name in listed if name not in written and is_data(project, project.root / name)]
    if missing or outdated:
        document = yaml_editor().load(project.pipeline)
        deps = [name for name in listed if name not in outdated] + missing
        prepare = document["stages"]["prepare"]
        prepare.pop("deps", None)
        if deps:
            prepare.insert(list(prepare).index("cmd") + 1, "deps", deps)
        write_text(project.pipeline, yaml_text(document))
    for name in missing:
        logger.info("dvc.yaml: `prepare` now depends on %s, so that the stage that writes it runs first.", name)
    return [written[name] for name in missing]
