"""From a file of users and a file of items to a file of ranks. The items are held, and the users are streamed."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from ctrflow.data.arrays import from_numpy
from ctrflow.data.sources import DataFile
from ctrflow.errors import UsageError
from ctrflow.machine import ordered_map, worker_threads
from ctrflow.scoring.output import SCORE, open_output
from ctrflow.scoring.overwriting import refuse_to_overwrite_data
from ctrflow.scoring.provenance import provenance
from ctrflow.scoring.ranking.exclusions import Exclusions
from ctrflow.scoring.ranking.feed import PairFeed
from ctrflow.scoring.ranking.inputs import Table, divide, refuse_side_with_no_input
from ctrflow.scoring.ranking.objective import Numbers, Objective, read_numbers
from ctrflow.scoring.ranking.top import Best, Job, Order, Ranker
from ctrflow.scoring.scorer import Scorer
from ctrflow.scoring.sides import Sides
from ctrflow.scoring.staleness import stale_tables
from ctrflow.storage.location import Location

RANK = "rank"
JOB_PAIRS = 1 << 18
# Rows that are gathered for one write, which in Parquet is one row group.
WRITTEN_ROWS = 1 << 16

Engine = Callable[[Ranker, Iterable[Job]], Iterable[Best]]


@dataclass(frozen=True)
class RankOptions:
    top: int
    keep: Sequence[str] = ()
    exclude: Sequence[Sequence[DataFile]] = ()
    """The files of each --exclude."""
    allow_drift: bool = False
    by: str | None = None
    """A formula to order by, in place of the click's probability."""


@dataclass
class RankSummary:
    users: int = 0
    items: int = 0
    rows: int = 0
    notes: list[str] = field(default_factory=list)


def on_threads(ranker: Ranker, jobs: Iterable[Job]) -> Iterable[Best]:
    return ordered_map(ranker, jobs, worker_threads())


class _Ranking:
    def __init__(self, scorer: Scorer, users: Table, items: Table, options: RankOptions, stack: ExitStack) -> None:
        self._users = users
        self._keep = options.keep
        self._score_names = _score_names(scorer, options)
        self._decimal_mark = scorer.reader.schema.format.decimal_mark
        objective = None if options.by is None else Objective.parse(options.by, scorer.outputs)
        factors = objective.columns if objective else []
        self._user_factors, item_factors = divide(factors, factors, users, items)
        of_users, of_items = divide(scorer.reader.schema.names(), scorer.columns, users, items)
        refuse_side_with_no_input(users, of_users)
        refuse_side_with_no_input(items, of_items)
        self._user_keep, item_keep = divide(options.keep, options.keep, users, items)
        self._sides = Sides(scorer.reader, scorer.encoder, of_users, of_items)
        self.exclusions = [Exclusions(Table(files, scorer.reader.schema), users, items) for files in options.exclude]

        item_keep += [name for exclusions in self.exclusions for name in exclusions.item_columns]
        typed_items, self._kept_items = items.whole(self._sides.items.reader, [*item_keep, *item_factors])
        self.item_count = len(typed_items)
        for exclusions in self.exclusions:
            exclusions.load(self._kept_items, Path(stack.enter_context(TemporaryDirectory(prefix="ctrflow-"))))
        order = Order(options.top, objective, self._numbers(self._kept_items, item_factors, items))
        self.ranker = Ranker(scorer, of_users, of_items, typed_items, order)
        source = f"{users.name} with {items.name}"
        self._feed = None if options.allow_drift else PairFeed(scorer.guard, typed_items, source)
        self._waiting: deque[tuple[int, pa.Table]] = deque()
        """For each job that is under way: its number of users, and their kept columns."""

    def _numbers(self, kept: pa.Table, names: list[str], source: Table) -> Numbers:
        return read_numbers(kept, names, source.name, self._decimal_mark)

    def jobs(self) -> Iterator[Job]:
        job_users = max(JOB_PAIRS // self.item_count, 1)
        keep = self._user_keep + [name for exclusions in self.exclusions for name in exclusions.user_columns]
        for block in self._users.blocks(self._sides.users.reader, [*keep, *self._user_factors]):
            if self._feed:
                self._feed.add(block.rows)
            keys = [exclusions.user_keys(block.kept) for exclusions in self.exclusions]
            for start in range(0, len(block.rows), job_users):
                users = block.rows.slice(start, job_users)
                excluded = [np.empty((2, 0), int)]
                for exclusions, user_keys in zip(self.exclusions, keys, strict=True):
                    excluded += exclusions.find(user_keys[start : start + job_users])
                kept = block.kept.slice(start, job_users)
                self._waiting.append((len(users), kept))
                yield Job(users, np.hstack(excluded), self._numbers(kept, self._user_factors, self._users))
        if self._feed:
            self._feed.judge()

    def output_of(self, best: Best) -> tuple[int, pa.Table]:
        """For the earliest job that is under way -> its number of users, and its rows of the output."""
        count, users = self._waiting.popleft()
        user = from_numpy(best.user)
        item = from_numpy(best.item)
        kept = {
            name: users[name].take(user) if name in self._user_keep else self._kept_items[name].take(item)
            for name in self._keep
        }
        scores = list(np.ascontiguousarray(best.probabilities.T))
        if SCORE in self._score_names:
            scores.append(best.score)
        columns = [*kept.values(), *map(from_numpy, (best.rank, *scores))]
        return count, pa.table(columns, [*kept, RANK, *self._score_names])


def _score_names(scorer: Scorer, options: RankOptions) -> list[str]:
    return scorer.outputs if options.by is None else [*scorer.outputs, SCORE]


def _no_rows(keep: Sequence[str], scores: Sequence[str]) -> pa.Table:
    types = dict.fromkeys(keep, pa.string()) | {RANK: pa.int64()} | dict.fromkeys(scores, pa.float32())
    return pa.schema(types).empty_table()


def rank_files(
    scorer: Scorer,
    users: Sequence[DataFile],
    items: Sequence[DataFile],
    out: Location,
    options: RankOptions,
    engine: Engine = on_threads,
    advance: Callable[[int], None] = lambda users: None,
) -> RankSummary:
    scorer.refuse_if_unusable()
    scores = _score_names(scorer, options)
    if taken := [name for name in options.keep if name in (RANK, *scores)]:
        raise UsageError(f"--keep {taken[0]}: the output has a column of that name. Rename the input's column.")
    refuse_to_overwrite_data(scorer, [*users, *items, *(path for files in options.exclude for path in files)], out)
    schema = scorer.reader.schema
    with open_output(out, options.keep, scores, provenance(scorer)) as write, ExitStack() as stack:
        ranking = _Ranking(scorer, Table(users, schema), Table(items, schema), options, stack)
        summary = RankSummary(items=ranking.item_count)
        unwritten: list[pa.Table] = []
        for best in engine(ranking.ranker, ranking.jobs()):
            count, table = ranking.output_of(best)
            is_full = sum(map(len, unwritten)) >= WRITTEN_ROWS
            if unwritten and (is_full or table.schema != unwritten[0].schema):
                write(pa.concat_tables(unwritten))
                unwritten = []
            unwritten.append(table)
            summary.users += count
            summary.rows += len(table)
            advance(count)
        write(pa.concat_tables(unwritten or [_no_rows(options.keep, scores)]))
    summary.notes += [exclusions.note() for exclusions in ranking.exclusions]
    if stale := stale_tables(scorer.encoder, scorer.bundle.manifest):
        summary.notes.append(stale)
    return summary
