"""What `check` says about a wrong plan."""

import re
from random import Random

import pytest

from tests.support.driver import Driver, built_in
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError

SOURCE = "DECLARE device STRING KEY, ts TIMESTAMP, temp DOUBLE STREAM readings TOPIC 'sensors' TIME ts\n"
RULE = "RULE r ON readings WHEN "
DO = RULE + "temp DO "
OF = " STREAM d FROM readings"
TO = " STREAM d TOPIC 'u'"


def mistakes(text):
    with pytest.raises(PlanError) as caught:
        check(text, built_in())
    return caught.value.mistakes


# «» mark the text that the error has to point at.
@pytest.mark.parametrize(
    ("plan", "message", "hint"),
    [
        ("SELECT «tmep»" + OF, "readings has no field tmep", "did you mean temp?"),
        ("SELECT temp,\n\t1 + «Temp»" + OF, "no field Temp", "did you mean temp?"),
        ("SELECT /* é\n温 */ «x»" + OF, "no field x", "the choices are device, ts, temp"),
        ("SELECT temp STREAM d FROM «reading»", "there is no stream reading", "did you mean readings?"),
        ("SELECT «other».temp" + OF, "only the fields of readings", "readings"),
        ("SELECT ts" + OF + " RULE r ON d WHEN «temp» DO ALERT 'x'", "d has no field temp", "add it to the SELECT"),
        ("SELECT «AVGG»(temp : 5)" + OF, "no function or aggregate AVGG", "did you mean AVG?"),
        ("SELECT «AVG»(temp)" + OF, "needs a value and a window", "AVG(x : 5m)"),
        ("SELECT «AVG»(device : 5)" + OF, "takes a number, not a STRING", None),
        ("SELECT «SUM»(DISTINCT temp : 5)" + OF, "only COUNT", None),
        ("SELECT «QUANTILE»(temp, 95 : 5)" + OF, "from 0 to 1", None),
        ("SELECT «to_double»(temp : 5)" + OF, "not an aggregate", None),
        ("SELECT AVG(temp : «0»)" + OF, "above zero", None),
        ("SELECT AVG(temp : «2.5»)" + OF, "a whole number of records, or a duration", None),
        ("SELECT AVG(temp : «5min»)" + OF, "found '5min'", "ms, s, m, h, d"),
        ("SELECT LAG(temp : «5m»)" + OF, "a number of records, not a duration", "OFFSET 7d"),
        ("SELECT temp «+» device" + OF, "can't take a DOUBLE and a STRING", "to_string"),
        ("SELECT temp «>» 'hot'" + OF, "a DOUBLE can't be compared with a STRING", "to_double"),
        ("SELECT ts «>» 'noon'" + OF, "'noon' is not a time", None),
        ("SELECT «CASE» WHEN temp THEN 1 ELSE 'a' END" + OF, "another result of this CASE", None),
        ("SELECT «9223372036854775808»" + OF, "doesn't fit in 64 bits", "add .0"),
        ("SELECT «1e999»" + OF, "too large", None),
        ("SELECT temp, «STREAM» d FROM readings", "expected an expression", None),
        ("SELECT temp STREAM d «FORM» readings", "expected FROM", "did you mean FROM?"),
        ("SELECT temp STREAM «readings» FROM readings", "already a stream readings, in line 1", None),
        ("SELECT temp STREAM «d» FROM d", "derived from itself", None),
        ("SELECT temp" + OF + " WHERE temp «WHERE» temp", "WHERE is given twice", None),
        ("SELECT temp STREAM «d» FROM readings INTO TOPIC 'sensors'", "would come back", "another topic"),
        ("DECLARE x «DUBLE»" + TO, "no type DUBLE", "did you mean DOUBLE?"),
        ("DECLARE x BYTE, «x» BYTE" + TO, "already has a field x", None),
        ("DECLARE x «DOUBLE» KEY" + TO, "a KEY is a STRING or a whole number", None),
        ("DECLARE x BIGINT" + TO + " TIME «x»", "TIME needs a TIMESTAMP", "declare x TIMESTAMP"),
        ("DECLARE x BYTE" + TO + " FORMAT «jsno»", "no format jsno", "did you mean JSON?"),
        ("DECLARE x BYTE" + TO + " FORGET AFTER «0s»", "above zero", None),
        ("DECLARE x BYTE STREAM d TOPIC «'a b'»", "no topic of this name", "letters, digits"),
        ('DECLARE x BYTE STREAM d TOPIC «"u"»', "expected", "single quotes"),
        ("LET hot = 9 SELECT «hot»" + OF, "no field hot", "did you mean ?hot?"),
        ("LET hot = 9 SELECT «?hott»" + OF, "?hott is not defined", "did you mean ?hot?"),
        ("SELECT «?hot»" + OF + "\nLET hot = 9", "before its definition", "move line 3 up"),
        ("LET a = 1 VAR «a» = 2", "already defined, in line 2", None),
        ("VAR «a» = NULL", "needs a type", "VAR a: DOUBLE = NULL"),
        ("VAR w = 5 SELECT AVG(temp : «?w»)" + OF, "expected a whole number", "not a VAR"),
        ("LET a = 1 " + DO + "SET «?a» = 2", "is a LET", "VAR"),
        ("VAR a = 1 " + DO + "SET ?a = «temp»", "?a is a BIGINT, but this is a DOUBLE", "a: DOUBLE"),
        ("VAR a = 1 SELECT ?a" + OF + " DECLARE x BYTE STREAM u TOPIC 'u' SELECT ?a STREAM «e» FROM u", "key", "own"),
        (RULE + "«device» DO ALERT 'x'", "neither true nor false", "compare"),
        (RULE + "temp =«=» 1 DO ALERT 'x'", "expected an expression", "write = to compare"),
        (RULE + "temp «&»& temp DO ALERT 'x'", "found '&'", "write AND"),
        (RULE + "temp NOT «NULL» DO ALERT 'x'", "expected BETWEEN, IN or LIKE", None),
        (RULE + "temp BETWEEN 0 «DO» ALERT 'x'", "expected AND", None),
        (RULE + "«end» > 0 DO ALERT 'x'", "expected an expression", 'END is reserved; write "end"'),
        (RULE + "temp FOR «5» DO ALERT 'x'", "expected a duration", "give it a unit"),
        (RULE + "temp ONCE «EACH» DO ALERT 'x'", "not both", None),
        (RULE + "temp «UNTILL» 0 DO ALERT 'x'", "found 'UNTILL'", "did you mean UNTIL?"),
        (DO + "ALERT «'»x", "expected", "no closing quote"),
        (DO + "ALERT 'x' «#» why", "found '#'", "use --"),
        (DO + "ALERT 'x'\n«RUEL» q ON readings WHEN temp DO ALERT 'x'", "no statement starts with RUEL", "RULE?"),
        (DO + "ALERT 'x' RULE «r» ON readings WHEN temp DO ALERT 'x'", "already has a rule r", None),
        (DO + "«ALRET» 'x'", "no action ALRET", "did you mean ALERT?"),
        (DO + "«ALERT»", "wrong arguments", "write ALERT <text in single quotes>"),
        (DO + "ALERT 'x' «MESAGE» 'y'", "no option MESAGE", "did you mean MESSAGE?"),
        (DO + "ALERT 'x' MESSAGE «'{tmep}'»", "no field 'tmep'", "did you mean temp?"),
        (DO + "ALERT 'x' SEVERITY «'warn'»", "no severity", "did you mean warning?"),
        (DO + "DUMP «2» TO 2", "the range is empty", "leaves out its end"),
        (DO + "DUMP «2» TO 5s", "mixes records and a duration", "both"),
        (DO + "DUMP 0 TO 1 RETENTION «10001»", "at most 10,000", None),
        (DO + "DUMP 0 TO 1, «DUMP» 1 TO 2", "is taken by rule r", "its own rule"),
        (DO + "DUMP 0 TO 1 OF «d» SELECT temp" + OF, "readings is not derived from d", "readings"),
    ],
)
def test_an_error_has_its_place_its_message_and_a_hint(plan, message, hint):
    before, marked, after = re.split("[«»]", SOURCE + plan)
    [mistake] = mistakes(before + marked + after)
    lines = before.split("\n")
    assert (mistake.place.line, mistake.place.column) == (len(lines), len(lines[-1]) + 1)
    assert mistake.place.length == len(marked)
    assert message in mistake.message
    assert hint in mistake.hint if hint else mistake.hint is None


