"""DUMP ... OF through a change of key, and the partition and offset of a dumped record."""

from random import Random

import pytest

from tests.support.driver import Driver, built_in
from tests.support.messages import messages
from tocsin.language.check.plan import check
from tocsin.language.check.stored_rules import check_stored
from tocsin.language.errors import PlanError

LOGINS = "DECLARE id STRING KEY, ts TIMESTAMP, user STRING, v INTEGER, note STRING STREAM logins TOPIC 't' TIME ts {}\n"
RULE = " RULE r ON last WHEN v = 9 DO ALERT 'log' , DUMP -2 TO 2 OF logins"
WAYS = {
    "INDEX last ON logins BY user TTL NONE": lambda v: True,
    "SELECT v STREAM last FROM logins PARTITION BY user": lambda v: True,
    "SELECT v STREAM last FROM logins WHERE v > 2 PARTITION BY user": lambda v: v > 2,
    "SELECT user, v STREAM a FROM logins SELECT v STREAM last FROM a PARTITION BY user": lambda v: True,
    "SELECT user, v STREAM a FROM logins PARTITION BY v "
    "SELECT v STREAM last FROM a WHERE v > 1 PARTITION BY user": lambda v: v > 1,
    "SELECT user, v STREAM a FROM logins WHERE v > 6 SELECT user, v STREAM b FROM logins WHERE v < 3 "
    "SELECT v STREAM last FROM a UNION b PARTITION BY user": lambda v: not 3 <= v <= 6,
}


def logins(seed):
    chance = Random(seed)
    values = [
        {
            "ts": f"2001-01-01T00:00:{n:02}Z",
            "user": chance.choice("ab"),
            "v": chance.choice([1, 2, 5, 9]),
            "note": f"n{n}",
        }
        for n in range(40)
    ]
    return values, messages(values, [f"id{n}".encode() for n in range(40)])


@pytest.mark.parametrize("reorder", ["", "REORDER 3s"])
@pytest.mark.parametrize(("seed", "way"), list(enumerate(WAYS)))
def test_a_dump_has_the_raw_records_of_the_new_key_with_their_offsets(seed, way, reorder):
    values, sent = logins(seed)
    driver, size = Driver(LOGINS.format(reorder) + way + RULE.replace("v = 9", "v = 9 EACH")), seed * 3 + 1
    for start in range(0, len(sent), size):
        driver.consume(sent[start : start + size]).restart()
    expected = []
    for user in "ab":
        own = [n for n, value in enumerate(values) if value["user"] == user and WAYS[way](value["v"])]
        around = [own[max(at - 2, 0) : at + 2] for at, n in enumerate(own) if values[n]["v"] == 9]
        expected += [[(f"id{n}", f"n{n}", sent[n].partition(), sent[n].offset()) for n in each] for each in around]
    dumps = driver.finish().files.values()
    found = [[(r[2], r[-1], *at) for r, at in zip(dump.records, dump.coordinates, strict=True)] for dump in dumps]
    assert sorted(found) == sorted(expected)
    assert {dump.stream for dump in dumps} == {"logins"}


def test_an_expiry_has_no_offset_and_is_no_record_of_the_source():
    plan = LOGINS.format("") + "INDEX last ON logins BY user TTL 5s RULE r ON last WHEN expired DO DUMP -5 TO 1"
    plan += " RULE raw ON last WHEN expired DO DUMP -5 TO 1 OF logins"
    sent = messages(
        [{"ts": "2001-01-01T00:00:00Z", "user": "a"}, {"ts": "2001-01-01T00:01:00Z", "user": "b"}], [b"x", b"y"]
    )
    offsets = {d.stream: [at[1] for at in d.coordinates] for d in Driver(plan).consume(sent).files.values()}
    assert offsets == {"last": [sent[0].offset(), None], "logins": [sent[0].offset()]}


@pytest.mark.parametrize("where", ["", "WHERE v > 0"])
def test_masked_fields_and_the_old_key_stay_masked(where):
    plan = LOGINS.format("").replace("KEY", "KEY MASK").replace("note STRING", "note STRING MASK")
    plan += f"SELECT user, v STREAM a FROM logins SELECT v STREAM last FROM a {where} PARTITION BY user {RULE}"
    driver = Driver(plan + " RULE q ON last WHEN v = 9 DO DUMP 0 TO 1 OF a")
    dumps = driver.feed([("secret", 1, "a", 9, "secret")]).finish().files.values()
    assert [len(dump.records) for dump in dumps] == [1, 1]
    assert "secret" not in repr([dump.records for dump in dumps])


def test_a_dump_does_not_reach_through_a_group():
    with pytest.raises(PlanError, match="records of logins are combined"):
        Driver(LOGINS.format("") + "SELECT MAX(v) AS v STREAM last FROM logins GROUP BY user EVERY 1m" + RULE)


def test_a_stored_rule_reaches_only_the_fields_that_the_plan_sends():
    by_index, by_select = (check(LOGINS.format("") + way, built_in()) for way in list(WAYS)[:2])
    rule = check_stored(by_index, RULE, ["ALERT", "DUMP"], 1)
    assert rule.steps[1].dumped.title == "logins"
    with pytest.raises(PlanError, match="doesn't bring all the fields of logins"):
        check_stored(by_select, RULE, ["ALERT", "DUMP"], 1)


def test_a_sequences_dump_has_the_records_of_its_key_that_no_step_took():
    plan = LOGINS.format("") + "SEQUENCE last ON logins BY user WITHIN 1m STEP low WHEN v = 1 STEP high WHEN v = 9"
    driver = Driver(plan + " RULE r ON last WHEN TRUE EACH DO DUMP -20 TO 1 OF logins")
    records = [("w", 1, "a", 1, ""), ("x", 2, "b", 1, ""), ("y", 3, "a", 5, ""), ("z", 4, "a", 9, "")]
    assert [record[2] for record in driver.feed(records).files["a/last_r_dump.avro"].records] == ["w", "y", "z"]
