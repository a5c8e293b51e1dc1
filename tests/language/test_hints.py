"""A hint offers only what means the same."""

import re

import duckdb
import pytest

from tests.support.driver import READINGS, built_in
from tocsin.language import hints
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError

OF, TO = " STREAM d FROM s", " STREAM d TOPIC 'u'"


def callable_names():
    return [*built_in().functions, *built_in().aggregates]


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("SELECT rnoud(v)" + OF, "the manual"),
        ("SELECT ruond(v)" + OF, "did you mean round?"),
        ("SELECT startsWith(k, k)" + OF, "did you mean starts_with?"),
        *[(f"SELECT {name}(v)" + OF, "the manual") for name in ("asin", "sinh", "mode", "sha1", "md4", "days")],
        ("SELECT mean(v : 5)" + OF, "write AVG"),
        ("SELECT irate(v : 5)" + OF, "write RATE(x : 2)"),
        ("SELECT SUM(RATE(v))" + OF + " GROUP BY k EVERY 1m", "to take the SUM of groups' results"),
        ("SELECT LAG(v : 7d)" + OF, "for a value of a week ago"),
        ('SELECT k = "fail"' + OF, "text goes in single quotes"),
        ("SELECT pow(v, 2)" + OF, "write x ^ y"),
        ("SELECT dayofweek(ts)" + OF, "day_of_week(time) counts from 1 for Monday"),
        ("SELECT v MOD 2" + OF, "write a % b"),
        ("SELECT k RLIKE 'a'" + OF, "write regexp_like"),
        ("SELECT k ILKE 'a'" + OF, "did you mean ILIKE?"),
        ("SELECT v ** 2" + OF, "write ^"),
        ("SELECT v::INT" + OF, "convert with"),
        ("DECLARE x INT" + TO, "write INTEGER"),
        ("DECLARE x INT[]" + TO, "write INTEGER[]"),
        ("DECLARE x VARCHAR" + TO, "write STRING"),
        ("DECLARE x BYTES" + TO, "the choices are"),
        ("DECLARE x TIMESTAMP UNIT 'm'" + TO, "the choices are"),
        ("DECLARE x TIMESTAMP UNIT 'seconds'" + TO, "write 's'"),
    ],
)
def test_a_hint(text, hint):
    with pytest.raises(PlanError) as caught:
        check(READINGS + text, built_in())
    assert caught.value.mistakes[0].hint.startswith(hint)


def test_none_of_duckdbs_other_functions_is_taken_for_a_typo():
    ours = callable_names()
    names = {name.upper() for (name,) in duckdb.execute("SELECT function_name FROM duckdb_functions()").fetchall()}
    others = names - {*ours, *hints.FUNCTIONS}
    found = {name: hint for name in others if (hint := hints.hint_for_word(name, ours))}
    # These differ from ours only by an underscore.
    assert found == {name: f"did you mean {our}?" for our in ours if (name := our.replace("_", "")) in others}


def test_the_table_offers_only_functions_that_there_are():
    texts = " ".join(filter(None, hints.FUNCTIONS.values()))
    renamed = [hint[6:] for hint in hints.FUNCTIONS.values() if hint and re.fullmatch(r"write \w+", hint)]
    assert {name.upper() for name in [*re.findall(r"(\w+)\(", texts), *renamed]} <= set(callable_names())
    assert not set(hints.FUNCTIONS) & set(callable_names())
