"""Look at a sample of the user's rows, and propose what each column is."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from ctrflow.data.cells import Converter
from ctrflow.data.delimited import Delimited
from ctrflow.data.formats import Sparse, open_raw_file
from ctrflow.data.raw import Request, match_names
from ctrflow.data.schema import Column
from ctrflow.data.sources import partition_values, reading

LABEL_NAMES = ["click", "clicked", "is_click", "label", "clk", "target", "y"]
SAMPLE_BYTES, SAMPLE_FILES = 1 << 24, 8
_ID_NAME = re.compile(
    r"(^|_)(ids?|uid|uuid|key|code|zip|zipcode|postcode|hash|sku|idx|index|no)$|^id_|^(user|item|ad|site|app|movie|campaign|advertiser|publisher|category)(id)?$"
)
_TIME_NAME = re.compile(r"(^|_)(time|timestamp|ts|date|datetime|dt|day|hour|at|epoch)(_m?s)?$")
_COMPACT_FORMATS = {8: ("YYYYMMDD", "YYMMDDHH"), 10: ("YYYYMMDDHH",), 12: ("YYYYMMDDHHmm",), 14: ("YYYYMMDDHHmmss",)}
_SLASH_FORMATS = [[day + clock for day in ("%d/%m/%Y", "%m/%d/%Y")] for clock in ("", " %H:%M:%S", " %H:%M")]


@dataclass
class Sample:
    cells: dict[str, pa.Array]
    converter: Converter
    settings: dict[str, Any] = field(default_factory=dict)
    """What the files' format adds to the `data` section."""
    sparse: bool = False

    def convert(self, name: str, type: str, **options: Any) -> tuple[pl.Series, int]:
        """The column as that type, and how many cells did not fit."""
        self.converter.problems = {}
        typed, misfits = (
            self.converter.convert(self.cells[name], Column(name, type, **options)),
            self.converter.problems,
        )
        # An ambiguous number is still a number. Validation will ask what it means.
        return typed, typed.gather(list(misfits)).null_count() if type == "number" else len(misfits)


@dataclass(frozen=True)
class Proposal:
    kind: str
    reason: str
    options: dict[str, Any] = field(default_factory=dict)


