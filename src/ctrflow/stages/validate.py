"""Read the raw files once, profile every row, and have Great Expectations judge."""

from dataclasses import asdict
from typing import Any

from ctrflow.bundle.manifest import Bundle
from ctrflow.bundle.pointer import champion_bundle
from ctrflow.config.project import Project
from ctrflow.data.parsed import REJECTS, ParsedFile, describe
from ctrflow.errors import DataError, UsageError
from ctrflow.files import atomic, read_json_or, write_json
from ctrflow.pipeline.run_inputs import RunInputs
from ctrflow.registry.pruning import prune_parsed
from ctrflow.scoring.scorer import Scorer
from ctrflow.validation.custom import check_custom, parse_expectation
from ctrflow.validation.feed import FeedCheck, check_feed
from ctrflow.validation.judge import Judge
from ctrflow.validation.leaks import find_leaks, sample_rows
from ctrflow.validation.profile import merge_profiles, statistics
from ctrflow.validation.suite import Check, check_profiles

FAILURES_SHOWN = 10


def _check_leaks(sources: RunInputs) -> Check:
    schema, files, settings = sources.schema, sources.in_use, sources.settings
    inputs = [name for name, feature in settings.features.items() if feature.kind not in ("ignore", "cross")]
    suspects = [name for name in inputs if name not in (*settings.validation.allow_leaks, settings.data.time)]
    rows = sample_rows([part for file in files for part in file.parts()])
    cure = "It is probably not known before the click. Set its kind to ignore, or list it in validate.allow_leaks"
    leaks = [
        f"{describe(files)}: likely leak: column '{name}' {how}. {cure}."
        for name, how in find_leaks(rows, schema.label, suspects)
    ]
    return Check(f"leaks (on {len(rows):,} rows)", leaks)


def _check_feeds(project: Project, sources: RunInputs) -> tuple[list[str], list[str]]:
    """-> what is broken, and what has drifted, in the files that the champion has not seen"""
    broken, drift, champion = list[str](), list[str](), None
    if not (folder := champion_bundle(project.registry)):
        return broken, drift
    try:
        bundle = Bundle.open(folder, verify=False)
        lineage = bundle.manifest["lineage"]
        seen = {file["sha256"] for file in lineage["files"]}
        for file in sources.in_use:
            if file.source.sha256 in seen or lineage["simulated"] != (sources.settings.data.path is None):
                continue
            # A file that passed once is not judged again by a later champion.
            note = file.folder / "feed.json"
            if (known := read_json_or(note, None)) is not None:
                check = FeedCheck(**known)
            else:
                champion = champion or Scorer(Bundle.open(folder))
                if not (check := check_feed(champion, file, sources.schema.label)).broken:
                    write_json(note, asdict(check))
            broken += [f"{file.source.path}: {problem}." for problem in check.broken]
            drift += [f"{file.source.path}: {problem}." for problem in check.drift]
    except (DataError, UsageError) as error:
        drift.append(f"Drift was not measured, because the champion can't read these rows: {error}")
    return broken, drift


def _gather_rejects(project: Project, files: list[ParsedFile]) -> None:
    target = project.reports / REJECTS
    target.unlink(missing_ok=True)
    if rejected := [file for file in files if file.summary["bad_rows"]]:
        with atomic(target) as draft, draft.open("wb") as out:
            for file in rejected:
                with (file.folder / REJECTS).open("rb") as lines:
                    out.writelines(lines)


def _entry(file: ParsedFile, label: str) -> dict[str, Any]:
    summary = file.summary
    counts = {"rows": summary["rows"], "clicks": int(summary["profile"][label]["sum"]), "bad_rows": summary["bad_rows"]}
    return asdict(file.source) | counts | {"salt": file.salt}


def run(project: Project) -> None:
    rules, sources = project.settings.validation, RunInputs(project)
    schema = sources.schema
    customs = [parse_expectation(entry, schema) for entry in rules.expectations]
    files, judge = sources.in_use, Judge()
    prune_parsed(project, {file.folder.name for file in sources.files}, {file.folder.name for file in files})
    profile = merge_profiles([file.summary["profile"] for file in files])
    checks = [*check_profiles(judge, files, schema, rules), *check_custom(judge, customs, files, profile, schema)]
    checks.append(_check_leaks(sources))
    broken, drift = _check_feeds(project, sources)
    if rules.stop_on_broken_feed:
        cure = "Mend or remove the file, or set validate.stop_on_broken_feed: false."
        checks.append(Check("new files against the champion", [f"{problem} {cure}" for problem in broken]))
    else:
        drift = broken + drift
    _gather_rejects(project, files)
    entries, failures = (
        [_entry(file, schema.label) for file in files],
        [line for check in checks for line in check.failures],
    )
    totals = {key: sum(entry[key] for entry in entries) for key in ("rows", "clicks", "bad_rows")}
    simulated = project.settings.data.path is None
    details = {"checks": [asdict(check) for check in checks], "drift": drift, "files": len(files)}
    columns = {name: statistics(entry) for name, entry in profile.items()}
    write_json(
        project.report("validation"),
        {"passed": not failures, "simulated": simulated, **totals, **details, "columns": columns},
    )
    if failures:
        raise DataError("\n".join(["Validation failed.", *failures[:FAILURES_SHOWN]]))
    write_json(project.validated, {"simulated": simulated, "files": entries})
    print(
        f"Validated {totals['rows']:,} {'simulated ' * simulated}rows with {totals['clicks']:,} clicks; "
        f"{len(checks)} checks passed."
    )
    notes = [f"{totals['bad_rows']:,} bad rows were set aside; see reports/{REJECTS}."] * bool(totals["bad_rows"])
    for note in notes + [f"Drift: {line}" for line in drift[:FAILURES_SHOWN]]:
        print(note)
