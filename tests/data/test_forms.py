"""Nested records, rare types, other tools' lists and quotes, and files that are damaged or inflate."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import feather, orc, parquet

from ctrflow.data.reader import Reader
from ctrflow.data.schema import Column, Schema
from ctrflow.errors import DataError
from tests.data.exports import avro, forms, log, save, written, zipped
from tests.helpers import make_project, read

NESTED = [
    {"ad": {"id": "a", "size": {"width": 3}, "price": 1.5}, "click": 1},
    {"ad": {"id": "b", "size": None, "price": None}, "click": 0},
    {"ad": None, "click": 0},
]
SIZE = {"type": "record", "name": "size", "fields": [{"name": "width", "type": "long"}]}
AD = {"id": "string", "size": ["null", SIZE], "price": ["null", "double"]}
AD = {"type": "record", "name": "ad", "fields": [{"name": name, "type": type} for name, type in AD.items()]}
NESTED_FORMS = {
    "jsonl": "".join(json.dumps(row) + "\n" for row in NESTED),
    "jsonl with a gap": "\n\n".join(map(json.dumps, NESTED)),
    "jsonl, partly flat": json.dumps(NESTED[0]) + '\n{"ad.id": "b", "click": 0}\n{"click": 0}\n',
    "json": json.dumps(NESTED, indent=1),
    "parquet": written(parquet.write_table, pa.Table.from_pylist(NESTED)),
    "orc": written(orc.write_table, pa.Table.from_pylist(NESTED)),
    "avro": avro(NESTED, {"ad": ["null", AD], "click": "int"}),
}


@pytest.mark.parametrize("form", NESTED_FORMS)
def test_nested_records_are_dotted_columns(tmp_path, form):
    path = save(NESTED_FORMS[form], tmp_path / "log")
    types = {"ad.id": "text", "ad.size.width": "number", "ad.price": "number"}
    assert read(path, types).rows() == [("a", 3, 1.5), ("b", None, None), (None, None, None)]
    assert list(make_project(tmp_path, None, {"data.path": str(path)}).settings.features) == list(types)


def test_a_record_that_the_settings_name_stays_whole(tmp_path):
    assert read(save(NESTED_FORMS["parquet"], tmp_path / "log"), {"ad": "extra", "click": "number"}).height == 3


ID = uuid.UUID(int=2**127 + 5)
INSTANT = datetime(2024, 1, 31, 10, 15, tzinfo=UTC)
RARE_TYPES = {
    "uuid": (pa.array([ID.bytes], pa.uuid()), "text", str(ID)),
    "binary": (pa.array([b"\xff\x00"]), "text", "ff00"),
    "fixed binary": (pa.array([b"ab"], pa.binary(2)), "text", "ab"),
    "json": (pa.array(['{"a": 1}'], pa.json_()), "text", '{"a": 1}'),
    "duration": (pa.array([timedelta(seconds=1.5)]), "number", 1.5),
    "decimal256": (pa.array([Decimal(0)], pa.decimal256(76, 38)), "text", "0"),
    "decimal32": (pa.array([Decimal("2.50")], pa.decimal32(5, 2)), "number", 2.5),
    "float16": (pa.array([2.5]).cast(pa.float16()), "number", 2.5),
    "zone": (pa.array([INSTANT], pa.timestamp("s", "+05:30")), "time", INSTANT.timestamp()),
    "list of uuids": (pa.ListArray.from_arrays([0, 1], pa.array([ID.bytes], pa.uuid())), "list", [str(ID)]),
    "map": (pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())), "text", DataError),
    "interval": (pa.array(pd.arrays.IntervalArray.from_breaks([0, 1])), "text", DataError),
}


@pytest.mark.parametrize("name", RARE_TYPES)
def test_a_rare_type_is_read_or_refused_by_column(tmp_path, name):
    cells, type, expected = RARE_TYPES[name]
    path = save(written(parquet.write_table, pa.table({"x": cells, "site": ["a"], "click": [1]})), tmp_path / "log")
    assert make_project(tmp_path, None, {"data.path": str(path)}).settings.data.label == "click"
    assert read(path, {"x": "extra"}).height == 1
    if expected is DataError:
        with pytest.raises(DataError, match="column 'x'"):
            read(path, {"x": type})
    else:
        assert read(path, {"x": type})["x"].to_list() == [expected]


def test_avro_unions_enums_and_maps(tmp_path):
    types = {
        "either": ["null", "string", "long"],
        "kind": {"type": "enum", "name": "kind", "symbols": ["A", "B"]},
        "id": {"type": "string", "logicalType": "uuid"},
        "headers": {"type": "map", "values": "string"},
    }
    path = save(avro([{"either": 5, "kind": "B", "id": ID, "headers": {"a": "b"}}], types), tmp_path / "log")
    assert read(path, dict.fromkeys(types, "text") | {"headers": "extra"}).rows() == [("5", "B", str(ID), None)]


@pytest.mark.parametrize(
    "cell", ["{1,2}", '{"1",NULL,2}', "[np.int64(1), np.int64(2)]", "[np.str_('1'), np.str_('2')]", "[1 2]"]
)
def test_lists_as_other_tools_print_them(tmp_path, cell):
    path = save(f"tags\ty\n{cell}\t1\n{{}}\t0\n", tmp_path / "log")
    assert read(path, {"tags": "list"})["tags"].to_list() == [["1", "2"], []]


@pytest.mark.parametrize("separator", ["|", "^", "\x02", ";", ","])
def test_init_finds_a_lists_separator(tmp_path, separator):
    cells = (separator.join(str(100 + row * item % 37) for item in range(1 + row % 4)) for row in range(300))
    path = save("history\tclick\n" + "".join(f"{cell}\t{len(cell) % 2}\n" for cell in cells), tmp_path / "log")
    history = make_project(tmp_path, None, {"data.path": str(path)}).settings.features["history"]
    assert (history.kind, history.separator) == ("multi", separator)


def spark_cell(cell):
    return '"' + cell.replace("\\", "\\\\").replace('"', '\\"') + '"'


@given(st.lists(st.text('ab,"\\', max_size=6).map(lambda text: f'x"x{text}'), min_size=1, max_size=9), st.booleans())
def test_quotes_as_spark_or_the_standard_writes_them(tmp_path_factory, cells, is_spark):
    quoted = [spark_cell(cell) if is_spark else '"' + cell.replace('"', '""') + '"' for cell in cells]
    path = save("y,id,z\n" + "".join(f"1,{cell},\\N\n" for cell in quoted), tmp_path_factory.getbasetemp() / "quotes")
    assert read(path, {"id": "text", "z": "text"}).rows() == [(cell, "\\N") for cell in cells]


def test_a_backslash_in_a_bare_cell_stays(tmp_path):
    path = save('tags\ty\n["a\\"b", "c"]\t1\n', tmp_path / "log")
    assert read(path, {"tags": "list"})["tags"].to_list() == [['a"b', "c"]]


def test_a_quoted_cell_may_hold_a_long_separator(tmp_path):
    path = save('id::title::y\n1::"a::b"::1\n2::c: d, e::0\n', tmp_path / "movies.dat")
    assert read(path, {"title": "text"})["title"].to_list() == ["a::b", "c: d, e"]


@given(st.lists(st.text('a{}[],"\\\né', max_size=6), min_size=1, max_size=9), st.sampled_from([None, 1]), st.data())
def test_a_json_array_is_cut_only_between_its_rows(tmp_path_factory, cells, indent, data):
    rows = [{"id": f"x{cell}x", "other": [{"a": cell}, {}]} for cell in cells]
    path = save(json.dumps(rows, indent=indent), tmp_path_factory.getbasetemp() / "array")
    size = data.draw(st.integers(1, 80))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ctrflow.data.formats.json_array.HEAD_CHARACTERS", size)
        assert read(path, {"id": "text"}, size)["id"].to_list() == [row["id"] for row in rows]


def test_a_libsvm_row_of_another_length_is_named(tmp_path):
    types = {name: Column(name, "list", weighted=True) for name in ("field_0", "field_1")}
    assert read(save("1 5:1 37:2\n", tmp_path / "log"), types, libsvm_fields=2).rows() == [(["5:1"], ["37:2"])]
    with pytest.raises(DataError, match="line 2: it has 1 entries, not 2"):
        read(save("1 5:1 37:2\n0 5:1\n", tmp_path / "log"), types, libsvm_fields=2)


def test_a_csv_header_may_start_like_an_orc_file(tmp_path):
    assert read(save("ORC,y\na,1\n", tmp_path / "log"), {"ORC": "text"}).item() == "a"


SMALL_FORMS = forms(log(300))
WHOLE_OR_NOTHING = ["array.json", "log.csv.bz2", "log.csv.xz", "log.csv.zip", "hive.orc", "log.arrow", "deflate.avro"]


@given(st.sampled_from(WHOLE_OR_NOTHING), st.floats(0.02, 1, exclude_max=True))
def test_a_file_that_is_cut_short_is_refused(tmp_path_factory, name, share):
    content = SMALL_FORMS[name]
    path = save(content[: int(share * len(content))], tmp_path_factory.getbasetemp() / "short")
    with pytest.raises(DataError, match=r"^short"):
        read(path, {"user": "text"})


def tarred():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("log.csv"))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped({"a.csv": "id\n1\n", "b.csv": "id\n2\n"}), "holds 2 data files"),
        (zipped({"[Content_Types].xml": "", "xl/workbook.xml": ""}), "a workbook"),
        (tarred(), "a tar archive"),
        ('[{"id": 1}, 7, {"id": 2}]', "each row must be a JSON object"),
    ],
    ids=range(4),
)
def test_what_is_not_read_is_refused_by_name(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read(save(content, tmp_path / "log"), {"id": "text"})


HUGE = b"a" * (1 << 22)
INFLATING = {
    "gzip": lambda: gzip.compress(HUGE),
    "bz2": lambda: bz2.compress(HUGE[: 1 << 16]) * 64,
    "xz": lambda: lzma.compress(HUGE, preset=0),
    "zstd": lambda: pa.compress(HUGE, "zstd", asbytes=True),
    "zip": lambda: zipped({"log.csv": HUGE}),
    "parquet": lambda: written(parquet.write_table, pa.table({"id": [HUGE]}), compression="zstd"),
    "orc": lambda: written(orc.write_table, pa.table({"id": pa.repeat(7, 1 << 20)}), compression="zstd"),
    "arrow": lambda: written(feather.write_feather, pa.table({"id": [HUGE]}), compression="zstd"),
    "parquet dictionary": lambda: written(
        parquet.write_table,
        pa.table({"id": pa.DictionaryArray.from_arrays(pa.repeat(0, 2000), [HUGE[:90_000].decode()])}),
        store_schema=False,
    ),
    "avro": lambda: avro([{"id": HUGE}], {"id": "bytes"}, codec="deflate"),
    "avro with xz": lambda: avro([{"id": HUGE}], {"id": "bytes"}, codec="xz"),
}


@pytest.mark.parametrize("name", INFLATING)
def test_a_small_file_that_inflates_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr("ctrflow.data.compression.FREE_BYTES", 1 << 20)
    with pytest.raises(DataError, match=r"^log: it unpacks to more than the limit"):
        read(save(INFLATING[name](), tmp_path / "log"), {"id": "text"})


def test_a_json_number_may_turn_into_a_string_far_down_and_is_kept_as_written(tmp_path):
    path = save('{"price": 5}\n' * 30_000 + '{"price": "1.5"}\n{"price": "n/a"}\n', tmp_path / "log")
    assert read(path, {"price": "number"}, size=1000)["price"].tail(3).to_list() == [5, 1.5, None]
    first = next(Reader(Schema([Column("price", "number")], "y")).blocks(path, "log", ["price"], size=1000))()
    assert first.kept["price"][0].as_py() == "5"


def test_an_avro_file_may_be_left_half_read(tmp_path):
    """As `init` and export leave it. The library crashes if its reader is dropped while an exception is raised."""
    path = save(avro([{"id": "a"}] * 5000, {"id": "string"}), tmp_path / "log")
    for _ in range(20):
        blocks = Reader(Schema([Column("id", "text")], "y")).blocks(path, "log", size=1)
        assert len(next(blocks)().rows) == 256
        blocks.close()
