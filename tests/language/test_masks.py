"""MASK in a plan: what it follows, what is shown, and what stored rules, silences and queries may do."""

import hashlib
import hmac
import json
import re

import pytest

from tests.bootstrap.test_registry import plugin
from tests.support.driver import Driver, built_in
from tests.support.queried import Queried
from tocsin.engine.expressions.matching import compile_match
from tocsin.files.dumps.container import file_bytes
from tocsin.language.check.conditions import check_condition, suited_streams
from tocsin.language.check.plan import check
from tocsin.language.check.stored_rules import check_stored
from tocsin.language.errors import PlanError
from tocsin.language.syntax.parser import parse_expression
from tocsin.plugin import Action, Function, Kind, Parameter, Type
from tocsin.testing import run_plan

CARD, OTHER = "4111111111111111", "5500005555555559"
PSEUDONYM = re.compile(r"masked-[0-9a-f]{20}")
PAYMENTS = """DECLARE card STRING KEY MASK, ts TIMESTAMP, shop STRING, pin BIGINT MASK, amount BIGINT
STREAM s TOPIC 't' TIME ts
"""
RECORDS = [(CARD, 0, "a", 97531, 5), (OTHER, 1, "a", 86420, 500), (CARD, 2, "b", 97531, 700), (CARD, 3, "a", None, 1)]
ACTIONS = ("ALERT", "SET", "DUMP")


def assert_hidden(shown):
    assert not re.search(rf"{CARD[4:]}|{OTHER[4:]}|\b97531\b|\b86420\b", str(shown))


def masked(text, stream="d"):
    return sorted(check(text, built_in()).streams[stream].masked_names)


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("SELECT * STREAM d FROM s", ["card", "pin"]),
        ("SELECT card AS x, 'no. ' + card AS y, pin + 1 AS z, amount STREAM d FROM s", ["x", "y", "z"]),
        ("SELECT sha256(card) AS x, substring(card, -4) AS y STREAM d FROM s", ["x", "y"]),
        ("SELECT unmask(substring(card, -4)) AS x, UNMASK(card) + card AS y STREAM d FROM s", ["y"]),
        ("SELECT card LIKE '4%' AS x, CASE WHEN pin > 0 THEN 1 END AS y STREAM d FROM s", []),
        ("SELECT CASE WHEN amount > 0 THEN pin END AS x, coalesce(shop, card) AS y STREAM d FROM s", ["x", "y"]),
        ("SELECT LAG(pin : 1) AS x, SUM(pin : 5m) AS y, COUNT(DISTINCT pin : 5m) AS n STREAM d FROM s", ["x", "y"]),
        ("SELECT ARG_MAX(card, amount : 5) AS x, ARG_MIN(shop, pin : 5m OFFSET 1) AS y STREAM d FROM s", ["x", "y"]),
        ("SELECT concat(shop, pin) AS x, concat_ws(card, shop, shop) AS y STREAM d FROM s", ["x", "y"]),
        ("SELECT pin % 10 AS x, x + 1 AS y, HISTOGRAM_QUANTILE(1, shop, pin : 5) AS z STREAM d FROM s", list("xyz")),
        ("SELECT SUM(pin : 5) FILTER (WHERE amount > 0) AS x, COUNT_IF(pin > 0 : 5) AS n STREAM d FROM s", ["x"]),
        ("SELECT card, amount STREAM d FROM s PARTITION BY shop", ["card"]),
        ("SELECT MAX(card) AS x, COUNT(DISTINCT card) AS n STREAM d FROM s GROUP BY shop EVERY 1m", ["x"]),
        ("INDEX d ON s BY shop", ["card", "pin"]),
        ("INDEX i ON s SELECT shop, MIN(pin) AS x, COUNT(*) AS n STREAM d FROM i GROUP BY shop", ["x"]),
        (
            "SELECT amount AS x STREAM a FROM s SELECT pin AS x STREAM b FROM s SELECT * STREAM d FROM a UNION b",
            ["x"],
        ),
        ("SELECT amount STREAM a FROM s SELECT pin STREAM b FROM s SELECT * STREAM d FROM a + b", ["pin"]),
        (
            "DECLARE number STRING KEY, owner STRING MASK, tier STRING TABLE c TOPIC 'c' "
            "SELECT number, owner, tier STREAM d FROM s LOOKUP c ON card",
            ["number", "owner"],
        ),
        (
            "VAR a = 0 VAR b = 0 VAR c = 0 SELECT ?a AS x, ?b AS y, ?c AS z STREAM d FROM s "
            "RULE r ON d WHEN TRUE DO SET ?b = x, SET ?c = 1 RULE q ON s WHEN TRUE DO SET ?a = pin",
            ["x", "y"],
        ),
    ],
)
def test_it_follows_the_value(text, fields):
    assert masked(PAYMENTS + text) == fields


