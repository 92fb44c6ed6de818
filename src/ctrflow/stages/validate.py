"""Read the raw files once, choose the split, and run every check."""

import logging
import shutil
from collections import Counter
from dataclasses import asdict

from ctrflow.config.project import Project
from ctrflow.data.parsed import REJECTS, ParsedFile
from ctrflow.data.profile import Profile, merge_profiles
from ctrflow.data.repeats import Repeats
from ctrflow.data.splits import Splitter
from ctrflow.data.timeline import as_text
from ctrflow.errors import DataError
from ctrflow.files import atomic, write_json
from ctrflow.pipeline.run_inputs import RunInputs
from ctrflow.pipeline.runner import in_experiment
from ctrflow.pipeline.splitting import choose_splitter
from ctrflow.pipeline.summaries import Validated, ValidatedFile
from ctrflow.registry.pruning import prune_parsed
from ctrflow.validation.check import Check, Status
from ctrflow.validation.copies import check_copies
from ctrflow.validation.custom import check_expectation
from ctrflow.validation.expectations import parse_expectation
from ctrflow.validation.judge import Judge
from ctrflow.validation.leaks import check_leaks
from ctrflow.validation.new_days import measure_champion
from ctrflow.validation.new_files import check_new_files
from ctrflow.validation.suite import check_columns, check_totals
from ctrflow.validation.target import notes_on_given

logger = logging.getLogger(__name__)

LINES_SHOWN = 10


def run(project: Project) -> None:
    rules = project.settings.validation
    if project.settings.encode.sample_negatives:
        rules = rules.model_copy(update={"max_click_rate": 1.0})
    inputs = RunInputs(project)
    schema = inputs.schema
    expectations = [parse_expectation(entry, schema) for entry in rules.expectations]
    joined = inputs.joined
    if joined:
        joined.refuse_if_mismatched()
        logger.info(joined.summary())
    files = inputs.in_use
    _prune(inputs)
    _gather_rejects(project, files)
    profile = merge_profiles([file.summary.profile for file in files])
    repeats = Repeats.measure(files, schema.label, bool(schema.impressions))
    splitter = choose_splitter(inputs, repeats)

    judge = Judge()
    feed, drift = check_new_files(inputs)
    checks = [
        *check_totals(judge, files, profile, schema, rules),
        *check_columns(judge, files, schema, rules),
        *(check_expectation(judge, expectation, files, profile) for expectation in expectations),
        *check_leaks(inputs),
        check_copies(inputs, splitter, repeats),
        feed,
    ]
    notes = [
        *_clicks_alone_notes(inputs),
        *_stray_notes(inputs),
        *_duplicate_notes(splitter, repeats),
        *notes_on_given(project.settings.data, files),
    ]
    if joined:
        notes = [*joined.notes(), *notes]
    validated = Validated(project.settings.data.path is None, _entries(files), splitter, inputs.click_files)
    _write_report(inputs, validated, checks, drift, notes, profile)

    failures = [line for check in checks if check.status is Status.FAILED for line in check.failures]
    if failures:
        raise DataError("\n".join(["Validation failed.", *failures[:LINES_SHOWN]]))
    validated.save(project.validated)
    _log_outcome(validated, checks, drift, notes)
    if not in_experiment():
        measure_champion(inputs)


def _prune(inputs: RunInputs) -> None:
    side_tables = inputs.side_table_folder.name
    known = {side_tables, *(file.folder.name for file in inputs.files)}
    in_window = {side_tables, *(file.folder.name for file in inputs.in_use)}
    known |= {file.pack for file in inputs.files if file.pack}
    in_window |= {file.pack for file in inputs.in_use if file.pack}
    if inputs.joined:
        known |= {index.folder.name for index in (*inputs.joined.impressions, *inputs.joined.clicks)}
    prune_parsed(inputs.project, known, in_window)


def _gather_rejects(project: Project, files: list[ParsedFile]) -> None:
    target = project.reports / REJECTS
    target.unlink(missing_ok=True)
    if rejected := [file for file in files if file.summary.bad_rows]:
        with atomic(target) as draft, draft.open("wb") as gathered:
            for file in rejected:
                with (file.folder / REJECTS).open("rb") as lines:
                    shutil.copyfileobj(lines, gathered)


