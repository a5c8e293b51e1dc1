"""How near the records came to rules that never fired. Each expected finding is worked out from SPECIAL."""

from random import Random

import pytest

from tests.support.command import write
from tests.support.reports import content

START = 1_704_067_200
DECLARE = """LET HOT = 90
DECLARE device STRING KEY, ts TIMESTAMP, v DOUBLE, rpm INTEGER, volts DOUBLE, site STRING STREAM s FILE 's.csv' TIME ts
SELECT v STREAM south FROM s WHERE site = 'south'
INDEX seen ON s TTL 1h
"""
# By device and minute. Any other record has v = 50 and rpm = 1000.
SPECIAL = {
    ("b", 10): (87.3, 100), ("c", 20): (12.5, 1000), ("a", 30): (80, 1900),
    ("b", 31): (71, 1000), ("a", 40): (87.3, 100),
    ("c", 44): (71, 1000), ("c", 45): (72, 1000), ("c", 46): (71, 1000), ("c", 47): (73, 1000),
}  # fmt: skip
HELD = "The condition held for {} at most, and FOR asks for 10m."
CASES = {
    "s WHEN v > ?HOT": ("fell short", "b", 10, "v was 87.3, which is 2.7 below 90."),
    "s WHEN 90 <= v": ("fell short", "b", 10, "v was 87.3, which is 2.7 below 90."),
    "s WHEN v < -10": ("fell short", "c", 20, "v was 12.5, which is 22.5 above -10."),
    "s WHEN v > 87.3": ("fell short", "b", 10, "v reached 87.3, but didn't pass it."),
    "s WHEN v = 79": ("fell short", "a", 30, "v was 80, which is 1 above 79."),
    "s WHEN v > rpm": ("fell short", "b", 10, "v was 87.3, which is 12.7 below rpm (100)."),
    "s WHEN NOT v BETWEEN 12 AND 95": ("fell short", "c", 20, "v was 12.5, which is 0.5 above 12."),
    "s WHEN v > 85 AND rpm > 2000": (
        *("fell short", "a", 30),
        "v was 80, which is 5 below 85. rpm was 1900, which is 100 below 2000.",
    ),
    "s WHEN v > 200 OR v < 1 OR rpm > 2000 OR rpm < 1 OR volts > 1": (
        *("fell short", "a", 30),
        "rpm was 1900, which is 100 below 2000. volts > 1 was NULL on every record.",
    ),
    "s WHEN v > 90 AND device = 'c'": ("fell short", "c", 47, "v was 73, which is 17 below 90."),
    "s WHEN AVG(v : 3) < 30": ("fell short", "c", 20, "AVG(v : 3) was 37.5, which is 7.5 above 30."),
    "s WHEN v > 70 FOR 10m": ("too brief", "c", 44, HELD.format("3m")),
    "s WHEN v < 20 FOR 10m": ("too brief", "c", 20, HELD.format("one moment")),
    "seen WHEN v > 70 FOR 10m": ("too brief", "c", 44, HELD.format("4m")),  # An entry holds until the next.
    "s WHEN v > 0 FOR 1h": (
        *("too brief", "a", 0),
        "The condition held for 59m at most, and FOR asks for 1h. That stretch runs up to the last record.",
    ),
    "s WHEN volts < 11": ("always NULL", None, None, "volts < 11 was NULL on every record."),
    "s WHEN site = 'nroth' AND v > 1": ("never true", None, None, "site = 'nroth' was never true."),
    "s WHEN device = 'a' AND device = 'b'": (
        *("never true", None, None),
        "The parts of the condition were never true together.",
    ),
    "s WHEN site = 'w' AND device != 'x' AND v > 1 AND rpm > 1 AND site != 'y'": (
        *("never true", None, None),
        "site = 'w' was never true.",
    ),
    "south WHEN v > 1": ("no records", None, None, "The stream south had no records."),
}


def report(run, folder, rules, *options, special=SPECIAL, declare=DECLARE):
    rows = [
        "{},{},{},{},,north".format(device, START + 60 * minute, *special.get((device, minute), (50, 1000)))
        for minute in range(60)
        for device in "abc"
    ]
    plan = declare + "\n".join(f"RULE r{n} ON {rule} DO ALERT 'log'" for n, rule in enumerate(rules))
    write(folder, plan_rql=plan, s_csv="\n".join(["device,ts,v,rpm,volts,site", *rows]))
    run("backtest", "plan.rql", "--report=report.html", *options)
    return content(folder / "report.html")


def findings(page):
    return [
        (
            each["outcome"],
            each["key"][7:] if "key" in each else None,
            int(each["time"][14:16]) if "time" in each else None,
            each["text"],
        )
        for each in page["near"]["rules"]
    ]


