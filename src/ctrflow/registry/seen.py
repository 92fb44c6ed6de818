"""Which rows a stored model learnt from. A row counts as seen unless something shows that it was not."""

import numpy as np
import polars as pl

from ctrflow.bundle.contents import Lineage
from ctrflow.data.identity import CONTENT, FILE, OCCURRENCE, PLACE, file_number, mix, row_hashes
from ctrflow.data.sketch import Sketch
from ctrflow.data.splits import TEST, Splitter
from ctrflow.layout import Array

# A cell hashes alike in all of these.
_SCALAR_TYPES = {"text", "extra", "number"}
# Two sketches say little with fewer rows in common, and differ by this much by chance.
LEAST_SAMPLED_ROWS, OVERLAP_TOLERANCE = 10, 0.02
REWRITTEN_SHARE = 0.2


def unseen_by(lineage: Lineage, rows: pl.DataFrame, time: str | None, challenger: Lineage) -> Array:
    """Which of the challenger's held-out rows the model with this `lineage` neither trained nor validated on."""
    splitter = lineage.splitter
    if splitter.method == "time" and time:
        return rows[time].to_numpy() >= splitter.cuts[TEST]
    if splitter.method == "random" and _can_identify(lineage, challenger, rows):
        unseen = splitter.at_random(_with_content_of(splitter, challenger, rows)) == TEST
    elif _test_rows_are_new(lineage, challenger):
        unseen = np.ones(len(rows), bool)
    else:
        unseen = _unseen_by_file(lineage, challenger, rows)
    if time and splitter.trained_until is not None:
        unseen |= rows[time].to_numpy() > splitter.trained_until
    return np.asarray(unseen)


def _hash_alike(lineage: Lineage, challenger: Lineage, columns: list[str]) -> bool:
    """Whether the challenger's run hashes these columns as the model's run did."""
    old = lineage.splitter.columns
    new = challenger.splitter.columns
    if not all(name in new for name in columns):
        return False
    checksums = {file.sha256: file.checksum for file in lineage.files}
    common = [file for file in challenger.files if file.sha256 in checksums]
    if common and old.keys() == new.keys() == set(columns):
        return all(file.checksum == checksums[file.sha256] for file in common)
    return all(old[name] == new[name] or {old[name], new[name]} <= _SCALAR_TYPES for name in columns)


def _can_identify(lineage: Lineage, challenger: Lineage, rows: pl.DataFrame) -> bool:
    """Whether the identities that the model's random split drew from can be had for these rows."""
    old = lineage.splitter
    new = challenger.splitter
    if not old.columns or not _hash_alike(lineage, challenger, old.key or list(old.columns)):
        return False
    if not old.key and _rows_were_rewritten(old, new):
        return False
    if old.scatter_repeats:
        # Occurrences are numbered over the whole log, so the test rows alone can't give them again.
        return OCCURRENCE in rows.columns and old.columns.keys() == new.columns.keys() and old.label == new.label
    return True


def _rows_were_rewritten(old: Splitter, new: Splitter) -> bool:
    """Whether the model's rows are still in the log under other identities, as when an ignored index is renumbered."""
    if "inputs" not in old.sketches or "inputs" not in new.sketches or old.columns.keys() != new.columns.keys():
        return False

    def share_found(name: str) -> float:
        found = Sketch.from_text(old.sketches[name]).found_in(Sketch.from_text(new.sketches[name]))
        return float(found.sum() / max(len(found), 1))

    return share_found("inputs") > share_found("content") + REWRITTEN_SHARE


def _with_content_of(splitter: Splitter, challenger: Lineage, rows: pl.DataFrame) -> pl.DataFrame:
    """The rows, with their content hashed from the columns that `splitter` knew."""
    if splitter.columns.keys() == challenger.splitter.columns.keys():
        return rows
    columns = [name for name in splitter.columns if name in rows.columns]
    return rows.with_columns(pl.Series(CONTENT, row_hashes(rows, columns)))


def _test_rows_are_new(lineage: Lineage, challenger: Lineage) -> bool:
    """With the user's own files: whether the test rows repeat the model's rows no more than the challenger's own."""
    old = lineage.splitter
    new = challenger.splitter
    if not (old.method == new.method == "files" and old.columns.keys() == new.columns.keys()):
        return False
    if not _hash_alike(lineage, challenger, list(old.columns)):
        return False
    trained = {file.sha256 for file in lineage.files if file.role != "test"}
    if any(file.sha256 in trained for file in challenger.files if file.role == "test"):
        return False
    test = Sketch.from_text(new.sketches["test"])
    in_old = test.found_in(Sketch.from_text(old.sketches["trained"]))
    in_own = test.found_in(Sketch.from_text(new.sketches["trained"]))
    if len(in_old) < LEAST_SAMPLED_ROWS:
        return False
    # Where rows really repeat, both shares are high, and noisy.
    usual = in_own.sum() / max(len(in_own), 1)
    noise = 3 * np.sqrt(2 * usual * (1 - usual) / len(in_old))
    return bool(in_old.mean() <= usual + OVERLAP_TOLERANCE + noise)


def _unseen_by_file(lineage: Lineage, challenger: Lineage, rows: pl.DataFrame) -> Array:
    """With no identities to go by, only files that have not changed by a byte can be trusted."""
    splitter = lineage.splitter
    files = rows[FILE].to_numpy()
    trained = [file for file in lineage.files if file.role != "test"]
    tested = [file for file in lineage.files if file.role == "test"]
    in_trained_file = np.isin(files, [file_number(file.sha256) for file in trained])
    unseen: Array = np.isin(files, [file_number(file.sha256) for file in tested]) & ~in_trained_file
    if challenger.splitter.has_duplicates and challenger.splitter.method != "files":
        return unseen  # Any other row may have a twin that the model trained on.

    present = {(file.sha256, file.rows) for file in challenger.files}
    unchanged = [file for file in trained if (file.sha256, file.rows) in present]
    if len(unchanged) == len(trained):
        unseen |= ~in_trained_file  # No file of the model's has been rewritten, so other files are new.
    if splitter.method == "random" and not splitter.columns:
        for file in unchanged:
            own = files == file_number(file.sha256)
            draws = _draws_by_place(rows[PLACE].to_numpy()[own], file.salt or 0, splitter.seed)
            unseen[own] = splitter.of_draws(draws) == TEST
    return unseen


def _draws_by_place(places: Array, salt: int, seed: int) -> Array:
    """The draws of a lineage whose files have a `salt`, which split rows by their place in their file."""
    stream = np.array([salt << 32 | seed], np.uint64) * np.uint64(0xD1342543DE82EF95)
    mixed = mix(places.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + stream)
    mixed ^= (mixed >> np.uint64(31)) ^ (mixed >> np.uint64(62))  # These draws lacked SplitMix64's last step.
    return (mixed >> np.uint64(11)) / 2**53
