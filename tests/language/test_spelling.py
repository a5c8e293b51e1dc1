"""Names, keywords, comments and quoting."""

import pytest

from tests.support.driver import READINGS, Driver, readings
from tocsin.language.errors import PlanError
from tocsin.language.syntax.parser import parse

RESERVED = """LET VAR DECLARE SELECT RULE STREAM FROM WHERE WHEN DO AS AND OR NOT IN IS LIKE BETWEEN CASE THEN ELSE END
NULL TRUE FALSE"""
SOFT = """value key time timestamp count last state topic file format forget after into on for until once each throttle
set to of distinct index table group by path default label message retention alert dump double min to_string
letter order android nullable selected _ é 温度"""
PYTHON = "clock number now mark loop keys met since cell max zip float len None lambda __import__ field0 t1 A T"
ODD = ["a b", "1", "x'); raise SystemExit('", "{0.__class__}", "%s", "-- /* x", "../../x", "?x", "a.b", "x" * 128]


def use_everywhere(name):
    """One name for a field, a stream, a rule, a variable and a label."""
    driver = Driver(
        f"""VAR {name} = 1
        DECLARE {name} BIGINT KEY STREAM s TOPIC 't'
        SELECT {name}, s.{name} + SUM({name} : 1) + ?{name} AS total STREAM {name} FROM s WHERE {name}
        SELECT {name}.total AS {name} STREAM e FROM {name} PARTITION BY total
        RULE {name} ON {name} WHEN {name} UNTIL {name} < 0
        DO ALERT 'log' LABEL {name}, DUMP 0 TO 1 OF {name}, SET ?{name} = {name}"""
    )
    driver.feed([(5,)]).restart().feed([(5,)])
    plain = name.strip('"')
    assert driver.column("e", plain) == [11, 15]
    assert driver.events("rule", "stream", "key") == [("firing", 0, plain, plain, {plain: 5})]
    assert [path.count("/") for path in driver.files] == [1]


@pytest.mark.parametrize("name", [*SOFT.split(), *PYTHON.split()])
def test_any_word_that_is_not_reserved_is_a_name(name):
    use_everywhere(name)


@pytest.mark.parametrize("name", [*ODD, "select", "NULL"])
def test_anything_in_double_quotes_is_a_name_and_stays_data(name):
    use_everywhere(f'"{name}"')


@pytest.mark.parametrize("word", RESERVED.split())
def test_a_reserved_word_is_refused_with_the_remedy(word):
    with pytest.raises(PlanError, match=f'{word} is reserved; write "{word.lower()}"'):
        Driver(f"DECLARE {word.lower()} DOUBLE STREAM s TOPIC 't'")


@pytest.mark.parametrize("text", [*ODD, "", "''", '"', "\\", "\\n", "a\n# b\n", "// x", "\0", "__import__('os')"])
def test_a_string_stays_data(text):
    written = "'" + text.replace("'", "''") + "'"
    driver = Driver(f"{READINGS} SELECT {written} + k AS joined STREAM d FROM s WHERE k IN ({written})")
    assert driver.feed([(text, 0, 1), ("other", 0, 1)]).column("d", "joined") == [text + text]


@pytest.mark.parametrize(
    "plan",
    [
        "select v Stream d fRoM s where v > 1 and not false",
        "SELECT v \\\n  STREAM d \\ \r\n FROM s\r\nWHERE v>1;;",
        "SELECT v -- STREAM x\nSTREAM d // FROM x\nFROM /* x\n*/ s /**/ WHERE v > 1 --",
        "# it's a comment\nSELECT v STREAM d FROM s WHERE v > 1\n  # another",
        "SELECT v STREAM d FROM s WHERE v > 1--1",
        "SELECT * STREAM d FROM e SELECT s.* STREAM e FROM s WHERE v > 1",
        "LET one = 1 LET same: DOUBLE = ?one SELECT d.v STREAM d FROM s WHERE v > ?same",
    ],
)
def test_spellings_of_one_plan(plan):
    assert Driver(READINGS + plan).feed(readings([1, 2])).column("d", "v") == [2]


def test_a_let_stands_for_any_literal_width_or_duration():
    driver = Driver(
        """LET topic = 't' LET width = 2 LET wait = 1s LET share = 0.5 LET sink = 'log' LET life = 1h
        DECLARE k STRING[?width] KEY, ts TIMESTAMP, v DOUBLE STREAM s TOPIC ?topic TIME ts FORGET AFTER ?life
        RULE r ON s WHEN QUANTILE(v, ?share : ?width) > MIN(v : ?life) FOR ?wait THROTTLE ?life
        DO ALERT ?sink, DUMP -?width TO ?wait RETENTION ?width"""
    ).feed(readings(range(5), key="longer"))
    assert driver.events("key") == [("firing", 2, {"k": "longer"})]
    assert list(driver.dumps().values()) == [([0, 1, 2], True)]


def test_a_field_with_no_name_or_a_repeated_one_is_named_by_its_position():
    driver = Driver(READINGS + "SELECT v + 1, v, *, 1 AS k STREAM d FROM s").feed(readings([1]))
    assert list(driver.streams["d"][0][1]) == ["d_0", "v", "k", "ts", "d_4", "d_5"]


def test_a_key_stays_readable_in_streams_that_do_not_select_it():
    driver = Driver(READINGS + "SELECT v STREAM d FROM s SELECT k + '!' AS shout STREAM e FROM d")
    assert driver.feed(readings([1])).column("e", "shout") == ["a!"]


@pytest.mark.parametrize("name", ["RETENTION", "EVERY", "FILE", "GROUP", "MAX", "SESSION", "TTL", "WITHIN", "ZONE"])
def test_an_option_after_a_word_may_have_the_name_of_a_clause(name):
    [rule] = parse(f"RULE r ON s WHEN TRUE DO DUMP 0 TO 1 OF s {name} 2")
    assert [option.name.text for option in rule.actions[0].options] == ["OF", name]
