"""Columns in flat arrays behave as the lists that they stand for."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tocsin.columns import Keys, Numbers, Texts, joined, taken
from tocsin.columns.packed import offsets_of

_texts = st.text(max_size=5) | st.sampled_from([31, 32, 255, 256, 65_535, 65_536]).map("x".__mul__)
_parts = _texts | st.integers(-(2**63), 2**63 - 1) | st.booleans() | st.none()
quickly = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def texts(values):
    encoded = [(value or "").encode() for value in values]
    offsets = offsets_of(np.array([len(each) for each in encoded], np.int64))
    return Texts(offsets, np.frombuffer(b"".join(encoded), np.uint8), np.array([v is None for v in values], bool))


def numbers(values):
    return Numbers(np.array([value or 0 for value in values], np.int64), np.array([v is None for v in values], bool))


@pytest.mark.parametrize(
    ("make", "items"),
    [
        (texts, _texts | st.none()),
        (numbers, st.integers(-9, 9) | st.none()),
        (Keys.of, _parts | st.lists(_parts, max_size=17).map(tuple)),
    ],
)
@quickly
@given(data=st.data())
def test_a_column_is_cut_taken_and_joined_as_a_list_is(make, items, data):
    values = data.draw(st.lists(items, min_size=1, max_size=18))
    part, places = data.draw(st.slices(len(values))), data.draw(st.lists(st.integers(0, len(values) - 1), max_size=5))
    column = make(values)
    assert (list(column), column[-1], list(column[part])) == (values, values[-1], values[part])
    assert list(taken(column, places)) == [values[place] for place in places]
    assert list(joined([column[1:], column])) == list(joined([column[1:], values])) == values[1:] + values


@quickly
@given(st.lists(_texts, max_size=5))
def test_a_key_has_the_same_bytes_from_a_column_of_text_as_from_a_list(values):
    assert bytes(Keys.of(texts(["before", *values])[1:]).used) == bytes(Keys.of(values).used)


def test_keys_that_are_cut_short_are_refused():
    with pytest.raises(ValueError, match="damaged"):
        Keys.split(bytes(Keys.of(["a", "long" * 20]).used)[:-1], 2)


@pytest.mark.parametrize("values", [[], [""], [None], ["a", None, "", "é" * 300, "\0"]])
def test_a_list_of_texts_comes_back_from_a_flat_column(values):
    assert Texts.of(values).tolist() == values
