import re

import pyarrow as pa

from ctrflow.data import formats
from tests.helpers import ROOT, read


def test_the_manuals_example_format_reads_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "FORMATS", list(formats.FORMATS))
    pages = "".join(page.read_text() for page in (ROOT / "docs").glob("extending*.md"))
    (example,) = (code for code in re.findall(r"```python\n(.*?)```", pages, re.DOTALL) if "RawFile" in code)
    exec(example, {})
    table = pa.table({"ID": [7, None], "note": ["a", "b"], "price": ["1.5", "NA"]})
    with pa.ipc.new_stream(tmp_path / "log", table.schema) as stream:
        stream.write_table(table, max_chunksize=1)
    assert read(tmp_path / "log", {"id": "text", "price": "number"}).rows() == [("7", 1.5), (None, None)]
