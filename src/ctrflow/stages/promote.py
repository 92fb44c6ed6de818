"""Compare the candidate with the champion, record the decision, and move the registry's pointer."""

import logging
from dataclasses import asdict
from typing import TYPE_CHECKING

from ctrflow.bundle.manifest import Bundle
from ctrflow.bundle.pointer import not_pulled
from ctrflow.bundle.record import Event, Outcome, Version
from ctrflow.config.project import Project
from ctrflow.errors import RejectedError, UsageError
from ctrflow.evaluation.gate import objections
from ctrflow.files import fingerprint, read_json_or
from ctrflow.pipeline.runner import in_experiment
from ctrflow.registry.holds import days_held, earlier_evidence, rollback_objection
from ctrflow.registry.store import Registry
from ctrflow.report.verdict import write_promotion
from ctrflow.stages.gate import reject

if TYPE_CHECKING:
    from ctrflow.evaluation.challenge import Verdict

logger = logging.getLogger(__name__)


def _rules(project: Project) -> str:
    """A hash of the settings and the code that decide a contest."""
    code = project.code / "promote"
    settings = project.settings.promote.model_dump(exclude={"keep", "max_held_days", "max_decay"})
    return fingerprint(settings, code.read_text() if code.exists() else None)


def _contest(project: Project, registry: Registry, candidate: Bundle, version: Version) -> "Verdict":
    # Imported late: most runs of this stage find the decision already made.
    from ctrflow.evaluation.challenge import Verdict
    from ctrflow.features.dataset import held_out_rows
    from ctrflow.layout import Examples
    from ctrflow.negatives.catalogue import Sampling
    from ctrflow.negatives.contest import contest_by_ndcg
    from ctrflow.negatives.rankings import Rankings
    from ctrflow.pipeline.summaries import EncodedInfo
    from ctrflow.registry.contest import OVERRIDE, contest
    from ctrflow.scoring.scorer import Scorer

    if not registry.champion:
        return Verdict([])
    lineage = candidate.manifest.lineage
    if objection := rollback_objection(registry, version, lineage):
        return Verdict([objection])
    try:
        champion = Scorer(registry.bundle(registry.champion))
    except UsageError as error:
        return Verdict([f"{error} {OVERRIDE}"])
    if EncodedInfo.load(project.encoded).splitter != lineage.splitter:
        raise RejectedError("The candidate was not made from the encoded rows that are here now. Run `dvc repro`.")
    challenger = Scorer(candidate)
    for scorer in (champion, challenger):
        scorer.encoder.use_text_cache(project.texts)
    if sampling := Sampling.load(project.encoded):
        return contest_by_ndcg(
            champion,
            Scorer(candidate),
            Rankings.load(project.encoded, sampling),
            project.settings.promote,
            project.settings.data.time,
            earlier_evidence(registry, version),
        )
    return contest(
        champion,
        challenger,
        held_out_rows(project.encoded, "test"),
        Examples.map(project.encoded / "test"),
        project.settings.promote,
        project.settings.data.time,
        earlier_evidence(registry, version),
    )


def _decide(project: Project, registry: Registry, candidate: Bundle, version: Version) -> Event:
    verdict = _contest(project, registry, candidate, version)
    reasons = verdict.reasons
    if reasons:
        outcome = Outcome.HELD
    elif project.settings.promote.wait_for_approval:
        outcome = Outcome.WAITING
        reasons = [f"It may go live, and waits for `ctrflow promote {version.version}` (promote.wait_for_approval)."]
    else:
        outcome = Outcome.PROMOTED
    return Event(
        outcome=outcome,
        reasons=reasons,
        against=registry.champion,
        comparison=asdict(verdict.comparison) if verdict.comparison else None,
        evidence=verdict.evidence,
        rules=_rules(project),
    )


def _offer(project: Project, registry: Registry, candidate: Bundle) -> Version:
    """A decision stands until the rules change. A person's stands for good."""
    version = registry.find(candidate.id)
    if version and not (version.is_held and version.last.rules != _rules(project)):
        return version
    if reasons := objections(candidate.manifest.metrics, project.settings.gate):
        raise reject(reasons)
    if registry.champion and not registry.fetch(registry.champion):
        raise not_pulled(registry.champion)
    if not version or not registry.fetch(version.version):
        companions = (project.weights, project.params, project.lock, project.source_hash)
        version = registry.store(candidate, [path for path in companions if path.exists()])
    registry.decide(version, _decide(project, registry, candidate, version))
    return version


def _refuse_stale_champion(project: Project, registry: Registry, version: Version) -> None:
    """One held challenger is no failure, but a run of them needs a person."""
    limit = project.settings.promote.max_held_days
    days = days_held(registry)
    if version.is_held and limit and days >= limit:
        raise RejectedError(
            f"Version {registry.champion} has gone stale: the challengers of {days} days were all held "
            f"(promote.max_held_days). Mend the cause, take the newest with `ctrflow promote {version.version}`, "
            f"or confirm the champion with `ctrflow promote {registry.champion}`."
        )


def run(project: Project) -> None:
    if in_experiment():
        project.report("promotion").unlink(missing_ok=True)
        logger.info("This is an experiment, so the registry is left alone.")
        return
    if not project.candidate.exists():
        raise RejectedError("There is no candidate to promote. Run `dvc repro`.")
    candidate = Bundle.open(project.candidate)
    registry = Registry(project.registry)
    project.report("promotion").unlink(missing_ok=True)
    with registry.changing():
        version = _offer(project, registry, candidate)
    write_promotion(project, version, registry.champion)
    registry.prune(project.settings.promote.keep, read_json_or(project.pin, {}).get("id"))
    if version.version == registry.champion:
        logger.info("Version %d is the champion.", version.version)
        return
    if registry.champion and version in registry.family(registry.champion):
        logger.info("Version %d, a refresh of version %d, is the champion.", registry.champion, version.version)
        return
    live = f"version {registry.champion} is the champion" if registry.champion else "there is no champion yet"
    logger.info("\n".join([f"Version {version.version} is not live; {live}.", *version.last.reasons]))
    _refuse_stale_champion(project, registry, version)
