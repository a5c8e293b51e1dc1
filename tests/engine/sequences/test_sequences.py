"""SEQUENCE, as the manual describes it."""

import json

import pytest

from tests.support.driver import READINGS, Driver
from tests.support.queried import Queried
from tests.support.warming import WarmedApp
from tocsin.language import limits
from tocsin.language.errors import PlanError

LOGINS = "DECLARE user STRING KEY, ts TIMESTAMP, kind STRING, ip STRING STREAM logins TOPIC 't' TIME ts\n"
SEQUENCE = """
SEQUENCE takeover ON logins BY user WITHIN 5m
    STEP guess{3} WHEN kind = 'fail'
    STEP NOT reset WHEN kind = 'reset'
    STEP login WHEN kind = 'ok' AND ip = guess.ip
"""
RULE = "RULE stolen ON takeover WHEN TRUE DO ALERT 'log' MESSAGE '{user} from {login.ip}' LABEL login.ip"
TAKEOVER = LOGINS + SEQUENCE + RULE
UNPAID = f"""{LOGINS}
SEQUENCE unpaid ON logins WITHIN 10s STEP placed WHEN kind = 'placed' STEP NOT paid WHEN kind = 'paid'
RULE r ON unpaid WHEN TRUE DO ALERT 'log'
"""


def logins(kinds, start=0, step=1, ip="a", user="ann"):
    return [(user, start + n * step, kind, ip) for n, kind in enumerate(kinds.split())]


def times(driver):
    return [time for _, time in driver.events()]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        (logins("fail fail view fail ok"), [4]),
        (logins("fail fail ok"), []),
        (logins("fail fail fail reset ok"), []),
        (logins("fail reset fail fail ok"), [4]),
        (logins("fail fail fail fail fail fail ok ok"), [6]),
        (logins("fail fail fail ok fail fail fail ok"), [3, 7]),
        (logins("fail fail fail ok", step=100), [300]),
        (logins("fail fail fail ok", step=100.001), []),
        (logins("fail fail fail") + logins("ok", 3, ip="b") + logins("ok", 4), [4]),
        (logins("fail fail fail") + logins("ok", 1), []),
    ],
)
def test_takeover(records, expected):
    assert times(Driver(TAKEOVER).feed(records)) == expected


def test_the_alert_carries_the_records_of_the_oldest_attempt():
    driver = Driver(TAKEOVER).feed(logins("fail", ip="b") + logins("fail fail fail ok", 1))
    [firing], [(*_, notice)] = driver.firings, driver.effects
    assert (firing.record["matched.ip"], firing.record["guess.ts"]) == (["b", "a", "a", "a"], "1970-01-01T00:00:02Z")
    assert (notice["message"], notice["labels"]) == ("ann from a", {"user": "ann", "login.ip": "a"})


def test_masked_fields_stay_masked():
    driver = Driver(TAKEOVER.replace("ip STRING", "ip STRING MASK")).feed(logins("fail fail fail ok", ip="10.1.2.3"))
    record = driver.firings[0].record
    assert record["matched.ip"] == [record["login.ip"]] * 4
    assert "10.1.2.3" not in repr((driver.firings, driver.effects))


def test_a_select_reads_the_matches_under_another_key():
    text = "SELECT login.ip, guess.user, login.ts - matched.ts[0] AS took STREAM d FROM takeover PARTITION BY login.ip"
    driver = Driver(LOGINS + SEQUENCE + text).feed(logins("fail fail fail ok")).advance(9)
    assert driver.streams["d"] == [("a", {"ip": "a", "user": "ann", "took": 3.0})]


def test_a_rule_that_counts_matches_has_episodes():
    text = f"{LOGINS}{SEQUENCE} RULE r ON takeover WHEN COUNT(* : 1h) >= 2 DO ALERT 'log'"
    assert Driver(text).feed(logins("fail fail fail ok " * 3)).events() == [("firing", 7)]


@pytest.mark.parametrize(
    "selects",
    [
        "SELECT login.ip STREAM d FROM takeover WHERE TRUE PARTITION BY login.ip",
        "SEQUENCE other ON logins WITHIN 1m STEP login WHEN kind = 'odd' SELECT login.ip STREAM a FROM takeover "
        "SELECT login.ip STREAM b FROM other SELECT ip STREAM d FROM a UNION b",
    ],
)
def test_a_rule_fires_on_each_match_after_a_new_key_or_a_union(selects):
    driver = Driver(f"{LOGINS}{SEQUENCE}{selects} RULE r ON d WHEN TRUE DO ALERT 'log'")
    assert driver.feed(logins("fail fail fail ok " * 2)).advance(9).events() == [("fired", 3), ("fired", 7)]


@pytest.mark.parametrize(
    ("clause", "expected"),
    [("THROTTLE 5s", [("fired", 3), ("fired", 11)]), ("ONCE", [("firing", 3)]), ("FOR 1m", [("firing", 71)])],
)
def test_clauses_of_a_rule_on_matches(clause, expected):
    driver = Driver(TAKEOVER.replace("TRUE", f"TRUE {clause}")).feed(logins("fail fail fail ok " * 3))
    assert driver.advance(100).events() == expected


