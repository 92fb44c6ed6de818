"""Formats, feature kinds, table shapes and models. Stages run in this process, so no start-up is counted."""

import bz2
import gzip
import io
import lzma
import shutil
import time
import zipfile
from contextlib import redirect_stdout
from importlib import import_module

import numpy as np
import polars as pl
import polars_avro
import pyarrow as pa
from pyarrow import feather, orc

import ctrflow
from benchmarks.harness import OPEN_GATE, criteo_like, hardware, parser, project, report, show
from ctrflow.config.project import Project
from ctrflow.config.sections.model import built_in_models
from ctrflow.data.sources import list_files
from ctrflow.scoring.batch import Options, score_files

SETTINGS = {"train.max_epochs": 1, "train.batch_size": 4096, "train.search_trials": 1, "model.dropout": 0.0}
SETTINGS |= OPEN_GATE
TEXT = pl.col("^C.*$")


def pairs(rows, with_field):
    cells = [pl.format(f"{i}:" * with_field + "{}:1", pl.col(f"C{i + 1}").hash() % 10**6 * 32 + i) for i in range(26)]
    return "\n".join(rows.select(pl.concat_str("label", *cells, separator=" ", ignore_nulls=True)).to_series()).encode()


def written(write, rows):
    buffer = io.BytesIO()
    write(rows, buffer)
    return buffer.getvalue()


def write_zip(content, buffer):
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("log.csv", content)


def formats(rows):
    """name -> what makes the file's content"""
    csv = rows.write_csv().encode()
    nested = rows.select("label", numbers=pl.struct(pl.col("^I.*$")), ids=pl.struct(TEXT))
    return {
        "CSV": lambda: csv,
        "Parquet": lambda: written(pl.DataFrame.write_parquet, rows),
        "ORC": lambda: written(orc.write_table, rows.to_arrow()),
        "Arrow": lambda: written(feather.write_feather, rows.to_arrow()),
        "Avro": lambda: written(polars_avro.write_avro, rows),
        "gzip": lambda: gzip.compress(csv, 1),
        "zstd": lambda: pa.compress(csv, "zstd", asbytes=True),
        "lz4": lambda: pa.compress(csv, "lz4", asbytes=True),
        "zip": lambda: written(write_zip, csv),
        "bz2": lambda: bz2.compress(csv, 1),
        "xz": lambda: lzma.compress(csv, preset=0),
        "UTF-16, CRLF": lambda: csv.decode().replace("\n", "\r\n").encode("utf-16"),
        "all quoted": lambda: rows.write_csv(quote_style="always").encode(),
        "blank lines": lambda: csv.replace(b"\n1,", b"\n\n1,"),
        "Hive's text": lambda: rows.write_csv(separator="\x01", null_value="\\N").encode(),
        "separator ::": lambda: csv.replace(b",", b"::"),
        "JSON Lines": lambda: rows.write_ndjson().encode(),
        "JSON array": lambda: rows.write_json().encode(),
        "nested JSON Lines": lambda: nested.write_ndjson().encode(),
        "nested Parquet": lambda: written(pl.DataFrame.write_parquet, nested),
        "libffm": lambda: pairs(rows, True),
        "libsvm": lambda: pairs(rows, False),
    }


def headlines(rows, distinct):
    """Of 12 words each, drawn from 20,000 with Zipf's law."""
    rng = np.random.default_rng(0)
    letters = list("etaoinshrdlu")
    words = np.array(["".join(rng.choice(letters, rng.integers(2, 7))) for _ in range(20_000)])
    texts = pl.Series(words[rng.zipf(1.2, (distinct, 12)) % len(words)].tolist()).list.join(" ")
    return rows.with_columns(headline=texts.gather(np.arange(len(rows)) % distinct))


def with_vectors(rows, length):
    file = io.BytesIO()
    vectors = np.random.default_rng(0).normal(size=(len(rows), length)).astype(np.float32)
    rows.with_columns(picture=pl.Series(vectors)).write_parquet(file)
    return [file.getvalue()]


