"""A live group that reads `expired` has the expired entries too."""

import pytest

from tests.support.driver import Driver

HOSTS = "DECLARE host STRING KEY, ts TIMESTAMP, site STRING STREAM hb TOPIC 'hb' TIME ts {} INDEX hosts ON hb TTL 20s\n"
BEATS = [("a", 0, "ber"), ("b", 1, "ber"), ("c", 15, "ber"), ("c", 30, "ber"), ("a", 31, "ber")]


@pytest.mark.parametrize("batch", [1, 5])
@pytest.mark.parametrize(
    ("select", "counts"),
    [
        ("COUNT(*) AS n STREAM g FROM hosts WHERE expired", [1, 2, 1]),
        ("COUNT(*) AS n STREAM g FROM hosts WHERE NOT expired", [1, 2, 3, 2, 1, 1, 2]),
        ("COUNT(*) AS n STREAM g FROM hosts", [1, 2, 3, 2, 1, 1, 2]),
        ("COUNT_IF(expired) AS n STREAM g FROM hosts", [0, 0, 0, 1, 2, 2, 1]),
        ("COUNT(*) FILTER (WHERE expired) * 10 + COUNT(*) AS n STREAM g FROM hosts", [1, 2, 3, 13, 23, 23, 13]),
        (
            "site, CASE WHEN expired THEN 1 ELSE 0 END AS x STREAM d FROM hosts SELECT SUM(x) AS n STREAM g FROM d",
            [0, 0, 0, 1, 2, 2, 1],
        ),
        ("COUNT(*) AS n STREAM g FROM hosts GROUP BY site HAVING COUNT_IF(expired) >= 2 --", [3, 3]),
    ],
)
def test_the_silent_are_counted_until_they_report_again(select, counts, batch):
    driver = Driver(f"{HOSTS.format('')} SELECT {select} GROUP BY site")
    for start in range(0, len(BEATS), batch):
        driver.feed(BEATS[start : start + batch]).restart()
    assert driver.column("g", "n") == counts


def test_a_silent_key_leaves_its_group_when_it_is_retired_or_forgotten_and_not_before():
    select = "SELECT COUNT(*) AS n STREAM g FROM hosts WHERE expired GROUP BY site"
    kept = Driver(HOSTS.format("") + select).feed(BEATS[:2]).advance(30 * 86_400)
    assert kept.restart().retire("a").column("g", "n") == [1, 2, 1]
    forgotten = Driver(HOSTS.format("FORGET AFTER 1h") + select).feed(BEATS[:2]).advance(4000)
    assert forgotten.column("g", "n") == [1, 2, 1, 0]