def test_a_condition_may_have_a_window():
    text = "SEQUENCE m ON logins WITHIN 5s STEP a WHEN COUNT(* : 1m) >= 3 STEP b WHEN kind = 'ok' "
    assert times(Driver(LOGINS + text + "RULE r ON m WHEN TRUE DO ALERT 'log'").feed(logins("ok ok ok ok"))) == [3]


def test_matches_of_an_index_do_not_stand():
    text = f"""{LOGINS} INDEX seen ON logins TTL 5s
    SEQUENCE back ON seen WITHIN 1m STEP gone WHEN expired STEP here WHEN NOT expired
    RULE r ON back WHEN TRUE DO ALERT 'log'"""
    driver = Driver(text).feed(logins("ok ok", step=20))
    assert times(driver) == [20]
    assert driver.plan.streams["back"].standing is None


def test_a_last_not_runs_out_in_idle_time():
    driver = Driver(UNPAID).feed(logins("placed placed", step=2)).restart()
    assert times(driver.tick("idle", 10)) == []
    assert times(driver.tick("idle", 11)) == [10]
    assert times(driver.restart().tick("idle", 60)) == [10, 12]


def test_a_key_that_lags_has_all_of_within():
    driver = Driver(UNPAID).feed(
        logins("view", 1000, user="bob") + logins("placed", 0) + logins("view", 1005, user="bob")
    )
    assert times(driver.feed(logins("paid", 6)).advance(2000)) == []


TWICE = UNPAID.replace("placed WHEN", "placed{2} WHEN").replace("= 'paid'", "= 'paid' AND ip = placed.ip")


@pytest.mark.parametrize("others", [0, 3, 1000])
def test_the_oldest_attempt_matches_however_far_its_key_lags(others):
    records = logins("view", others, user="bob") + [("ann", time, "placed", "a") for time in (0, 1, 5, 6)]
    assert times(Driver(TWICE).feed(records).advance(2000)) == [10, 15]


@pytest.mark.parametrize("restarts", [False, True])
def test_an_attempt_that_waited_for_an_older_one_matches_when_time_next_moves(restarts):
    records = logins("view", 1000, user="bob") + logins("placed placed") + logins("placed", 5, ip="b")
    driver = Driver(TWICE).feed(records + logins("view", 1008, user="bob") + logins("paid", 6))
    assert times(driver.restart() if restarts else driver) == []
    assert times(driver.advance(1008.001)) == [11]


def test_an_edit_of_a_step_starts_the_attempts_over_and_other_edits_keep_them():
    def after(text):
        return times(Driver(TAKEOVER).feed(logins("fail fail fail")).restart(text).feed(logins("ok", 3)))

    assert after(TAKEOVER.replace("guess", "tried")) == [3]
    assert after(TAKEOVER.replace("{3}", "{2}")) == []


RISE = f"""{READINGS}
SEQUENCE rise ON s WITHIN 1m STEP low{{2}} WHEN v = 0 STEP high WHEN v = 1 STEP NOT fall WHEN v = 2
"""
RISES = [(second, "a", second, v) for second, v in {100: 0.0, 110: 0.0, 140: 1.0, 200: 3.0}.items()]


def test_an_edit_warms_the_attempts():
    app = WarmedApp(READINGS + "RULE never ON s WHEN v < 0 DO ALERT 'log'", 2).send(RISES)
    pages = app.run(115).edit(RISE + "RULE r ON rise WHEN TRUE DO ALERT 'log'").run(120).warm().run(400).pages
    assert [page[:3] for page in pages] == [("fired", "a", 160)]


def test_a_stored_rule_finds_the_attempts_and_their_timers_as_they_were():
    app = WarmedApp(RISE, 2).send(RISES)
    pages = app.run(145).store("RULE r ON rise WHEN high.v > low.v DO ALERT 'log'").run(400).pages
    assert [page[:3] for page in pages] == [("fired", "a", 160)]


def test_a_dump_reaches_the_records_before_the_new_key():
    rule = "RULE r ON takeover WHEN TRUE DO DUMP -20 TO 1 OF logins"
    driver = Driver(LOGINS + SEQUENCE.replace("BY user", "BY ip") + rule)
    [dump] = driver.feed(logins("view fail fail fail ok view")).finish().files.values()
    assert len(dump.records) == 5


def test_queries_read_an_alert_and_an_index_of_matches():
    text = f"{TAKEOVER.replace('TRUE', 'TRUE ONCE')} INDEX latest ON takeover"
    app = Queried(text).commit(*logins("fail fail fail ok"))
    [(message, record)] = app.rows("SELECT message, record FROM alerts")
    assert (message, json.loads(record)["matched.kind"]) == ("ann from a", ["fail", "fail", "fail", "ok"])
    assert app.rows("SELECT user, login.ip FROM latest WHERE guess.kind = 'fail'") == [("ann", "a")]
    assert app.hub.answer("SELECT * FROM latest")["rows"][0]["login.kind"] == "ok"


