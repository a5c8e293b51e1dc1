"""A key that the default FORGET AFTER has passed over goes as soon as nothing keeps it, with or without a restart."""

import pytest

from tests.support.driver import READINGS, Driver

DAY = 86_400
everywhere = pytest.mark.parametrize("restart_before", [None, *range(1, 6)])


def run(text, records, restart_before):
    """Each record comes after the name of its source."""
    driver = Driver(text)
    for n, (source, *record) in enumerate(records):
        if n == restart_before:
            driver.restart()
        driver.feed([record], source)
        for each in driver.plan.sources:
            driver.advance(record[1], each.name)
    return driver.finish()


@everywhere
@pytest.mark.parametrize(("back_after", "index"), [(2.4, 1), (2.6, 0)])
def test_an_entry_keeps_its_key_until_it_expires(back_after, index, restart_before):
    text = READINGS + "INDEX i ON s TTL v RULE r ON s WHEN k = 'a' EACH DO ALERT 'log'"
    others = [("s", "b", days * DAY, 1) for days in (0.7, 1.2, 1.9, 2.3)]
    driver = run(text, [("s", "a", 0, 2.5 * DAY), *others, ("s", "a", back_after * DAY, 1)], restart_before)
    assert [firing.index for firing in driver.firings] == [0, index]


@everywhere
@pytest.mark.parametrize(("value", "index"), [(1, 1), (0, 0)])
def test_a_variable_keeps_a_key_of_one_source_until_another_resets_it(value, index, restart_before):
    text = f"""VAR n = 0.0 {READINGS} {READINGS.replace("STREAM s", "STREAM t")}
        SELECT v STREAM u FROM s UNION t
        RULE r ON s WHEN k = 'a' EACH DO ALERT 'log', SET ?n = v
        RULE other ON t WHEN TRUE EACH DO SET ?n = v"""
    records = [("s", "a", 0, 1), ("s", "b", 2 * DAY, 0), ("t", "a", 3 * DAY, value)]
    records += [("s", "b", 3 * DAY + 1, 0), ("s", "b", 3 * DAY + 2, 0), ("s", "a", 3 * DAY + 3, 0)]
    assert [firing.index for firing in run(text, records, restart_before).firings] == [0, index]


def test_keys_that_have_gone_take_no_room_even_if_nothing_is_ever_saved():
    """A backtest has no commits."""
    driver = Driver(READINGS + "FORGET AFTER 10s RULE r ON s WHEN SUM(v : 2) = 2 EACH DO ALERT 'log'", taps=False)
    driver.feed((f"{(n - n % 2 * 4) // 2:0100}", n, n // 3990) for n in range(4000))
    assert [int(firing.key["k"]) for firing in driver.firings] == [1995, 1996, 1997]
    assert len(driver.engine.tasks[0].table.index.key_bytes) < 10_000
