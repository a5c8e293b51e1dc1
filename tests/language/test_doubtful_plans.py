"""Plans that have a meaning, but hardly the intended one: which `check` refuses, and of which it warns."""

import pytest

from tests.support.command import tocsin, write
from tests.support.driver import built_in
from tocsin.language.analysis.kept_keys import kept_for_good
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError
from tocsin.testing import run_plan

HEAD = """
DECLARE pump STRING KEY, ts TIMESTAMP, site STRING, bar DOUBLE, ok BOOLEAN STREAM readings TOPIC 'r' TIME ts
DECLARE site STRING KEY, ts TIMESTAMP, down BOOLEAN STREAM sites TOPIC 's' TIME ts
DECLARE id STRING KEY, ts TIMESTAMP, wanted DOUBLE STREAM settings TOPIC 'w' TIME ts
DECLARE site STRING KEY, pump STRING TABLE mains FILE 'mains.csv'
SELECT bar, site AS place STREAM bars FROM readings
"""
MINUTES = "SELECT COUNT(*) AS n STREAM g FROM readings GROUP BY pump EVERY 1m"
PAIRS = """
DECLARE payer STRING KEY, coin STRING KEY, ts TIMESTAMP, v BIGINT STREAM sent TOPIC 'a' TIME ts
DECLARE payee STRING KEY, coin STRING KEY, ts TIMESTAMP, v BIGINT STREAM got TOPIC 'b' TIME ts
"""
SIGNALS = "DECLARE k STRING KEY, x INTEGER STREAM a, 1 TOPIC 'a' DECLARE j STRING KEY, y INTEGER STREAM b, 1 TOPIC 'b' "


@pytest.mark.parametrize(
    ("plan", "said"),
    [
        ("SELECT bar, down STREAM j FROM readings + sites", "re-key the left side with PARTITION BY site"),
        ("SELECT bar, wanted STREAM j FROM readings + settings", "SELECT id AS pump, ... PARTITION BY pump"),
        (SIGNALS + "SELECT x, y STREAM j FROM a + b", "keyed by k, and the other by j"),
        (SIGNALS + "SELECT * STREAM j FROM a # b", "DECLARE them under one name"),
        ("SELECT bar STREAM j FROM readings UNION sites", "site is the key of one side of this UNION"),
        (PAIRS + "SELECT v STREAM j FROM sent UNION got", "SELECT payee AS payer, ... PARTITION BY payer, coin"),
        ("SELECT site AS pump STREAM j FROM readings", "this field pump would hide the key of j"),
        ("SELECT ts AS pump STREAM j FROM readings", "would hide the key"),
        ("SELECT upper(pump) AS pump STREAM j FROM readings", "would hide the key"),
        ("SELECT pump AS site STREAM j FROM readings PARTITION BY site", "would hide the key"),
        ("SELECT * STREAM j FROM bars LOOKUP mains ON place", "would hide the key"),
        ("SELECT bar STREAM j FROM bars LOOKUP mains ON place WHERE pump = 'p'", "hides the key"),
        ("SELECT SUM(RATE(bar : 5m)) STREAM j FROM readings GROUP BY site EVERY 1m", "GROUP BY site, pump EVERY 1m"),
        ("SELECT INCREASE(bar) STREAM j FROM readings GROUP BY site EVERY 1m", "the counters of every pump"),
        ("SELECT RATE(bar) FILTER (WHERE ok) STREAM j FROM readings GROUP BY site SESSION 1m", "as one counter"),
        ("SELECT COUNT(*) STREAM j FROM readings GROUP BY site EVERY 1m HAVING RATE(bar) > 1", "as one counter"),
        ("SELECT RATE(bar) STREAM j FROM readings GROUP BY ROLLUP(site, pump) EVERY 1m", "as one counter"),
        ("INDEX i ON readings SELECT SUM(RATE(bar : 5m)) STREAM j FROM i GROUP BY site", "as one counter"),
    ],
)
def test_it_is_refused_unless_it_is_deployed_already(plan, said):
    with pytest.raises(PlanError) as refusal:
        check(HEAD + plan, built_in())
    assert said in str(refusal.value)
    assert "j" in check(HEAD + plan, built_in(), schemas={}).streams
    assert str(check(HEAD + plan, built_in(), may_be_deployed=True).doubts) == str(refusal.value)


