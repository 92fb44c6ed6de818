"""One small click log, written as warehouses, lakes and log shippers export it."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
import zlib
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import fastavro
import numpy as np
import pyarrow as pa
from pyarrow import feather, orc, parquet

COLUMNS = ["time", "user", "ad", "site", "price", "click"]


def log(count=1500):
    """A tenth of the sites and prices are missing, and being missing matters."""
    rng = np.random.default_rng(0)
    effects = rng.normal(0, 0.8, 40)
    rows = []
    for second in np.sort(rng.integers(0, 6 * 86400, count)):
        ad = int(rng.integers(40))
        no_site, no_price = rng.random(2) < 0.1
        logit = -1 + effects[ad] + 1.5 * no_site - no_price
        rows.append({
            "time": datetime(2025, 3, 1, tzinfo=UTC) + timedelta(seconds=int(second)),
            "user": f"u{rng.integers(100)}",
            "ad": 1000 + ad,
            "site": None if no_site else ["a.example", "b.example", "c.example"][rng.integers(3)],
            "price": None if no_price else int(rng.integers(20, 4000)) / 100,
            "click": int(rng.random() < 1 / (1 + np.exp(-logit))),
        })  # fmt: skip
    return rows


def text(rows, separator=",", null="", header=COLUMNS, **spell):
    spell = {"time": lambda time: f"{time:%Y-%m-%d %H:%M:%S}"} | spell
    lines = [[null if row[name] is None else spell.get(name, str)(row[name]) for name in COLUMNS] for row in rows]
    return "".join(separator.join(line) + "\n" for line in [header, *lines]).encode()


def written(write, table, **options):
    buffer = io.BytesIO()
    write(table, buffer, **options)
    return buffer.getvalue()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def avro(rows, types, **options):
    schema = {"type": "record", "name": "row", "fields": [{"name": name, "type": types[name]} for name in types]}
    buffer = io.BytesIO()
    fastavro.writer(buffer, schema, rows, **options)
    return buffer.getvalue()


def arrow_stream(table, buffer):
    with pa.ipc.new_stream(buffer, table.schema) as stream:
        stream.write_table(table, max_chunksize=100)


def forms(rows):
    """Each name to the file's bytes, or to the files of a folder."""
    clean = text(rows)
    table = pa.Table.from_pylist(rows)
    first, second = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    plain = [row | {"time": f"{row['time']:%Y-%m-%dT%H:%M:%SZ}"} for row in rows]

    def retyped(**columns):
        return pa.table({name: columns.get(name, table[name]) for name in COLUMNS})

    def decimals(name, type):
        return pa.array([None if row[name] is None else Decimal(f"{row[name]:.2f}") for row in rows]).cast(type)

    types = {"time": {"type": "long", "logicalType": "timestamp-micros"}, "ad": "long", "price": "double"}
    types = {name: ["null", (types | {"click": "int"}).get(name, "string")] for name in COLUMNS}
    numbers = {"ad": pa.decimal128(38, 0), "click": pa.decimal128(3, 0), "price": pa.decimal128(10, 2)}
    untagged = retyped(user=table["user"].cast(pa.binary()), site=table["site"].cast(pa.binary()))
    return {
        "clean.csv": clean,
        "bigquery.csv": text(rows, time=lambda t: f"{t:%Y-%m-%d %H:%M:%S.%f} UTC", click=("false", "true").__getitem__),
        "postgres.csv": text(rows, time=lambda t: f"{t:%Y-%m-%d %H:%M:%S}+00", click="ft".__getitem__),
        "snowflake.csv": text(
            rows, null="\\\\N", header=[*map(str.upper, COLUMNS)], time=lambda t: f"{t:%Y-%m-%d %H:%M:%S}.000 +0000"
        ),
        "clickhouse.tsv": text(rows, "\t", "\\N"),
        "mysql.tsv": text(rows, "\t", "NULL"),
        "hive_ctrl_a.txt": text(rows, "\x01", "\\N"),
        "beeline.csv": text(rows, null="NULL"),
        "sqoop.csv": text(rows, null="null"),
        "pandas.csv": text(rows, null="nan", time=lambda t: f"{t:%Y%m%dT%H%M%SZ}"),
        "double_colon.dat": text(rows, "::"),
        "concatenated.csv": b"".join(b"\xef\xbb\xbf" + text(half) for half in (first, second)),
        "array.json": json.dumps(plain, indent=1).encode(),
        "one_line.json": json.dumps(plain).encode("utf-16"),
        "jq.json": "\n".join(json.dumps(row, indent=2) for row in plain).encode(),
        "log.csv.bz2": bz2.compress(clean),
        "log.csv.xz": lzma.compress(clean),
        "log.csv.lz4": pa.compress(clean, "lz4", asbytes=True),
        "000000_0.deflate": zlib.compress(clean),
        "pzstd.csv.zst": b"\x50\x2a\x4d\x18\x04\0\0\0size" + pa.compress(clean, "zstd", asbytes=True),
        "log.csv.zip": zipped({"log/log.csv": clean, "__MACOSX/._log.csv": b"\0", "README.txt": b"A log."}),
        "log.parquet.gz": gzip.compress(written(parquet.write_table, table)),
        "decimals.parquet": written(parquet.write_table, retyped(**{n: decimals(n, t) for n, t in numbers.items()})),
        "bignumeric.parquet": written(
            parquet.write_table, retyped(**{name: decimals(name, pa.decimal256(76, 38)) for name in numbers})
        ),
        "impala.parquet": written(
            parquet.write_table, untagged, use_deprecated_int96_timestamps=True, store_schema=False
        ),
        "hive.orc": written(orc.write_table, table, compression="zlib"),
        "log.arrow": written(feather.write_feather, table, compression="zstd"),
        "log.arrows": written(arrow_stream, table),
        "kafka.avro": avro(rows, types),
        "deflate.avro": avro(rows, types, codec="deflate"),
        "spark": {
            "part-00000-c000.csv": b"",
            "part-00001-c000.csv": text(first),
            "part-00002-c000.csv": text([]),
            "part-00003-c000.csv.gz": gzip.compress(b""),
            "part-00004-c000.csv": text(second),
            "_temporary/0/part-00004-c000.csv": text(second),
            "_SUCCESS": b"",
        },
        "athena": {"query.csv": clean, "query.csv.metadata": b"\n\x1b", "query.csv.md5": b"0f", "manifest": b"{}"},
    }


def save(content, path):
    if isinstance(content, dict):
        for name, inner in content.items():
            save(inner, path / name)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path
