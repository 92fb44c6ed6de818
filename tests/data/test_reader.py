import csv
import gzip
import io
import json
from datetime import UTC, datetime

import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from ctrflow.data.schema import MAX_CELL_BYTES, MAX_COLUMNS, MAX_LIST_LENGTH, Column
from ctrflow.data.sources import list_files
from ctrflow.errors import DataError
from tests.helpers import read

TYPES = {"id": "text", "price": "number", "y": "label"}
CLEAN = "id,price,y\ncafé,1.5,1\n00123,,0\n123,2000.25,0\nNA,-3,1\n"
ROWS = [("café", 1.5, 1), ("00123", None, 0), ("123", 2000.25, 0), ("NA", -3.0, 1)]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="log.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def as_parquet(columns):
    buffer = io.BytesIO()
    parquet.write_table(pa.table(columns), buffer, row_group_size=50)
    return buffer.getvalue()


COLUMNS = dict(zip(TYPES, map(list, zip(*ROWS, strict=True)), strict=True))
FORMS = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "spaces": CLEAN.replace(",", ", "),
    "spaces and quotes": CLEAN.replace(",1.5", ', "1.5"'),
    "empty rows": CLEAN.replace("\n123", "\n\n,,\n  \n123") + "\n\n",
    "title": "Clicks, by day\n\n" + CLEAN,
    "letter case": CLEAN.replace("id,price,y", "ID, Price ,Y"),
    "swapped, with an index": ",y,id,price\n0,1,café,1.5\n1,0,00123,\n2,0,123.0,2000.25\n3,1,NA,-3\n",
    "trailing separator": "id,price,y\n" + CLEAN.split("\n", 1)[1].replace("\n", ",\n"),
    "words for labels": CLEAN.replace(",1\n", ",Yes\n").replace(",0\n", ",FALSE\n"),
    "signed labels": CLEAN.replace(",0\n", ",-1\n"),
    "gzip": gzip.compress(CLEAN[:20].encode()) + gzip.compress(CLEAN[20:].encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "parquet": as_parquet(COLUMNS),
    "parquet dictionary": as_parquet(COLUMNS | {"id": pa.array(COLUMNS["id"]).dictionary_encode()}),
    "json lines": "".join(json.dumps(dict(zip(TYPES, row, strict=True))) + "\n" for row in ROWS).replace(
        '"123"', "123"
    ),
    "json lines with a gap": "\n\n".join(json.dumps(dict(zip(TYPES, row, strict=True))) for row in ROWS),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_saved_form_gives_the_same_rows(saved, form):
    assert read(saved(FORMS[form]), TYPES).rows() == ROWS


@pytest.mark.parametrize(
    "ids", [pa.array([123, None], pa.int32()), [123.0, float("nan")], ["123.0", ""], [" 123", None]]
)
def test_an_id_is_the_same_in_any_type(saved, ids):
    assert read(saved(as_parquet({"id": ids})), {"id": "text"})["id"].to_list() == ["123", None]


def test_large_ids_stay_exact(saved):
    ids = [16777216, 16777217, 18446744073709551615]
    for content in (as_parquet({"id": pa.array(ids, pa.uint64())}), "".join(f'{{"id": {i}}}\n' for i in ids)):
        assert read(saved(content), {"id": "text"})["id"].to_list() == list(map(str, ids))


def test_types_come_from_the_schema_not_the_first_rows(saved):
    rows = read(saved("id,price\n" + "7,0\n" * 1000 + "abc,0.5\n"), {"id": "text", "price": "number"})
    assert (len(rows), rows.row(-1)) == (1001, ("abc", 0.5))


@pytest.mark.parametrize(
    ("neighbour", "decimal_comma", "meant"),
    [("7", True, 1234), ("7", False, 1.234), ("0,5", None, 1234), ("1.000.000", None, 1234), ("0.125", None, 1.234)],
)
def test_the_setting_or_the_column_says_what_a_point_means(saved, neighbour, decimal_comma, meant):
    path = saved(f"id;price\na;1.234\nb;{neighbour}\n")
    assert read(path, {"price": "number"}, decimal_comma=decimal_comma)["price"][0] == meant


def test_an_inch_mark_is_a_character(saved):
    assert read(saved('id\tprice\n27"\t1\n5\t2\n32"\t3\n6"\t4\n'), {"id": "text"})["id"].to_list() == [
        '27"',
        "5",
        '32"',
        '6"',
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,prize,y\na,1,1\n", "no column 'price'. Did you mean 'prize'"),
        ("id,price,y\na,1,1\n\nb,2\n", "line 4: it has 2 cells, not 3"),
        ('id,price,y\n"a\nb",1,1\nc,x,0\n', "line 4: column 'price': 'x' is not a number"),
        ('price,y,id\n1,1,a\n1,1,"b\n2,0,c\n', "line 3: a quote opens"),
        ('id,price,y\na,"1,234",1\n', "data.decimal_comma"),
        ("id;price;y\na;1,5;1\nb;2.5;1\n", "line 3: column 'price'"),
        ("id;price;y\na;7;1\nb;1.234;1\n", "line 3: column 'price': '1.234' may have a decimal point or"),
        ("id;price;y\na;1,5;1\nb;0.125;1\n", "line 3: column 'price'"),
        ("id,price,y\na,1,1\nb,1,0\nc,1,-1\n", "line 4: column 'y': '-1' is a third label"),
        ("id,price,y\na,1,2\n", "'2' is not 0/1"),
        ("id,price,y\n1.23457E+17,1,1\n", "too large to be an exact id"),
        (as_parquet({"id": [2.0**53], "price": [1], "y": [1]}), "too large to be an exact id"),
        ("id,price,y,id\na,1,1,b\n", "2 columns are called 'id'"),
        (gzip.compress(CLEAN.encode() * 999)[:-20], "damaged or half-written"),
        (as_parquet(COLUMNS)[:-30], "damaged or half-written"),
        ('{"id": 1, "price": 1, "y": 1}\n{"id": 2, "pri', "line 2: it is not one whole JSON object"),
        (("id,price,y\n" + "Москва,1,1\n" * 9).encode("cp1251"), "data.encoding"),
        (b"id,price,y\n" + b"a,1,1\n" * 200_000 + b"\xe9,1,1\n", "line 200002: it has bytes"),
        ('{"id": 1, "price": 1, "y": 1}\n{"id": 2,}\n', r"line 2: .*\(.* at character \d+\). Mend"),
        ('# May\n{"id": 1, "price": 1, "y": 1}\n', "line 1: it is not one whole JSON object"),
        ('{"id": 1.23457e17, "price": 1, "y": 1}\n', "too large to be an exact id"),
        ("", "the file is empty"),
        ("id,price,y" + ",x" * MAX_COLUMNS, "the limit is 5,000"),
        (f"id,price,y\n{'a' * (MAX_CELL_BYTES + 1)},1,1\n", "longer than the limit"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_named_with_the_cause(saved, content, message):
    with pytest.raises(DataError, match=f"^log.csv.*{message}"):
        read(saved(content), TYPES)


def test_a_row_with_anything_in_it_is_never_taken_for_an_empty_one(saved):
    assert read(saved("note,id,y\nx,,\n,,\n,a,\n"), {"id": "text"})["id"].to_list() == [None, "a"]
    assert read(saved("note,id\n,\n\n,a\n"), {"id": "text"})["id"].to_list() == [None, "a"]


@given(st.integers(1, 6), st.data())
def test_two_stray_quotes_swallow_no_rows(tmp_path_factory, width, data):
    columns, lines = st.integers(0, width - 1), st.lists(st.integers(1, 80), min_size=2, max_size=2, unique=True)
    rows = [["id", *(f"c{i}" for i in range(1, width))], *([f"v{row}", *"1b1b1"[: width - 1]] for row in range(80))]
    first, second = sorted(data.draw(lines))
    rows[first][data.draw(columns)] = '"best shoes'
    rows[second][data.draw(columns)] = 'monitor 27"'
    path = tmp_path_factory.getbasetemp() / "quotes.csv"
    path.write_text("".join(",".join(row) + "\n" for row in rows))
    with pytest.raises(DataError, match=f"line {first + 1}: a quote opens"):
        read(path, {"id": "text"})
    assert len(read(path, {"id": "text"}, quoted=False)) == 80


def test_a_cell_with_line_breaks_and_commas_is_one_cell(saved):
    rows = read(saved('y,id\n1,a\n0,"red, large\nblue, small"\n'), {"id": "text"})
    assert rows["id"].to_list() == ["a", "red, large\nblue, small"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_text_is_decoded_by_its_mark_and_never_by_a_guess(saved, encoding):
    ids = ["Xperia™", "GORE-TEX™", "s3"] * 50
    path = saved(("id,y\n" + "".join(f"{id},1\n" for id in ids)).encode(encoding))
    named = None if encoding == "utf-8" else "cp1252"
    assert read(path, {"id": "text"}, encoding=named)["id"].to_list() == ids


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("id,y\na,1\ncafé,1\n".encode("cp1252"), 3),
        ("id,y,note\na,1,café\n".encode("cp1252"), 2),
        ("id,y,année\na,1,1\n".encode("cp1252"), 1),
        ('{"id": "a"}\n{"id": "café"}\n'.encode("cp1252"), 2),
        ('{"id": "café"}\n{"id": "a"}\n'.encode("cp1252"), 1),
        ("1 1:1 2:1\n1 1:1 2:é\n".encode("cp1252"), 2),
        ("id,y\na,1\n".encode("utf-16-le"), 1),
        ("id,y\na,1\n\ud800,1\n".encode("utf-16", "surrogatepass"), 3),
    ],
    ids=range(8),
)
def test_bad_bytes_name_their_line_and_the_setting(saved, content, line):
    with pytest.raises(DataError, match=f"line {line}: it has bytes.*data.encoding"):
        read(saved(content), {"field_1": "list"} if content.startswith(b"1") else {"id": "text"})


def test_a_decimal_mark_holds_for_the_whole_file(saved, monkeypatch):
    monkeypatch.setattr("ctrflow.data.raw.HEAD_CHARACTERS", 20)
    path = saved("id;price\na;0,5\n" + "b;1.234\n" * 50)
    assert read(path, {"price": "number"}, size=20)["price"].to_list() == [0.5] + [1234] * 50


def test_a_rare_spelling_of_a_time_is_read_among_any_others(saved):
    times = ["2024-10-05T14:00:00Z"] * 1001 + ["05 OCT 2024 14:00"] + ["2024-10-05 14:00"] * 1000
    assert read(saved("t\n" + "\n".join(times)), {"t": "time"})["t"].n_unique() == 1


def test_a_zone_by_name_is_utc_or_refused(saved):
    types = {"t": Column("t", "time", format="%Y-%m-%d %H:%M %Z")}
    assert read(saved("t\n1970-01-01 00:01 GMT\n"), types).item() == 60
    with pytest.raises(DataError, match="PST"):
        read(saved("t\n1970-01-01 00:01 PST\n"), types)


def test_json_keys_may_be_spelt_anew_far_down(saved):
    path = saved('{"ad_id": "a"}\n' * 30_000 + '{"Ad Id": "b"}\n')
    assert read(path, {"ad_id": "text"})["ad_id"][-1] == "b"


def test_a_named_encoding_is_used(saved):
    assert read(saved("id,y\nМосква,1\n".encode("cp1251")), {"id": "text"}, encoding="cp1251").item() == "Москва"


@pytest.mark.parametrize(
    ("text", "format"),
    [
        *[(text, None) for text in ("2024-03-05T14:00:00Z", "2024-03-05 16:00:00.25+02:00", "2024/03/05 14:00")],
        *[(text, None) for text in ("1709647200", "1709647200000", "05.03.2024 14:00:00", "2024-03-05 14:00:00 UTC")],
        ("24030514", "YYMMDDHH"),
        ("03/05/2024 14:00", "%m/%d/%Y %H:%M"),
    ],
)
def test_times_in_any_spelling(saved, text, format):
    rows = read(saved(f"t,y\n{text},1\n,0\n"), {"t": Column("t", "time", format=format), "y": "label"})
    assert rows["t"].to_list() == [datetime(2024, 3, 5, 14, tzinfo=UTC).timestamp(), None]


@pytest.mark.parametrize("text", ["03/05/2024", "03/05/24", "45356.5", "24030514"])
def test_an_ambiguous_time_is_refused(saved, text):
    with pytest.raises(DataError, match="time_format"):
        read(saved(f"t,y\n{text},1\n"), {"t": "time"})


@pytest.mark.parametrize(
    "content",
    [
        "tags,y\n1| 2,1\n,0\n3,1\n",
        "tags,y\n\"[1, '2']\",1\n[],0\n3.0,1\n",
        '{"tags": [1, 2], "y": 1}\n{"y": 0}\n{"tags": ["3"], "y": 1}\n',
        '{"tags": "1|2", "y": 1}\n{"y": 0}\n{"tags": [3], "y": 1}\n',
        as_parquet({"tags": [[1, 2, None], None, [3]]}),
    ],
    ids=range(5),
)
def test_lists_in_any_form(saved, content):
    assert read(saved(content), {"tags": "list"})["tags"].to_list() == [["1", "2"], [], ["3"]]


def test_a_list_past_the_limit_is_refused(saved):
    with pytest.raises(DataError, match="more values than the limit"):
        read(saved(f"tags,y\n{'a|' * (MAX_LIST_LENGTH + 1)},1\n"), {"tags": "list"})


def test_sparse_formats_keep_their_values(saved):
    types = {name: Column(name, "list", weighted=True) for name in ("field_0", "field_1")} | {"y": "label"}
    expected = [(["32:0.5", "64:2"], ["1:1"], 1), ([], ["33:1e-3"], 0)]
    assert read(saved("1 0:32:0.5 1:1:1 0:64:2\n0 1:33:1e-3\n"), types).rows() == expected
    assert read(saved("+1 1:1 32:0.5 64:2 # note\n\n-1 33:1e-3\n"), types).rows() == expected
    with pytest.raises(DataError, match=r"line 2.*is not id:number"):
        read(saved("1 1:1 2:1\n0 1:x\n"), types)


def test_a_spark_folder_gives_its_partitions(tmp_path):
    (folder := tmp_path / "site=a%2Fb").mkdir()
    pl.DataFrame({"id": [1]}).write_parquet(folder / "part-0.snappy.parquet")
    for name in ("_SUCCESS", ".part-0.snappy.parquet.crc"):
        (folder / name).write_text("x")
    (file,) = list_files(tmp_path)
    assert list_files(f"{tmp_path}/*/*") == [file]
    assert read(file, {"id": "text", "site": "text"}).rows() == [("1", "a/b")]


CELLS = st.lists(st.text('ab,"\n;é', min_size=1, max_size=5).map(lambda text: f"x{text}x"), min_size=1, max_size=30)


@given(CELLS, st.sampled_from(",\t;"), st.integers(1, 60))
def test_block_boundaries_change_nothing(tmp_path_factory, cells, separator, size):
    path = tmp_path_factory.getbasetemp() / "blocks.csv"
    # With a separator before its first line break, a cell could be two rows with stray quotes.
    cells = [
        cell.replace(separator, "", cell.partition("\n")[0].count(separator)) if "\n" in cell else cell
        for cell in cells
    ]
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("id", "y"), *((cell, 1) for cell in cells)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ctrflow.data.raw.HEAD_CHARACTERS", size)
        assert read(path, {"id": "text"}, size, separator=separator)["id"].to_list() == cells


@given(st.sampled_from(["extra", "short", "quote", "gzip", "zstd", "parquet"]), st.floats(0, 1, exclude_max=True))
def test_a_damaged_file_gives_right_rows_or_a_data_error(tmp_path_factory, damage, where):
    rows = [(f"id{i}", i / 2, i % 2) for i in range(200)]
    lines, row = [",".join(map(str, row)) for row in [TYPES, *rows]], 1 + int(where * 200)
    lines[row] = {"extra": lines[row] + ",9", "short": lines[row][:-2], "quote": '"' + lines[row]}.get(
        damage, lines[row]
    )
    content = "\n".join(lines).encode()
    packed = {"gzip": gzip.compress(content), "zstd": pa.compress(content, "zstd", asbytes=True)}
    packed["parquet"] = as_parquet(dict(zip(TYPES, map(list, zip(*rows, strict=True)), strict=True)))
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(packed[damage][: int(where * len(packed[damage]))] if damage in packed else content)
    try:
        assert read(path, TYPES).rows() == rows
    except DataError as error:
        assert str(error).startswith("damaged")