def _clicks_alone_notes(inputs: RunInputs) -> list[str]:
    non_clicks = sum(file.summary.rows - file.summary.clicks for file in inputs.in_use)
    if not inputs.settings.encode.sample_negatives or not non_clicks:
        return []
    return [f"{non_clicks:,} rows have no click. They are left out, since encode.sample_negatives is set."]


def _stray_notes(inputs: RunInputs) -> list[str]:
    span = inputs.span
    if span is None:
        return []
    effect = "move no window and are left out" if inputs.window else "do not count as the log's newest"
    notes = []
    for file in inputs.files:
        if all(last >= span.first and first <= span.last for *_, first, last in file.summary.hours):
            continue
        strays = span.strays(file.hours)
        if len(strays):
            examples = ", ".join(as_text(second) for second in strays["first"].head(3))
            notes.append(
                f"{file.source.path}: column '{inputs.settings.data.time}' has stray times, such as {examples}, in "
                f"{strays['rows'].sum():,} of its rows. The log runs from {as_text(span.first)} to "
                f"{as_text(span.last)} UTC, so they {effect}."
            )
    return notes


def _duplicate_notes(splitter: Splitter, repeats: Repeats) -> list[str]:
    if not splitter.has_duplicates or splitter.method == "files" or splitter.key:
        return []
    return [
        f"About {repeats.duplicate_share:.0%} of the rows repeat another row, as they do when exports overlap. "
        "Equal rows are in one split, and each counts."
    ]


def _entries(files: list[ParsedFile]) -> list[ValidatedFile]:
    # Export tries the model on the last file, so those from before a column appeared go first.
    ordered = sorted(files, key=lambda file: -len(file.summary.absent))
    return [
        ValidatedFile(
            path=file.source.path,
            sha256=file.source.sha256,
            role=file.source.role,
            rows=file.summary.rows,
            clicks=file.summary.clicks,
            bad_rows=file.summary.bad_rows,
            checksum=file.summary.checksum,
            impressions=file.summary.impressions,
        )
        for file in ordered
    ]


def _write_report(
    inputs: RunInputs, validated: Validated, checks: list[Check], drift: list[str], notes: list[str], profile: Profile
) -> None:
    report = {
        "passed": all(check.status is not Status.FAILED for check in checks),
        "simulated": validated.simulated,
        "rows": sum(file.rows for file in validated.files),
        "clicks": sum(file.clicks for file in validated.files),
        "bad_rows": sum(file.bad_rows for file in validated.files),
        "checks": [asdict(check) for check in checks],
        "drift": drift,
        "notes": notes,
        "files": len(validated.files),
        "columns": {name: column.statistics() for name, column in profile.items()},
    }
    if inputs.joined:
        report["click_log"] = asdict(inputs.joined.counts)
    write_json(inputs.project.report("validation"), report)


def _log_outcome(validated: Validated, checks: list[Check], drift: list[str], notes: list[str]) -> None:
    rows = sum(file.rows for file in validated.files)
    clicks = sum(file.clicks for file in validated.files)
    statuses = Counter(check.status for check in checks)
    tally = [f"{statuses.pop(Status.PASSED, 0)} checks passed"]
    tally += [f"{count} {status}" for status, count in statuses.items()]
    kind = "simulated rows" if validated.simulated else "rows"
    if impressions := sum(file.impressions or 0 for file in validated.files):
        kind = f"rows of counts: {impressions:,} impressions"
    logger.info(f"Validated {rows:,} {kind} with {clicks:,} clicks; {', '.join(tally)}.")
    for check in checks:
        if check.status is Status.NOT_RUN:
            logger.info(f"Could not check {check.name}: {check.reason}.")
        for failure in check.failures[:LINES_SHOWN]:
            logger.warning(failure)
    if bad_rows := sum(file.bad_rows for file in validated.files):
        logger.warning(f"{bad_rows:,} bad rows were set aside; see reports/{REJECTS}.")
    for note in notes[:LINES_SHOWN]:
        logger.warning(note)
    for line in drift[:LINES_SHOWN]:
        logger.info(f"Drift: {line}")