def test_keys_are_forgotten():
    driver = Driver(TAKEOVER).feed(logins("fail fail")).advance(3 * 86_400)
    assert [len(task.table) for task in driver.engine.tasks] == [0]


@pytest.mark.parametrize(
    ("condition", "ips"), [("ip = guess.ip", "{}"), ("ip = guess.ip", "a"), ("ip != guess.ip", "b")]
)
def test_a_storm_on_one_key_is_tested_a_few_times_for_each_record(condition, ips):
    """Each test of an attempt divides by zero, which the engine counts."""
    count, counted = 4000, f"COALESCE(length(guess.kind) / (length(kind) - 2), 1) = 1 AND {condition}"
    storm = [("ann", n / 100, *(("fail", ips.format(n)) if n % 2 else ("ok", "b"))) for n in range(count)]
    driver = Driver(TAKEOVER.replace("ip = guess.ip", counted)).feed(storm, batch=1000, commit=True).restart()
    assert times(driver.feed(logins("ok", 50, ip=ips.format(2001) if "!" not in condition else "c"))) == [50]
    assert 0 < driver.counts.total() < 2 * count


def test_a_hundred_thousand_failures_are_one_match():
    driver = Driver(TAKEOVER, taps=False).feed(logins("fail " * 100_000 + "ok ok", step=0.001))
    assert (times(driver), driver.dead_letters) == ([100], [])


def test_past_the_cap_a_record_is_a_dead_letter_unless_it_completes_a_match(monkeypatch):
    monkeypatch.setattr(limits, "SEQUENCE_RECORDS", 4)
    driver = Driver(TAKEOVER).feed(logins("fail fail fail fail fail ok"))
    assert [letter.reason for letter in driver.dead_letters] == ["over the cap of 4 records in one key's attempts"]
    assert times(driver) == [5]


@pytest.mark.parametrize(
    ("condition", "refused"),
    [("ip > guess.ip", 2), ("lower(ip) = lower(guess.ip)", 2), ("ip != guess.ip", 0), ("ip = guess.ip", 0)],
)
def test_attempts_that_are_tested_one_by_one_have_a_lower_cap(condition, refused):
    driver = Driver(TAKEOVER.replace("ip = guess.ip", condition)).feed(logins("fail " * 10_002, step=0.001))
    reasons = [letter.reason for letter in driver.dead_letters]
    assert reasons == ["over the cap of 10,000 records in one key's attempts"] * refused


def test_no_word_is_reserved():
    driver = Driver("""
        DECLARE sequence STRING KEY, ts TIMESTAMP, step BIGINT, within BIGINT STREAM step TOPIC 't' TIME ts
        RULE sequence ON step WHEN step > within DO ALERT 'log' LABEL sequence
        SEQUENCE sequence ON step BY sequence WITHIN 1m
            STEP within WHEN step = within STEP matched WHEN step > within.step
        SELECT matched.step AS sequence_step STREAM within FROM sequence""")
    assert driver.feed([("a", 0, 1, 1), ("a", 1, 2, 5)]).column("within", "sequence_step") == [2]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("guess{3}", "guess{3,}", "a step takes a fixed number of records"),
        ("guess{3}", "guess+", "a step takes a fixed number of records"),
        ("guess{3}", "guess{0}", "at least 1"),
        ("guess{3}", "guess{100}", "at most 100 steps"),
        ("guess{3}", "NOT guess", "can't begin with a NOT step"),
        ("NOT reset", "NOT reset{2}", "a NOT step takes no {n}"),
        ("NOT reset", "NOT guess", "there is already a step guess"),
        ("NOT reset", "NOT logins", "give the step another name"),
        ("guess.ip", "reset.ip", "reset is a NOT step"),
        ("guess.ip", "gues.ip", "did you mean guess?"),
        ("guess.ip", "guess.pi", "has no field guess.pi"),
        ("guess.ip", "login.ip", "a step reads its own record without the login."),
        ("= 'fail'", "= login.kind", "the step login comes later"),
        ("guess.ip", "LAST(guess.ip : 1m)", "can't read a step's field"),
        (" WITHIN 5m", "", "expected WITHIN"),
        (RULE, "SELECT * STREAM d FROM takeover INTO TOPIC 'o' FORMAT AVRO", "guess.ts AS guess_ts"),
        (RULE, "SELECT * STREAM d FROM takeover INTO TOPIC 'o' FORMAT PROTOBUF", "no field called guess.ts"),
        ("SEQUENCE takeover ON logins BY user WITHIN 5m", "sequence by user with maxspan=5m", "write SEQUENCE name ON"),
        ("{login.ip}", "{ip}", "say of which step, as in {guess.ip}"),
        ("WHEN TRUE", "WHEN ip = 'a'", "say of which step, as in guess.ip"),
    ],
)
def test_mistakes(old, new, said):
    with pytest.raises(PlanError) as error:
        Driver(TAKEOVER.replace(old, new))
    assert said in str(error.value)