@pytest.mark.parametrize("operator", ["m > 1", "m @ (1, 2)", "m # p", "p # m", "MAX(m)", "m - 2"])
def test_it_follows_the_operators_of_signals(operator):
    signals = "DECLARE v INTEGER MASK STREAM m, 1 TOPIC 'm' DECLARE v INTEGER STREAM p, 1 TOPIC 'p' "
    stream = check(signals + f"SELECT * STREAM d FROM {operator}", built_in()).streams["d"]
    assert stream.masked_names == {field.name for field in stream.fields}


def test_mask_is_not_a_reserved_word():
    text = "DECLARE mask STRING mask, unmask BIGINT STREAM mask TOPIC 't' SELECT mask, unmask STREAM d FROM mask"
    assert masked(text) == ["mask"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("DECLARE t TIMESTAMP MASK STREAM u TOPIC 'u' TIME t", "takes no MASK"),
        ("DECLARE card STRING KEY STREAM u TOPIC 'u' SELECT * STREAM d FROM u UNION s", "masked in only one"),
        ("SELECT unmask(card, pin) STREAM d FROM s", "it takes one value"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(PlanError, match=message):
        check(PAYMENTS + text, built_in())


def test_rules_use_the_value_and_all_that_they_leave_has_pseudonyms():
    text = f"""SELECT pin, amount, unmask(substring(card, -4)) AS last4 STREAM d FROM s
    RULE big ON d WHEN amount > 100 AND (card = '{CARD}' OR pin < 90000)
    DO ALERT 'log' MESSAGE '{{card}} ({{last4}}) {{pin}}' LABEL pin, DUMP -1 TO 2 OF s, SYSTEM 'true'
    SELECT COUNT(*) AS n STREAM late FROM s GROUP BY card EVERY 1s GRACE 0s"""
    driver = Driver(PAYMENTS + text, taps=False)
    driver.plan.masker.adopt(b"secret")
    for record in [*RECORDS, (CARD, 0, "a", 97531, 1)]:
        driver.feed([record]).restart()
    driver.finish()

    def expected(value):
        return "masked-" + hmac.new(b"secret", value.encode(), hashlib.sha256).hexdigest()[:20]

    assert [(firing.status, firing.annotations["message"]) for firing in driver.firings] == [
        ("firing", f"{expected(OTHER)} (5559) {expected('86420')}"),
        ("firing", f"{expected(CARD)} (1111) {expected('97531')}"),
        ("resolved", f"{expected(CARD)} (1111) null"),
    ]
    assert driver.effects[0][3]["labels"] == {"card": expected(OTHER), "pin": expected("86420")}
    assert {path.split("/")[0] for path in driver.files} == {expected(CARD), expected(OTHER)}
    dump = driver.files[driver.firings[1].annotations["dump"]]
    assert [record[5] for record in dump.records] == [expected("97531"), expected("97531"), None]
    assert file_bytes(dump)
    assert driver.dead_letters[0].key == {"card": expected(CARD)}
    assert_hidden([driver.firings, driver.effects, driver.files, driver.dead_letters])


@pytest.mark.parametrize("type", ["DECIMAL", "DOUBLE"])
def test_equal_numbers_have_one_pseudonym_however_they_are_written(type):
    plan = f"DECLARE k STRING KEY, x {type} MASK STREAM s TOPIC 't' RULE r ON s WHEN TRUE EACH DO ALERT 'log'"
    result = run_plan(plan, {"s": [{"k": "a", "x": x} for x in (0, 0.0, -0.0, 5, 5.0, 5.5)]})
    shown = [firing.record["x"] for firing in result.firings]
    assert [shown.index(each) for each in shown] == [0, 0, 0, 3, 3, 5]


def test_the_hint_for_a_missing_field_names_no_member_of_the_payload(caplog):
    run_plan(PAYMENTS, {"s": [{"card": CARD, "ts": 0, CARD: {"amount": 1}}] * 100})
    assert "s.amount is missing from 100 of 100 records; it is nested" in caplog.text
    assert_hidden(caplog.text)


def test_an_id_cant_be_worked_out_from_a_guess_at_the_key():
    drivers = [Driver(PAYMENTS + "RULE r ON s WHEN TRUE DO ALERT 'log'") for _ in range(3)]
    for driver, secret in zip(drivers, [b"one", b"one", b"two"], strict=True):
        driver.plan.masker.adopt(secret)
    first, same, other = ({firing.id for firing in driver.feed(RECORDS).firings} for driver in drivers)
    assert (len(first), first == same, first & other) == (2, True, set())


def test_an_edit_masks_the_history_that_a_dump_has_already_and_a_removed_stream_stays_masked():
    rule = "RULE r ON s WHEN amount = 700 DO DUMP -2 TO 9"
    driver = Driver(PAYMENTS.replace("BIGINT MASK", "BIGINT") + rule, taps=False).feed(RECORDS[:1])
    driver.restart(PAYMENTS + rule).feed(RECORDS[1:]).restart("DECLARE v BIGINT STREAM other TOPIC 'o'")
    [dump] = driver.files.values()
    assert len(dump.records) == 3
    assert_hidden(dump)


def test_a_plugins_exception_and_arguments_give_nothing_away(caplog):
    def look_up(card):
        return {}[card]

    records = {"s": [{"card": CARD, "ts": 1_700_000_000}]}
    offers = [plugin(functions=Function("bank", lambda _: (Type.STRING, look_up)))]
    assert run_plan(PAYMENTS + "SELECT bank(card) STREAM d FROM s", records, offers).failures
    assert PSEUDONYM.search(caplog.text)
    assert_hidden(caplog.text)

    class Tell(Action):
        name, parameters, fire = "TELL", (Parameter("value", Kind.EXPRESSION),), print

    with pytest.raises(PlanError, match="this would give TELL a masked value"):
        run_plan(PAYMENTS + "RULE r ON s WHEN TRUE DO TELL (pin)", records, [plugin(actions=Tell())])


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (f"card IN ('{CARD}', '{OTHER}') AND pin IS NOT NULL DO ALERT 'log' MESSAGE '{{card}}'", None),
        ("COUNT(DISTINCT pin : 1h) > 2 OR pin != LAG(pin : 1) DO SET ?secret = pin", None),
        ("card LIKE '4%' DO ALERT 'log'", "can only count a masked value"),
        ("pin < 5000 DO ALERT 'log'", "can only count a masked value"),
        ("COUNT(* : 5) FILTER (WHERE pin < 5000) > 0 DO ALERT 'log'", "can only count a masked value"),
        ("ARG_MAX(amount, pin : 5) = 1 DO ALERT 'log'", "can only count a masked value"),
        ("COUNT(pin : 1h OFFSET 1h) FILTER (WHERE amount > 0) > 0 DO ALERT 'log'", None),
        ("?secret / 10 = 9753 DO ALERT 'log'", "can only count a masked value"),
        ("TRUE DO SET ?open = CASE WHEN substring(card, 1, 1) = '4' THEN 1 END", "can only count a masked value"),
        ("TRUE DO SET ?open = pin", r"\?open would show a masked value"),
        ("unmask(pin) > 0 DO ALERT 'log'", "only the plan itself"),
    ],
)
def test_a_stored_rule_can_use_it_but_not_work_it_out(rule, message):
    plan = check(PAYMENTS + "VAR open = 0 VAR secret = 0 RULE keep ON s WHEN TRUE DO SET ?secret = pin", built_in())
    if message is None:
        assert check_stored(plan, f"RULE r ON s WHEN {rule}", ACTIONS).name == "r"
    else:
        with pytest.raises(PlanError, match=message):
            check_stored(plan, f"RULE r ON s WHEN {rule}", ACTIONS)