@pytest.mark.external
def test_a_report_with_no_firings_says_how_near_each_rule_came_and_draws_it(run, tmp_path, page):
    assert dict(zip(CASES, findings(report(run, tmp_path, CASES)), strict=True)) == CASES
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator(".near-misses .finding").all_inner_texts() == [case[3] for case in CASES.values()]
    assert page.locator(".stage .key").inner_text() == "device=b"

    page.locator(".near-misses button", has_text="22.5 above").click()
    assert "came nearest at 2024-01-01 00:20:00" in page.locator(".stage .heading").inner_text()
    page.locator(".stage .plots").scroll_into_view_if_needed()
    focus = page.locator(".stage .focus").bounding_box()
    page.mouse.move(focus["x"], focus["y"] + 50)
    assert page.locator(".stage .tooltip b").all_inner_texts() == ["12.5"]
    assert page.locator(".stage .tag").all_text_contents() == ["-10"]

    page.locator(".near-misses button", has_text="'w'").click()
    assert page.locator(".stage .finding").inner_text().endswith("The chart has 4 of the rule's 5 tests.")


def test_only_the_period_counts_and_a_rule_that_fired_is_left_out(run, tmp_path):
    rules = ["s WHEN v > 90", "s WHEN v > 85", "s WHEN v > 1", "s WHEN v < 20"]
    page = report(run, tmp_path, rules, "--from=2024-01-01 00:15", "--to=2024-01-01 00:35")
    assert findings(page) == [
        ("fell short", "a", 30, "v was 80, which is 10 below 90."),
        ("fell short", "a", 30, "v was 80, which is 5 below 85."),
        ("already open", "a", 15, "An episode had opened before the start, and was still open."),
    ]
    assert page["charts"][page["opens_on"]]["rule"] == "r3"


def test_a_rule_that_throttle_held_back_says_so(run, tmp_path):
    page = report(
        run,
        tmp_path,
        ["s WHEN v > 85 EACH THROTTLE 1h"],
        "--from=2024-01-01 00:15",
        special={("b", 10): (90, 0), ("b", 20): (90, 0)},
    )
    assert findings(page) == [("held back", "b", 20, "The condition held, but THROTTLE kept it from firing.")]


def test_an_index_that_never_expired_tells_its_longest_silence(run, tmp_path):
    declare = DECLARE + (
        "SELECT rpm STREAM busy FROM s WHERE v = 50 INDEX common ON busy TTL 10m INDEX own ON busy TTL rpm\n"
        "SELECT v STREAM early FROM s WHERE device != 'b' OR ts < '2024-01-01 00:53' INDEX ended ON early TTL 10m\n"
    )
    rules = ["common WHEN expired", "own WHEN expired", "ended WHEN expired FOR 1m", "common WHEN expired OR rpm < 1"]
    longest = "The longest silence was 5m, and TTL allows 10m."
    page = report(run, tmp_path, rules, special=SPECIAL | {("a", 29): (50, 150)}, declare=declare)
    assert findings(page) == [
        ("never expired", "c", 43, longest),
        ("never expired", "a", 29, "The silence that came nearest to its TTL was 2m, and TTL allows 2m 30s."),
        ("never expired", "b", 52, "The longest silence was 7m, and TTL allows 10m. It runs up to the last record."),
        ("fell short", "a", 29, f"rpm was 150, which is 149 above 1. {longest}"),
    ]
    assert page["charts"][0]["lanes"][0]["spans"] == [[(START + 60 * minute) * 1000 for minute in (43, 48)]]


def test_a_masked_key_or_value_stays_masked(run, tmp_path):
    declare = DECLARE.replace("STRING KEY", "STRING KEY MASK").replace("rpm INTEGER", "rpm INTEGER MASK")
    special = {("b", 10): (87.3, 1987)}
    page = report(run, tmp_path, ["s WHEN v > 90", "s WHEN rpm > 2000"], special=special, declare=declare)
    near, masked = findings(page)
    assert near[1] != "b"
    assert 87.3 in page["charts"][0]["panels"][0]["lines"][0]["points"]
    assert masked[0] == "never true"
    assert "1987" not in str(page)


def test_the_nearest_record_of_a_random_fleet_is_its_extreme(run, tmp_path):
    random = Random(0)
    special = {(device, minute): (random.uniform(20, 80), 0) for minute in range(60) for device in "abc"}
    page = report(run, tmp_path, ["s WHEN v >= 90", "s WHEN v <= 10"], special=special)
    assert [each[1:3] for each in findings(page)] == [max(special, key=special.get), min(special, key=special.get)]
    assert all(each[3].startswith("v was ≈") for each in findings(page))
