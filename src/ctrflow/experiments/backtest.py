"""Replay the last days as a daily schedule would have run them, in a scratch folder with a registry of its own."""

import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from ctrflow.config.loading import update_file
from ctrflow.config.project import Project
from ctrflow.daily.refresh import refresh_if_held
from ctrflow.data.times import DAY
from ctrflow.errors import CtrflowError, DataError, RejectedError, UsageError, error_for
from ctrflow.files import read_json, write_json
from ctrflow.pipeline.run_inputs import RunInputs
from ctrflow.pipeline.runner import STAGES
from ctrflow.registry.store import Registry
from ctrflow.scoring.measuring import Tally, Truth
from ctrflow.scoring.scorer import Scorer
from ctrflow.stages.prepare import take_inputs
from ctrflow.validation.new_days import DayRows, days_between


@dataclass(frozen=True)
class ReplayedDay:
    day: str
    run: str
    """How the run at the start of the day ended."""
    version: int | None
    """The champion that served the day, in the backtest's own registry."""
    metrics: dict[str, float] | None


@dataclass(frozen=True)
class Backtest:
    """reports/backtest.json"""

    days: list[ReplayedDay]
    metrics: dict[str, float]
    """Over the rows of all days that had a champion."""
    simulated: bool


@dataclass(frozen=True)
class _Replayed(Project):
    """Reads the project's data and code, and writes only into `scratch`."""

    scratch: Path
    second: int

    def place(self, relative: str) -> Path:
        own = super().place(relative)
        return own if own == Project(self.root).source else self.scratch / relative

    def as_of(self) -> int:
        return self.second


def _last_days(inputs: RunInputs, count: int) -> list[DayRows]:
    assert inputs.span
    assert inputs.window
    days = days_between(inputs.files, inputs.span.first, inputs.window[1])
    if count >= len(days):
        raise UsageError(
            f"--days {count}: the log has settled rows on {len(days)} days, and the first run needs some to train on. "
            "Give fewer days."
        )
    return days[-count:]


def _run(project: _Replayed) -> tuple[str, CtrflowError | None]:
    """What the flow does, and how it ended. A failure leaves the champion in place, as it would have."""
    failure = None
    for stage in STAGES:
        try:
            import_module(f"ctrflow.stages.{stage}").run(project)
        except (DataError, RejectedError) as error:
            if stage != STAGES[-1]:
                return f"stopped in {stage}", error
            failure = error
    outcome = str(read_json(project.report("promotion"))["events"][-1]["outcome"])
    champion = Registry(project.registry).champion
    try:
        refresh_if_held(project)
    except DataError as error:
        failure = error
    if Registry(project.registry).champion != champion:
        outcome += ", refreshed"
    return outcome, failure


def _serve(inputs: RunInputs, day: DayRows, tally: Tally) -> tuple[int | None, dict[str, float] | None]:
    """-> the champion, and its figures on the day"""
    registry = Registry(inputs.project.registry)
    if not registry.champion:
        return None, None
    champion = Scorer(registry.bundle(registry.champion))
    truth = Truth.of(champion.bundle.manifest.lineage)
    inputs.parse([file for file in day.files if not file.has_rows])
    first_row = tally.rows
    tally.add(champion, truth, day.blocks(champion, truth, inputs.settings.data.time))
    return registry.champion, tally.figures(first_row)


def _replay(project: Project, scratch: Path, count: int, say: Callable[[str], None]) -> Backtest:
    shutil.copyfile(project.params, scratch / project.params.name)
    update_file(scratch / project.params.name, {("promote", "wait_for_approval"): False})  # No one is here to ask.
    with_all_rows = _Replayed(project.root, scratch, second=2**62)
    take_inputs(with_all_rows)
    inputs = RunInputs(with_all_rows)
    replayed = []
    failure = None
    with Tally.open(scratch) as tally:
        for day in _last_days(inputs, count):
            assert day.seconds
            midnight = day.seconds[0] // DAY * DAY
            outcome, failure = _run(_Replayed(project.root, scratch, midnight))
            say(f"{day.name}: {outcome}. {failure or ''}".strip())
            replayed.append(ReplayedDay(day.name, outcome, *_serve(inputs, day, tally)))
        overall = tally.figures()
    if overall is None:
        code = failure.exit_code if failure else DataError.exit_code
        raise error_for(code, "No run gave a champion, so there is nothing to measure.")
    return Backtest(replayed, overall, simulated=project.settings.data.path is None)


def backtest(project: Project, days: int, say: Callable[[str], None]) -> Backtest:
    settings = project.settings
    if settings.split_method != "time":
        raise UsageError("A backtest needs a split by time. Set data.time, with no data.valid or data.test.")
    if settings.encode.sample_negatives:
        raise UsageError("A backtest needs logged non-clicks, and with encode.sample_negatives the log has none.")
    project.state.mkdir(exist_ok=True)
    with TemporaryDirectory(prefix="backtest-", dir=project.state) as scratch:
        result = _replay(project, Path(scratch), days, say)
    write_json(project.report("backtest"), asdict(result))
    return result
