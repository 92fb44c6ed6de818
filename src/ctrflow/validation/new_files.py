"""Hold each file that the champion has not seen against the champion's training data."""

from dataclasses import asdict

from ctrflow.bundle.manifest import Bundle
from ctrflow.bundle.pointer import champion_bundle
from ctrflow.data.parsed import ParsedFile
from ctrflow.errors import DataError, UsageError
from ctrflow.files import read_json, write_json
from ctrflow.pipeline.code_hash import code_hash
from ctrflow.pipeline.run_inputs import RunInputs
from ctrflow.scoring.scorer import Scorer
from ctrflow.validation.check import Check
from ctrflow.validation.feed import FeedCheck, check_feed

NAME = "new files against the champion"
CURE = "Mend or remove the file, or set validate.stop_on_broken_feed: false."
# A file with rows in fewer hours than this is a part of a day.
WHOLE_DAY_HOURS = 20


def check_new_files(inputs: RunInputs) -> tuple[Check, list[str]]:
    """-> the check, which fails on a broken feed, and a note of each ordinary drift"""
    folder = champion_bundle(inputs.project.registry)
    if not folder:
        return Check.could_not_run(NAME, "there is no champion yet"), []
    try:
        bundle = Bundle.open(folder, verify=False)
        if bundle.manifest.lineage.simulated != (inputs.settings.data.path is None):
            return Check.could_not_run(NAME, "only one of the champion and this run uses simulated data"), []
        found = _judge_new_files(inputs, bundle)
    except (DataError, UsageError) as error:
        return Check.could_not_run(NAME, f"the champion can't read these rows: {error}"), []
    if not inputs.settings.validation.stop_on_broken_feed:
        return Check.ran(NAME, found.broken, stops_run=False), found.broken + found.drift
    return Check.ran(NAME, [f"{problem} {CURE}" for problem in found.broken]), found.drift


def _is_part_of_a_day(inputs: RunInputs, file: ParsedFile) -> bool:
    return bool(inputs.settings.data.time) and len(file.hours) < WHOLE_DAY_HOURS


def _judge_new_files(inputs: RunInputs, bundle: Bundle) -> FeedCheck:
    seen = {file.sha256 for file in bundle.manifest.lineage.files}
    code = code_hash(check_feed.__module__)
    champion = None
    found = FeedCheck()
    for file in inputs.in_use:
        if file.source.sha256 in seen:
            continue
        may_be_partial = inputs.project.is_refresh() and _is_part_of_a_day(inputs, file)
        # A file that passed once is not judged again by a later champion, but it is by a later release of the check.
        note = file.verdict_path("feed", code, may_be_partial)
        if note.exists():
            verdict = FeedCheck(**read_json(note))
        else:
            champion = champion or Scorer(Bundle.open(bundle.folder))
            champion.encoder.use_text_cache(inputs.project.texts)
            verdict = check_feed(champion, file, inputs.schema.label, may_be_partial)
            if not verdict.broken:
                write_json(note, asdict(verdict))
        found.broken += [f"{file.source.path}: {problem}." for problem in verdict.broken]
        found.drift += [f"{file.source.path}: {problem}." for problem in verdict.drift]
    return found