def sample_files(files: list[Path], request: Request) -> Sample:
    """The first file's columns, with rows from the start of a few files."""
    chosen = files[:: -(-len(files) // SAMPLE_FILES)]
    sample, columns = Sample({}, Converter(request.format.decimal_mark())), dict[str, list[pa.Array]]()
    for path in chosen:
        with open_raw_file(path, str(path), request) as table, reading(str(path)):
            names = list(match_names(table.names, table.names, str(path)))
            first = next(table.blocks(names, SAMPLE_BYTES // len(chosen)), None)
            if not columns and isinstance(table, Delimited):
                sample.settings = {"separator": table.separator} | (
                    {"columns": table.names} if not table.header_lines else {}
                )
                sample.converter.decimal_mark = request.format.decimal_mark(table.separator == ";")
            sample.sparse |= isinstance(table, Sparse)
            if first is None:
                continue
            raw = first()
        cells = {name: raw.cells[name].combine_chunks() for name in names}
        cells = {
            key: pa.repeat(pa.scalar(value, pa.string()), len(raw.lines))
            for key, value in partition_values(path).items()
        } | cells
        for name, part in cells.items():
            if columns.setdefault(name, [part])[0].type == part.type and columns[name][-1] is not part:
                columns[name].append(part)
    sample.cells = {name: pa.concat_arrays(parts) for name, parts in columns.items()}
    return sample


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).lower()


def has_time_name(name: str) -> bool:
    return _TIME_NAME.search(_words(name)) is not None


def _as_time(sample: Sample, name: str, text: pl.Series, insist: bool) -> Proposal | None:
    def fits(format: str | None) -> bool:
        seconds, misfits = sample.convert(name, "time", format=format)
        return misfits <= len(text) // 100 and bool(seconds.is_between(0, 2.5e9).all())

    first = text[0]
    if re.fullmatch(r"[\d.]+", first) and first.count(".") < 2:
        if not (insist or has_time_name(name)):
            return None
        for format in _COMPACT_FORMATS.get(len(first), ()):
            if fits(format):
                return Proposal("time", f"times like {first}; check the format", {"format": format})
    elif not re.search(r"\d{4}", first) or len(first) > 40 or not re.search(r"[-/. ]", first):
        return None
    if fits(None):
        return Proposal("time", f"times like {first}; gives the hour and the weekday")
    for pair in _SLASH_FORMATS if "/" in first else ():
        if len(formats := [format for format in pair if fits(format)]) == 1:
            return Proposal("time", f"times like {first}", {"format": formats[0]})
        if formats:
            return Proposal("ignore", f"{first} may be day or month first; to use it, set kind time and a format")
    return None


def _as_integers(name: str, text: pl.Series, numbers: pl.Series) -> Proposal:
    values, counts = np.unique(numbers.to_numpy(), return_counts=True)
    distinct, steps = text.n_unique(), np.diff(numbers.to_numpy())
    if (len(numbers) >= 10 and (steps == 1).mean() > 0.95) or (name.startswith("unnamed_") and distinct == len(text)):
        return Proposal("ignore", "row numbers")
    why_ids = (
        "its name says so" if _ID_NAME.search(_words(name))
        else "they have leading zeros" if text.str.contains(r"^0\d").any()
        else "they are too large for counts" if np.median(np.abs(values)) > 1e9
        else None
    )  # fmt: skip
    if not why_ids and distinct > 100:
        # Counts thin out smoothly. Ids are either all equally common, or common with no regard to their neighbours.
        top = np.argsort(-counts)[:20]
        count_of = dict(zip(values, counts, strict=True))
        lonely = [
            count_of.get(values[i] - 1, 0) + count_of.get(values[i] + 1, 0) < counts[i] / 2
            for i in top
            if counts[i] >= 20
        ]
        even = counts.mean() >= 5 and counts.var() < 2 * counts.mean() and len(values) > 0.95 * (np.ptp(values) + 1)
        why_ids = (
            "all are equally common"
            if even
            else "common ones are scattered"
            if sum(lonely) >= 12 and values.min() > 0
            else None
        )
    if why_ids:
        return _as_ids(text, f"ids, since {why_ids}; ")
    if distinct <= 4:
        return Proposal("categorical", f"only {distinct} values")
    return Proposal("numeric", f"whole numbers from {values[0]:g} to {values[-1]:g}")


def _as_ids(text: pl.Series, lead: str = "") -> Proposal:
    if len(text) >= 50 and text.n_unique() > 0.99 * len(text):
        return Proposal("ignore", "a different value in nearly every row, so there is nothing to learn")
    return Proposal("categorical", f"{lead}{text.n_unique():,} values in {len(text):,} rows, such as {text[0][:24]!r}")


def propose(sample: Sample, name: str, is_time: bool = False) -> Proposal:
    if sample.sparse:
        return Proposal("multi", "index:value pairs", {"weighted": True, "pooling": "sum", "max_length": 200})
    if pa.types.is_nested(sample.cells[name].type):
        return Proposal("ignore", "nested records") if sample.convert(name, "list")[1] else Proposal("multi", "lists")
    text = sample.convert(name, "extra")[0].drop_nulls()
    if text.is_empty():
        return Proposal("ignore", "empty in the rows sampled")
    if time := _as_time(sample, name, text, is_time):
        return time
    numbers, misfits = sample.convert(name, "number")
    numbers = numbers.fill_nan(None).drop_nulls()
    if len(numbers) and misfits <= len(text) // 100 and not text.is_in(["true", "false"]).any():
        if (numbers != numbers.floor()).any():
            return Proposal("numeric", f"numbers from {numbers.min():g} to {numbers.max():g}")  # type: ignore[str-bytes-safe]
        return _as_integers(name, text, numbers)
    if text.str.contains(r"^-?\d[\d.,\s]*[.,\s]\d+$").mean() > 0.5 and text.str.contains(",").any():  # type: ignore[operator]
        return Proposal("numeric", f"numbers with commas, such as {text[0]!r}; see data.decimal_comma")
    if text.str.contains(r"\||^\[.*\]$").mean() > 0.05:  # type: ignore[operator]
        return Proposal("multi", "several values in a cell")
    return _as_ids(text)
