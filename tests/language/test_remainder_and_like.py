"""The operators %, ILIKE and ESCAPE."""

from decimal import Decimal
from itertools import product
from random import Random

import duckdb
import pytest

from tests.support.driver import Driver, built_in
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError


def results(fields, expression, records):
    text = f"DECLARE {fields} STREAM s TOPIC 't' SELECT {expression} AS result STREAM out FROM s"
    return Driver(text).feed(records).column("out", "result")


NUMBERS = {
    "BIGINT": [-7, -1, 0, 3, 7, 10**12, None],
    "DOUBLE": [-7.5, -0.1, 0.0, 2.0, 1e300, None],
    "DECIMAL": [Decimal("-7.50"), Decimal("0.00"), Decimal("0.20"), None],
}


@pytest.mark.parametrize(("left", "right"), list(product(NUMBERS, repeat=2)))
def test_a_remainder_is_as_in_duckdb(left, right):
    rows = list(product(NUMBERS[left], NUMBERS[right]))
    a, b = (type.replace("DECIMAL", "DECIMAL(18, 2)") for type in (left, right))
    query = f"SELECT a % nullif(b, 0) FROM (SELECT unnest(?)::{a} AS a, unnest(?)::{b} AS b)"
    expected = duckdb.execute(query, list(map(list, zip(*rows, strict=True)))).fetchall()
    assert results(f"a {left}, b {right}", "a % b", rows) == [value for (value,) in expected]


def test_the_edges_of_a_remainder():
    assert results("a BIGINT, b BIGINT", "a % b", [(-(2**63), -1), (-(2**63), 7), (5, -(2**63))]) == [0, -1, 5]
    assert results("r RATIONAL", "to_string(r % 1)", [((-7, 3),), ((7, 2),)]) == ["-1/3", "1/2"]
    assert results("a BIGINT", "1 + 2 * a % 4 * 3", [(7,)]) == [7]


@pytest.mark.parametrize("test", ["ILIKE p", "NOT ILIKE p ESCAPE '!'", "LIKE p ESCAPE '!'", "LIKE p ESCAPE ''"])
def test_a_pattern_is_as_in_duckdb(test):
    random = Random(18)
    letters, pieces = "aAéÉ%_!", [*"aAé%%_", "!%", "!_", "!!"]
    rows = [["".join(random.choices(of, k=random.randint(0, 3))) for of in (letters, pieces)] for _ in range(1500)]
    query = f"SELECT t {test} FROM (SELECT unnest(?) AS t, unnest(?) AS p)"
    expected = duckdb.execute(query, list(map(list, zip(*rows, strict=True)))).fetchall()
    assert results("t STRING, p STRING", f"t {test}", rows) == [value for (value,) in expected]


def test_the_new_words_are_not_reserved():
    fields, test = (
        "ilike STRING, escape STRING, mod BIGINT",
        "NOT ilike ILIKE escape ESCAPE '!' OR mod % 2 = mod(mod, 3)",
    )
    assert results(fields, test, [("A%", "a!%", 2), ("A", "a!", 2), ("A", "b", 2)]) == [False, None, True]


@pytest.mark.parametrize(("test", "message"), [("'a' ESCAPE '!!'", "one character"), ("'a!' ESCAPE '!'", "ends in")])
def test_a_bad_escape_is_refused(test, message):
    with pytest.raises(PlanError, match=message):
        check(f"DECLARE t STRING STREAM s TOPIC 't' SELECT t LIKE {test} STREAM d FROM s", built_in())
