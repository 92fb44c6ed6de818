import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from ctrflow.data.arrays import has_empty_text, holds


@given(
    st.lists(st.sampled_from(["", None, "a", "bc"]), min_size=12, max_size=30),
    st.integers(0, 11),
    st.integers(1, 12),
    st.sampled_from([pa.string(), pa.large_string()]),
)
def test_an_empty_text_is_found_in_any_slice_and_a_null_is_none(values, start, length, type):
    assert has_empty_text(pa.array(values, type).slice(start, length)) == ("" in values[start : start + length])


@given(st.text("abc", max_size=12), st.text("abc", min_size=1, max_size=3))
def test_holds_is_in(content, word):
    assert holds(content.encode(), word.encode()) == (word in content)
