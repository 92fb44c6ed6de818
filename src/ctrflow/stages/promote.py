"""Compare the candidate with the champion, record the decision, and move the registry's pointer."""

from typing import Any

from ctrflow.bundle.manifest import Bundle
from ctrflow.config.project import Project
from ctrflow.errors import RejectedError, UsageError
from ctrflow.evaluation.gate import objections
from ctrflow.files import read_json, read_json_or, write_json
from ctrflow.pipeline.runner import in_experiment
from ctrflow.registry.store import Registry
from ctrflow.stages.gate import reject


def _decide(project: Project, registry: Registry, candidate: Bundle) -> tuple[list[str], dict[str, Any] | None]:
    if not registry.champion:
        return [], None
    lineage = candidate.manifest["lineage"]
    for record in registry.records:
        # The same weights exported anew have another hash, and must not undo a rollback either.
        if record["weights"] == lineage["weights"] and record["events"][-1]["outcome"] == "rolled back":
            return [f"It has the weights of version {record['version']}, which was rolled back."], None
    # Imported late: most runs of this stage find the decision already made.
    from ctrflow.features.dataset import held_out_rows
    from ctrflow.layout import Examples
    from ctrflow.registry.contest import OVERRIDE, contest
    from ctrflow.scoring.scorer import Scorer

    try:
        champion = Scorer(registry.bundle(registry.champion))
    except UsageError as error:
        return [f"{error} {OVERRIDE}"], None
    if read_json(project.encoded / "info.json")["splitter"] != lineage["splitter"]:
        raise RejectedError("The candidate was not made from the encoded rows that are here now. Run `dvc repro`.")
    blocks, test = held_out_rows(project.encoded, "test"), Examples.map(project.encoded / "test")
    return contest(champion, Scorer(candidate), blocks, test, project.settings.promote, project.settings.data.time)


def run(project: Project) -> None:
    if in_experiment():
        project.report("promotion").unlink(missing_ok=True)
        print("This is an experiment, so the registry is left alone.")
        return
    if not project.candidate.exists():
        raise RejectedError("There is no candidate to promote. Run `dvc repro`.")
    candidate, registry = Bundle.open(project.candidate), Registry(project.registry)
    with registry.changing():
        if (record := registry.find(candidate)) is None:
            if reasons := objections(candidate.manifest["metrics"], project.settings.gate):
                raise reject(reasons)
            companions = [path for path in (project.weights, project.params, project.lock) if path.exists()]
            record = registry.add(candidate, companions, *_decide(project, registry, candidate))
    write_json(project.report("promotion"), record | {"champion": registry.champion})
    registry.prune(project.settings.promote.keep, read_json_or(project.pin, {}).get("id"))
    version, event = record["version"], record["events"][-1]
    if version == registry.champion:
        print(f"Version {version} is the champion.")
    else:
        print(
            f"Version {version} is not live; version {registry.champion} is the champion.", *event["reasons"], sep="\n"
        )