@pytest.mark.parametrize(
    "plan",
    [
        "SELECT pump, pump AS copy STREAM j FROM readings SELECT copy AS pump STREAM again FROM j",
        "SELECT lower(site) AS name, pump STREAM j FROM readings PARTITION BY name",
        "SELECT lower(site) AS name, COUNT(*) AS n STREAM j FROM readings GROUP BY name EVERY 1m",
        "SELECT bar, mains.pump AS main STREAM j FROM bars LOOKUP mains ON place",
        "SELECT pump, ok STREAM j FROM bars + readings",
        "SELECT COUNT(*) AS n STREAM g FROM readings GROUP BY pump EVERY 1m "
        "SELECT window_start, SUM(n) AS n STREAM j FROM g GROUP BY window_start EVERY 1m",
        "SELECT COUNT(NULLIF(ok, FALSE) : 1m), COUNT(DISTINCT ok : 1m), COUNT(* : 1m) STREAM j FROM readings",
        "SELECT RATE(bar), MAX(RATE(bar : 1m)), SUM(INCREASE(bar : 2)) STREAM j FROM readings GROUP BY pump EVERY 1m",
        "RULE a ON bars WHEN TRUE EACH DO ALERT 'log' RULE b ON bars WHEN TRUE ONCE DO ALERT 'log'",
        "RULE r ON readings WHEN COUNT(bar : 5m) = 0 AND COUNT(* : 5m OFFSET 1) = 0 DO ALERT 'log'",
        "RULE r ON readings WHEN COUNT(* : 5m) FILTER (WHERE ok) = 0 AND (ok OR COUNT(* : 5m) = 0) DO ALERT 'log'",
        MINUTES + " FILL 1h RULE r ON g WHEN n = 0 DO ALERT 'log'",
        MINUTES + " HAVING n > 3 RULE r ON g WHEN TRUE DO ALERT 'log'",
        MINUTES + " OVER 5m SELECT MAX(n) STREAM j FROM g GROUP BY pump EVERY 1h",
        "SELECT RATE(bar : 1m) STREAM j FROM readings PARTITION BY site, pump",
        "SELECT bar STREAM p FROM readings PARTITION BY site SELECT RATE(bar) STREAM j FROM p GROUP BY site EVERY 1m",
        "SELECT RATE(bar : 5m) AS r, site STREAM rates FROM readings INDEX i ON rates "
        "SELECT SUM(r) STREAM j FROM i GROUP BY site",
        "DECLARE name STRING, n BIGINT STREAM c TOPIC 'c' SELECT RATE(n) STREAM j FROM c GROUP BY name EVERY 1m",
    ],
)
def test_its_harmless_kin_pass_without_a_note(plan):
    assert check(HEAD + plan, built_in()).notes == ()


def test_the_hints_lead_to_plans_that_pair_the_right_records():
    plan = HEAD.replace("DECLARE site STRING KEY, pump STRING TABLE mains FILE 'mains.csv'", "")
    plan += """
    SELECT id AS pump, wanted STREAM renamed FROM settings PARTITION BY pump
    SELECT pump, bar, wanted STREAM drift FROM readings + renamed
    SELECT pump, bar STREAM by_site FROM readings PARTITION BY site
    SELECT pump, down STREAM outages FROM by_site + sites
    """
    records = {
        "readings": [{"pump": "p", "ts": 1_700_000_010, "site": "oslo", "bar": 9}],
        "sites": [{"site": "oslo", "ts": 1_700_000_000, "down": True}],
        "settings": [{"id": "p", "ts": 1_700_000_000, "wanted": 4}],
    }
    streams = run_plan(plan, records).streams
    assert streams["drift"] == [{"pump": "p", "bar": 9, "wanted": 4}]
    assert streams["outages"] == [{"pump": "p", "down": True}]


def test_the_hint_for_counters_leads_to_the_sum_of_their_rates():
    plan = """DECLARE pump STRING KEY, ts TIMESTAMP, site STRING, litres BIGINT STREAM readings TOPIC 'r' TIME ts
    SELECT RATE(litres) AS r STREAM rates FROM readings GROUP BY site, pump EVERY 1m
    SELECT SUM(r) AS r STREAM sites FROM rates GROUP BY site EVERY 1m"""
    records = [
        {"pump": pump, "ts": 1_700_000_040 + second, "site": "oslo", "litres": start + pace * second}
        for second in range(0, 180, 15)
        for pump, start, pace in (("old", 1_000_000, 2), ("new", 0, 3))
    ]
    assert [row["r"] for row in run_plan(plan, {"readings": records}).streams["sites"]] == [5, 5, 5]