def cases(rows, only):
    """name -> (the files' contents or a frame for one CSV file, settings)"""
    csv = rows.write_csv().encode()
    narrow = rows.select("label", "I1", "I2", "C1", "C2", "C3")
    wide = rows.head(len(rows) // 8).select(
        "label", *(pl.exclude("label").shift(i).name.suffix(f"x{i}") for i in range(8))
    )
    seconds = pl.from_epoch(1_700_000_000 + pl.int_range(pl.len())).dt.strftime("%Y-%m-%dT%H:%M:%SZ")
    for name, content in formats(rows).items():
        if not only or name in only:
            yield name, [content()], {}
    yield "1,000 files", [part.write_csv().encode() for part in rows.iter_slices(len(rows) // 1000)], {}
    yield "5 fields", narrow, {}
    yield "312 fields", wide, {}
    yield "ids of 100 bytes", rows.with_columns(TEXT + "-" * 92), {}
    yield (
        "a list of 10",
        rows.with_columns(tags=pl.concat_str([f"C{i}" for i in range(1, 11)], separator="|", ignore_nulls=True)),
        {},
    )
    yield "1,000 texts of 12 words", headlines(rows, 1000), {}
    yield "a new text in each row", headlines(rows, len(rows)), {}
    yield "1,000 texts, with MiniLM", headlines(rows, 1000), {"features.headline.encoder": "Xenova/all-MiniLM-L6-v2"}
    yield "a vector of 128, Parquet", with_vectors(rows, 128), {}
    yield "a time", rows.with_columns(time=seconds), {}
    yield "4 hashed", rows, {f"features.C{i}.hash_buckets": 100_000 for i in (3, 4, 12, 16)}
    yield "a cross", rows, {"features.x": {"kind": "cross", "columns": ["C1", "C2"]}}
    more = {"like": {}, "sale": {"given": "click"}}
    draws = pl.int_range(pl.len()).hash()
    outcomes = rows.with_columns(like=draws % 20 == 0, sale=(pl.col("label") == 1) & (draws % 7 == 0))
    yield "3 labels", outcomes, {"data.more_labels": more}
    counts = rows.with_columns(label=pl.col("label") * (1 + draws % 3), impressions=3 + draws % 20)
    yield "rows of counts", counts, {"data.label": "label", "data.impressions": "impressions"}
    for name in [name for name in built_in_models() if name != "deepfm"]:
        yield name, [csv], {"model.name": name}


def timed(work, *arguments):
    started = time.perf_counter()
    with redirect_stdout(io.StringIO()):
        work(*arguments)
    return time.perf_counter() - started


def main():
    options = parser(__doc__)
    options.add_argument("--rows", type=int, default=200_000)
    options.add_argument("--only", nargs="*")
    args = options.parse_args()
    stages = {
        name: import_module(f"ctrflow.stages.{name}") for name in ("prepare", "validate", "encode", "train", "export")
    }
    print(hardware())
    show("thousand rows/s", "validate", "encode", "train", "score")
    log = pl.read_csv(criteo_like(args.work, args.rows), infer_schema_length=None)
    for name, contents, settings in cases(log, args.only):
        if args.only and name not in args.only:
            continue
        shutil.rmtree(data := args.work / "shape-data", ignore_errors=True)
        data.mkdir()
        for number, content in enumerate(contents if isinstance(contents, list) else [contents.write_csv().encode()]):
            (data / f"{number:04}").write_bytes(content)
        shaped = Project(project(args.work / "shape", "--data", data, settings=SETTINGS | settings))
        seconds = {stage: timed(stages[stage].run, shaped) for stage in ("prepare", "validate", "encode", "train")}
        stages["export"].write_bundle(shaped, shaped.root / "bundle")
        scoring = timed(
            score_files, ctrflow.load(shaped.root / "bundle"), list_files(data), shaped.root / "out.csv", Options()
        )
        rows = report(shaped.root, "validation")["rows"]
        rates = (
            rows / seconds["validate"],
            rows / seconds["encode"],
            report(shaped.root, "train")["rows_per_second"],
            rows / scoring,
        )
        show(name, *(f"{rate / 1000:.0f}" for rate in rates))


if __name__ == "__main__":
    main()