def test_an_error_is_shown_under_its_line():
    with pytest.raises(PlanError) as caught:
        check(SOURCE + "SELECT tmep" + OF, built_in(), "plan.rql")
    assert str(caught.value).split("\n") == [
        "plan.rql:2:8: readings has no field tmep",
        "    SELECT tmep STREAM d FROM readings",
        "           ^^^^",
        "    hint: did you mean temp?",
    ]


@pytest.mark.parametrize(("plan", "message"), [("", "no stream"), ("-- \n", "no stream"), (RULE, "ends too early")])
def test_a_plan_that_stops_short(plan, message):
    assert message in mistakes(plan)[0].message


def test_independent_mistakes_are_all_told_and_their_consequences_are_not():
    plan = f"{SOURCE}{RULE} a DO ALERT 'x'\nSELECT b {OF}\nSELECT b STREAM e FROM d\nRULE q ON e WHEN c DO ALERT 'x'"
    assert [mistake.place.line for mistake in mistakes(plan)] == [2, 3]


def test_a_mangled_plan_runs_or_is_refused_with_a_place():
    words = f"""LET w = 5m VAR n : DOUBLE = - 1 {SOURCE} FORGET AFTER 1h
    SELECT * , AVG ( temp : ?w ) AS mean , COUNT ( DISTINCT device : 3 ) , to_string ( ts + 1 : 4 ) ,
    CASE temp WHEN 1 THEN NULL ELSE 2 ^ ?n END {OF} WHERE device NOT LIKE 'x' OR temp IS NOT NULL INTO TOPIC 'u'
    RULE r ON d WHEN d . mean BETWEEN 0 AND 9 AND NOT temp IN ( 2 , 3.5 ) FOR 0s UNTIL FALSE ONCE THROTTLE ?w
    DO ALERT 'x' LABEL temp , DUMP - 1 TO 2 OF readings , SET ?n = temp / 2""".split()
    strays = [*words, *"\n;[]#\\\"'?\0", "/*", "--"]
    random, ran, refused = Random(0), 0, 0
    for _ in range(1500):
        mangled = list(words)
        at = random.randrange(len(words))
        mangled[at : at + random.choice([0, 1, 1, 2, 200])] = random.choices(strays, k=random.choice([0, 1, 1, 2]))
        text = " ".join(mangled)
        try:
            driver = Driver(text)
        except PlanError as error:
            assert all(1 <= mistake.place.line <= text.count("\n") + 1 for mistake in error.mistakes)
            refused += 1
        else:
            driver.feed([{"device": "a", "ts": 1, "temp": 1}]).restart().finish()
            ran += 1
    assert min(ran, refused) > 100


@pytest.mark.parametrize("condition", ["temp > 5\u017f", "temp \u0130N (1)", "temp \u0130S NULL"])
def test_a_letter_that_only_folds_to_a_keywords_is_not_that_letter(condition):
    assert "but found" in mistakes(f"{SOURCE}{RULE}{condition} DO ALERT 'x'")[0].message
