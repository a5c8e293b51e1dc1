"""Episodes that a person ends."""

import pytest

from tests.support.driver import READINGS, Driver

both_ways = pytest.mark.parametrize("restarts", [False, True])


def resolved(driver, restarts, times=2):
    """Resolves the first episode, and the same one again."""
    for _ in range(times):
        driver = driver.restart() if restarts else driver
        driver.engine.resolve([driver.firings[0].episode, "no such episode"], "by hand")
        driver.advance(0)
    return driver


@both_ways
def test_a_dead_devices_alert_stays_ended_until_it_returns_and_dies_again(restarts):
    driver = Driver(READINGS + "INDEX seen ON s TTL 60s RULE silent ON seen WHEN expired DO ALERT 'log'")
    resolved(driver.feed([("a", 0, 1)]).advance(1000), restarts).advance(5000)
    driver.feed([("a", 6000, 1)]).advance(7000)
    assert driver.events("reason") == [("firing", 60, None), ("resolved", 1000, "by hand"), ("firing", 6060, None)]


@both_ways
def test_a_condition_that_goes_on_holding_needs_its_whole_for_again(restarts):
    driver = Driver(READINGS + "RULE high ON s WHEN v > 0 FOR 20s DO ALERT 'log'")
    resolved(driver.feed([("a", time, 1) for time in (0, 10, 20, 30)]), restarts)
    driver.feed([("a", time, 1) for time in (40, 50, 60, 70)])
    assert driver.events() == [("firing", 20), ("resolved", 30), ("firing", 60)]
    assert len({firing.id for firing in driver.firings}) == 3


@both_ways
def test_empty_windows_open_no_new_episode(restarts):
    driver = Driver(READINGS + "RULE few ON s WHEN COUNT(* : 1m) < 5 DO ALERT 'log'")
    resolved(driver.feed([("a", 0, 1)]), restarts).tick("idle", 500).advance(10_000)
    assert driver.events() == [("firing", 0), ("resolved", 0)]


@both_ways
def test_the_key_that_the_episode_kept_is_forgotten(restarts):
    driver = Driver(READINGS + "RULE high ON s WHEN MAX(v : 1m) > 0 DO ALERT 'log'").feed([("a", 0, 1)])
    assert driver.advance(10**7).engine.keys == 1
    assert resolved(driver, restarts).advance(10**7 + 1).engine.keys == 0