def test_a_silence_goes_by_the_pseudonym():
    driver = Driver(PAYMENTS + "RULE r ON s WHEN TRUE DO ALERT 'log'").feed(RECORDS)
    plan, stream = driver.plan, driver.plan.streams["s"]
    where = parse_expression(f"pin = '{driver.firings[0].record['pin']}'")
    assert list(map(compile_match(stream, check_condition(plan, stream, where)), driver.firings)) == [True, False]
    with pytest.raises(PlanError, match="give the pseudonym"):
        suited_streams(plan, [stream], f"card = '{CARD}'")


def test_queries_see_only_pseudonyms():
    text = """VAR last = 0 INDEX latest ON s TTL 1h
    DECLARE shop STRING KEY, iban STRING MASK, city STRING TABLE shops TOPIC 'shops'
    DECLARE number STRING KEY MASK, tier STRING TABLE cards TOPIC 'cards'
    SELECT MAX(pin) AS most, COUNT(*) AS n STREAM hours FROM s GROUP BY card EVERY 1h
    RULE r ON s WHEN amount > 100 DO ALERT 'log', SET ?last = pin"""
    app = Queried(PAYMENTS + text).commit(*RECORDS[:3])
    app.put("shops", "a", ("a", CARD, "Oslo"))
    for relation in "latest", "hours", "variables", "alerts", "latest LOOKUP shops ON shop":
        [snapshot] = app.listen(f"SELECT * FROM {relation}").read()
        assert len(snapshot["rows"]) == 2
        assert_hidden(json.dumps(snapshot))
    shown = app.driver.firings[0].key["card"]
    assert app.rows(f"SELECT amount FROM latest WHERE card = '{shown}'") == [(500,)]
    assert app.rows(f"SELECT ?last FROM variables WHERE card = '{shown}'") == [(app.driver.firings[0].record["pin"],)]
    assert app.rows("SELECT COUNT(DISTINCT card) FROM latest") == [(2,)]
    assert app.rows("SELECT card FROM latest WHERE card LIKE '4%' OR starts_with(pin, '9')") == []
    for query, message in {
        f"SELECT amount FROM latest WHERE card = '{CARD}'": "give the pseudonym",
        "SELECT unmask(card) FROM latest": "only the plan itself",
        "SELECT iban FROM latest LOOKUP shops ON shop": "no field iban",
        f"SELECT tier FROM latest LOOKUP cards ON '{CARD}'": "can't LOOKUP by a masked field",
    }.items():
        with pytest.raises(PlanError, match=message):
            app.rows(query)
