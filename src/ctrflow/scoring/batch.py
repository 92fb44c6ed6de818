"""Score files: one row out for each row in, in order. Every core reads, encodes and scores blocks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl
import pyarrow as pa

from ctrflow.data.reader import BLOCK_BYTES, Block
from ctrflow.data.sources import STANDARD_STREAM
from ctrflow.errors import UsageError
from ctrflow.machine import ordered_map, worker_threads
from ctrflow.scoring.monitor import DriftMonitor, Seen
from ctrflow.scoring.output import PROBABILITY, open_output
from ctrflow.scoring.scorer import Scorer


@dataclass(frozen=True)
class Options:
    keep: Sequence[str] = ()
    allow_drift: bool = False
    allow_bad_rows: bool = False


@dataclass
class Scored:
    table: pa.Table
    seen: Seen
    bad: list[str]
    empty_rows: int


@dataclass
class Summary:
    rows: int = 0
    notes: list[str] = field(default_factory=list)


def score_block(scorer: Scorer, monitor: DriftMonitor, options: Options, block: Block) -> Scored:
    if not options.allow_bad_rows:
        block.refuse_bad_rows("Nothing was written. With --allow-bad-rows, such rows get an empty score.")
    ids, values = scorer.encoder.encode(block.rows)
    scores = pl.Series(scorer.model.predict(ids, values))
    if block.bad:
        scores = scores.scatter(sorted(block.bad), None)
    table = pa.table([*block.kept.columns, scores.to_arrow()], [*block.kept.column_names, PROBABILITY])
    return Scored(table, monitor.look(block.rows, ids, values), list(block.bad.values()), block.empty_rows)


def blocks_of(scorer: Scorer, files: Sequence[Path], options: Options) -> Iterator[Callable[[], Block]]:
    # Padded lists make a row larger in memory than in its file.
    layout = scorer.encoder.layout
    size = BLOCK_BYTES * min(len(layout.fields) * 4, layout.slots) // layout.slots
    for path in files:
        yield from scorer.reader.blocks(
            path, "standard input" if path == STANDARD_STREAM else str(path), options.keep, size
        )


Engine = Callable[[Scorer, Sequence[Path], Options], Iterable[Scored]]


def on_threads(scorer: Scorer, files: Sequence[Path], options: Options) -> Iterable[Scored]:
    monitor, threads = DriftMonitor(scorer), worker_threads()
    return ordered_map(
        lambda parse: score_block(scorer, monitor, options, parse()), blocks_of(scorer, files, options), threads
    )


def score_files(
    scorer: Scorer,
    files: Sequence[Path],
    out: Path,
    options: Options,
    engine: Engine = on_threads,
    advance: Callable[[int], None] = lambda rows: None,
) -> Summary:
    if PROBABILITY in options.keep:
        raise UsageError(f"--keep {PROBABILITY}: the scores take that name. Rename the input's column.")
    if out != STANDARD_STREAM and out.exists() and any(path.exists() and out.samefile(path) for path in files):
        raise UsageError(f"{out} is also an input, and would be overwritten. Choose another output.")
    summary, monitor, bad_rows, empty_rows = Summary(), DriftMonitor(scorer), 0, 0
    with open_output(out, options.keep) as write:
        for scored in engine(scorer, files, options):
            write(scored.table)
            monitor.add(scored.seen)
            summary.notes += scored.bad[: max(0, 3 - bad_rows)]
            summary.rows += len(scored.table)
            bad_rows, empty_rows = bad_rows + len(scored.bad), empty_rows + scored.empty_rows
            advance(len(scored.table))
        if not options.allow_drift:
            monitor.refuse_broken_feed(
                ", ".join(map(str, files[:3])), "Nothing was written. To score it anyway, pass --allow-drift."
            )
    summary.notes += [f"{bad_rows:,} unreadable rows have an empty score."] * bool(bad_rows)
    summary.notes += [f"{empty_rows:,} rows with no label and no values were taken for blank lines."] * bool(empty_rows)
    summary.notes += [f"Drift: {note}." for drift in monitor.drifts() for note in drift.notes()]
    summary.notes += monitor.total.lookalikes.values()
    return summary