@pytest.mark.parametrize(
    ("plan", "said"),
    [
        ("SELECT RATE(bar : 5m) STREAM j FROM readings PARTITION BY site", "if each pump has its own"),
        ("SELECT SUM(RATE(bar : 5m)) STREAM j FROM readings GROUP BY pump EVERY 1m", "once for each sample"),
        (
            "SELECT INCREASE(bar : 5m) AS n, site STREAM g FROM readings "
            "SELECT SUM(n) STREAM j FROM g GROUP BY site EVERY 1m",
            "adds up a sliding INCREASE",
        ),
        ("RULE r ON bars WHEN TRUE DO ALERT 'log'", "add EACH"),
        ("INDEX i ON sites TTL 2m EXPECT mains", "keep the roster in a TOPIC"),
        ("RULE r ON readings WHEN ok AND COUNT(* : 5m) = 0 FOR 1m DO ALERT 'log'", "never fires"),
        ("SELECT COUNT(* : 5m) AS n STREAM j FROM readings RULE r ON j WHEN n < 1 DO ALERT 'log'", "never fires"),
        (MINUTES + " RULE r ON g WHEN n = 0 DO ALERT 'log'", "give the group a FILL"),
        (MINUTES + " OVER 5m SELECT SUM(n) STREAM j FROM g GROUP BY pump EVERY 1h", "a record several times"),
        ("SELECT bar STREAM j FROM readings WHERE site <> NULL", "write IS NULL or IS NOT NULL"),
        ("SELECT COUNT(site = 'x' : 1m) STREAM j FROM readings", "COUNT in line 7 counts false as well as true"),
        ("SELECT COUNT(ok) STREAM j FROM readings GROUP BY site EVERY 1m", "COUNT_IF(condition)"),
        ("RULE r ON readings WHEN COUNT(bar > 9 : 5) > 2 DO ALERT 'log'", "counts false"),
        ("SELECT bar, wanted STREAM j FROM readings UNION settings", "takes the key id to be the same thing as pump"),
    ],
)
def test_it_passes_with_a_note(plan, said):
    [note] = check(HEAD + plan, built_in()).notes
    assert said in note


@pytest.mark.parametrize("by", ["pump", "site"])
@pytest.mark.parametrize(("sides", "notes"), [("total + failed", 1), ("failed + total", 0), ("total + highest", 0)])
def test_a_pair_of_groups_has_a_note_if_only_the_right_one_may_be_empty(by, sides, notes):
    plan = f"""{HEAD}
    SELECT COUNT(*) AS n STREAM total FROM readings GROUP BY {by} EVERY 1m
    SELECT MAX(bar) AS top STREAM highest FROM readings GROUP BY {by} EVERY 1m
    SELECT COUNT(*) AS bad STREAM failed FROM readings WHERE NOT ok GROUP BY {by} EVERY 1m
    SELECT n STREAM j FROM {sides}
    """
    assert ["where failed has an empty period" in note for note in check(plan, built_in()).notes] == [True] * notes


@pytest.mark.parametrize(
    ("plan", "kept"),
    [
        ("RULE r ON readings WHEN AVG(bar : 5m) > 9 FOR 1m THROTTLE 1h DO ALERT 'log'", []),
        ("INDEX seen ON readings SELECT COUNT(*) STREAM j FROM readings GROUP BY site EVERY 1m", []),
        ("RULE r ON bars WHEN AVG(bar : 5) > 9 DO ALERT 'log'", ["readings"]),
        ("SELECT AVG(bar : 5) STREAM j FROM readings FORGET AFTER 1d", []),
        ("SELECT LAG(bar : 1) STREAM j FROM readings PARTITION BY site", ["j"]),
        ("SELECT LAG(bar : 1) STREAM j FROM readings PARTITION BY site FORGET AFTER 1d", []),
        ("VAR n = 0 RULE r ON sites WHEN down DO SET ?n = ?n + 1", ["sites"]),
        ("RULE r ON sites WHEN down DO DUMP -5 TO 0 INDEX seen ON readings TTL NONE", ["sites", "seen"]),
        ("SELECT ok STREAM j FROM bars + readings", ["readings"]),
        (SIGNALS.replace("TOPIC 'b'", "TOPIC 'b' FORGET AFTER 1d"), ["a"]),
        ("DECLARE x DOUBLE STREAM lone TOPIC 'l' SELECT AVG(x : 5) STREAM j FROM lone", []),
    ],
)
def test_which_keys_are_kept_for_good(plan, kept):
    assert kept_for_good(check(HEAD + plan, built_in())) == kept


def test_check_names_them_in_one_note(tmp_path):
    write(tmp_path, plan_rql=HEAD + "RULE r ON sites WHEN down DO DUMP -5 TO 0 INDEX seen ON readings TTL NONE")
    assert [line for line in tocsin(tmp_path, "check", "plan.rql").stdout.splitlines() if "note" in line] == [
        "note: the keys of sites, seen are kept for good; if keys come and go, add FORGET AFTER"
    ]
