"""Score files: one row out for each row in, in order. Every core reads, encodes and scores blocks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, chain, groupby
from operator import call

import polars as pl
import pyarrow as pa

from ctrflow.data.reader import ROWS_NAMED, Block, MatchedBlock
from ctrflow.data.small_files import read_together, small_groups
from ctrflow.data.sources import STANDARD_STREAM, DataFile, fetched_ahead
from ctrflow.errors import UsageError
from ctrflow.machine import ordered_map, worker_threads
from ctrflow.scoring.guard import refuse
from ctrflow.scoring.guard.sample import Draw, Sample
from ctrflow.scoring.output import open_output
from ctrflow.scoring.overwriting import refuse_to_overwrite_data
from ctrflow.scoring.provenance import provenance
from ctrflow.scoring.scorer import Scorer
from ctrflow.scoring.staleness import stale_tables
from ctrflow.storage.location import Location

# Each column of a block costs some calls of Python, which the threads make in turn. At 4 MiB, CSV is 6% slower.
BLOCK_BYTES = 1 << 23


@dataclass(frozen=True)
class Options:
    keep: Sequence[str] = ()
    allow_drift: bool = False
    allow_bad_rows: bool = False


@dataclass
class Scored:
    """One block of one file, or several small files."""

    source: str
    table: pa.Table
    draw: Draw
    bad: list[str]
    empty_rows: int
    faults: dict[str, list[str]] = field(default_factory=dict)
    """For small files: what the guard has found in each."""


@dataclass
class Summary:
    rows: int = 0
    bad_rows: int = 0
    empty_rows: int = 0
    notes: list[str] = field(default_factory=list)

    def add(self, scored: Scored) -> None:
        self.notes += scored.bad[: max(0, ROWS_NAMED - self.bad_rows)]
        self.rows += len(scored.table)
        self.bad_rows += len(scored.bad)
        self.empty_rows += scored.empty_rows

    def finish(self, scorer: Scorer, sample: Sample) -> None:
        if self.bad_rows:
            self.notes.append(f"{self.bad_rows:,} unreadable rows have an empty score.")
        if self.empty_rows:
            self.notes.append(f"{self.empty_rows:,} rows with no label and no values were taken for blank lines.")
        self.notes += [f"Drift: {note}." for note in scorer.guard.notes(sample)]
        self.notes += scorer.guard.lookalikes(sample)
        if sample.out_of and (stale := stale_tables(scorer.encoder, scorer.bundle.manifest, sample.rows())):
            self.notes.append(stale)


def _score_block(scorer: Scorer, options: Options, source: str, parse: Callable[[], Block]) -> Scored:
    block = parse()
    if not options.allow_bad_rows:
        block.refuse_bad_rows("With --allow-bad-rows, such rows get an empty score.")
    scorer.refuse_if_unusable()
    scores = [pl.Series(label) for label in scorer.model.probabilities(*scorer.encoder.encode(block.rows)).T]
    sound_rows = block.rows
    if block.bad:
        scores = [label.scatter(sorted(block.bad), None) for label in scores]
        sound_rows = sound_rows.filter(scores[0].is_not_null())
    table = _output(scorer, block, scores)
    return Scored(source, table, Draw.of(sound_rows), list(block.bad.values()), block.empty_rows)


def _output(scorer: Scorer, block: Block, scores: list[pl.Series]) -> pa.Table:
    columns = [*block.kept.columns, *(label.to_arrow() for label in scores)]
    return pa.table(columns, [*block.kept.column_names, *scorer.outputs])


def _score_small_files(scorer: Scorer, options: Options, files: list[DataFile]) -> list[Scored]:
    size = _block_bytes(scorer)

    def blocks_of(path: DataFile) -> Iterator[Callable[[], MatchedBlock]]:
        return scorer.reader.matched_blocks(path, str(path), options.keep, size)

    scored = []
    for together in read_together(scorer.reader, files, blocks_of, size, options.keep):
        if together.block:
            scored.append(_score_together(scorer, together.block, list(map(str, together.files)), together.sizes))
        else:
            scored += [job() for job in scoring_jobs(scorer, together.files, options)]
    return scored


def _score_together(scorer: Scorer, block: Block, sources: list[str], sizes: list[int]) -> Scored:
    scorer.refuse_if_unusable()
    ids, values = scorer.encoder.encode(block.rows)
    faults = {}
    for source, size, end in zip(sources, sizes, accumulate(sizes), strict=True):
        own = slice(end - size, end)
        faults[source] = scorer.guard.faults_in_batch(block.rows[own], ids[own], values[own])
    scores = [pl.Series(label) for label in scorer.model.probabilities(ids, values).T]
    return Scored(sources[0], _output(scorer, block, scores), Draw.of(block.rows), [], block.empty_rows, faults)


def _block_bytes(scorer: Scorer) -> int:
    """Padded lists, and vectors from elsewhere, make a row larger in memory than in its file."""
    layout = scorer.encoder.layout
    cells = layout.row_cells - scorer.reader.own_vector_cells
    return BLOCK_BYTES * min(len(layout.fields) * 4, cells) // cells


def scoring_jobs(scorer: Scorer, files: Sequence[DataFile], options: Options) -> Iterator[Callable[[], Scored]]:
    """A call for each block, which any thread may make."""
    size = _block_bytes(scorer)
    for path in fetched_ahead(files):
        source = "standard input" if path == STANDARD_STREAM else str(path)
        for parse in scorer.reader.blocks(path, source, options.keep, size):
            yield partial(_score_block, scorer, options, source, parse)


Engine = Callable[[Scorer, Sequence[DataFile], Options], Iterable[Scored]]


def on_threads(scorer: Scorer, files: Sequence[DataFile], options: Options) -> Iterable[Scored]:
    def jobs() -> Iterator[Callable[[], list[Scored]]]:
        for group in small_groups(fetched_ahead(files), lambda path: path, _block_bytes(scorer)):
            if len(group) > 1:
                yield partial(_score_small_files, scorer, options, group)
            else:
                yield from (partial(lambda job: [job()], job) for job in scoring_jobs(scorer, group, options))

    return chain.from_iterable(ordered_map(call, jobs(), worker_threads()))


def _guarded(scorer: Scorer, blocks: Iterable[Scored], feed: Sample, is_streamed: bool) -> Iterator[Scored]:
    """Pass the blocks on, and refuse a file that is broken, or small files that are broken together."""
    written = "The scores stop here." if is_streamed else "Nothing was written."
    cure = f"{written} To score it anyway, pass --allow-drift (for the inbox, score the file by hand)."
    files = 0
    for source, file_blocks in groupby(blocks, lambda scored: scored.source):
        files += 1
        # The first file is all of the feed so far, and needs no sample of its own.
        file = feed if files == 1 else Sample()
        judged_rows = 0
        for scored in file_blocks:
            feed.add(scored.draw)
            if scored.faults:
                for small_file, faults in scored.faults.items():
                    refuse(faults, small_file, cure)
                files += len(scored.faults) - 1
                judged_rows = file.out_of
            elif file is not feed:
                file.add(scored.draw)
            # What is streamed can't be taken back, so it is judged first, and again each time its rows double.
            if is_streamed and file.out_of >= max(2 * judged_rows, 1):
                refuse(scorer.guard.faults(file), source, cure)
                judged_rows = file.out_of
            yield scored
        if file.out_of > judged_rows:
            refuse(scorer.guard.faults(file), source, cure)
    if files > 1:
        refuse(scorer.guard.faults(feed), f"the {files} files together", cure)


def _sampled(blocks: Iterable[Scored], feed: Sample) -> Iterator[Scored]:
    for scored in blocks:
        feed.add(scored.draw)
        yield scored


def score_files(
    scorer: Scorer,
    files: Sequence[DataFile],
    out: Location,
    options: Options,
    engine: Engine = on_threads,
    advance: Callable[[int], None] = lambda rows: None,
) -> Summary:
    scorer.refuse_if_unusable()
    if taken := [name for name in options.keep if name in scorer.outputs]:
        raise UsageError(f"--keep {taken[0]}: the scores take that name. Rename the input's column.")
    refuse_to_overwrite_data(scorer, files, out)
    summary = Summary()
    feed = Sample()
    with open_output(out, options.keep, scorer.outputs, provenance(scorer)) as write:
        blocks = engine(scorer, files, options)
        is_streamed = out == STANDARD_STREAM
        for scored in _sampled(blocks, feed) if options.allow_drift else _guarded(scorer, blocks, feed, is_streamed):
            write(scored.table)
            summary.add(scored)
            advance(len(scored.table))
    summary.finish(scorer, feed)
    return summary
