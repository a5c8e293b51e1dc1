"""An engine goes on from the state records of an earlier release. `tests/upgrade/test_upgrade.py` has the whole app."""

import json
from decimal import Decimal
from functools import cache

import pytest

from tests.reference.rules import SECOND
from tests.support.driver import Driver
from tests.support.queried import Queried
from tests.upgrade import rarer_state, story
from tests.upgrade.saved import Saved
from tocsin.engine.state import checkpoints
from tocsin.engine.state.rescaling import Move, held_keys
from tocsin.kafka.changelog.state import CHECKPOINT_KEY

RULES = ("hot", "warm", "silent")


@cache
def stored(partition):
    """The engine's own records, as compaction leaves them."""
    records = {key: value for _, key, value in Saved.read().topics[f"{story.APP}.state"].partitions[partition]}
    return {key: value for key, value in records.items() if value and json.loads(key)[0] in ("clock", "key", "chunk")}


def upgraded(partition, restart_after, store=None):
    """With the part of the plan that needs no other partition."""
    limits = {site: (site, limit) for site, limit in story.LIMITS.items()}
    store = store or stored(partition)
    driver = Driver(story.UNSHUFFLED, partition=partition, lookups={"limits": limits}, store=store)
    later = [r for r in story.READINGS if story.PARTITIONS[r.device] == partition and not r.is_before_the_upgrade]
    rows = [(r.device, r.time / SECOND, r.site, r.temp, r.pulses) for r in later]
    return driver.feed(rows[:restart_after]).restart().feed(rows[restart_after:]), later


def test_the_saved_state_holds_every_kind_of_state_column():
    everything = b"".join(key + value for partition in story.HALF for key, value in stored(partition).items())
    kinds = "variable window filled ring history entry partner periods member members waits since episode last"
    assert [kind for kind in kinds.split() if f"{kind}:".encode() not in everything] == []
    assert b'["chunk"' in everything
    assert b"captures" in everything


def test_a_key_that_moves_before_it_is_written_again_keeps_its_state():
    giver = Driver(story.UNSHUFFLED, store=stored(0))
    leaving = {held: 1 for held in held_keys(giver.engine) if held[1] == "a"}
    changes = Move(giver.plan, {0: stored(0), 1: {}}, {0: leaving}).changes[1]
    driver, _ = upgraded(0, 0, {name: value for name, value in changes.items() if value})
    for (_, row), wanted in zip(driver.streams["windows"], story.later_windows(), strict=True):
        assert {name: row[name] for name in wanted} == pytest.approx(wanted, abs=1e-9)
    assert not any(name.startswith((b'["key"', b'["chunk"')) for name in driver.store)


@pytest.mark.parametrize("restart_after", [0, 1, 7])
def test_windows_go_on(restart_after):
    driver, _ = upgraded(0, restart_after)
    for (_, row), wanted in zip(driver.streams["windows"], story.later_windows(), strict=True):
        assert {name: row[name] for name in wanted} == pytest.approx(wanted, abs=1e-9)


@pytest.mark.parametrize("restart_after", [0, 1, 7])
@pytest.mark.parametrize("partition", story.HALF)
def test_periods_variables_and_rules_go_on(partition, restart_after):
    driver, later = upgraded(partition, restart_after)
    flushes = {(key, row["window_start"]): row for key, row in driver.streams["periods"]}
    for (device, start), wanted in story.later_periods("device").items():
        if story.PARTITIONS[device] == partition:
            assert {name: flushes[device, start][name] for name in wanted} == pytest.approx(wanted, abs=1e-9)
    assert driver.column("status", "trips") == [story.status(reading)["trips"] for reading in later]
    assert sorted((f.rule, f.key["device"], f.time, f.status) for f in driver.firings if f.rule in RULES) == [
        (rule, device, time, status)
        for rule, device, time, status in story.FIRINGS
        if rule in RULES and story.PARTITIONS[device] == partition and time >= later[0].time
    ]


@pytest.mark.parametrize("restarts", [0, 2, 5])
def test_rarer_state_goes_on_while_it_is_written_again_a_few_keys_at_a_time(restarts, monkeypatch):
    monkeypatch.setattr(checkpoints, "_OLD_KEYS_A_COMMIT", 1)
    keys, large, catalog = rarer_state.KEYS, rarer_state.LARGE, rarer_state.catalog()
    server = Queried(rarer_state.PLAN, catalog=catalog)
    driver = Driver(rarer_state.PLAN, catalog=catalog, store=rarer_state.stored())
    server.read([*driver.store.items(), (CHECKPOINT_KEY, None)])
    for done in range(restarts):
        assert sum(name.startswith(b'["key","s(') for name in driver.store) == len(keys) - done
        assert server.rows("SELECT k, n, price FROM latest") == [(k, large - 2, 2.1) for k in keys]
        assert server.rows("SELECT k, total, words, spelt FROM periods") == [(k, None, 2, "xyx") for k in keys]
        server.read([*driver.checkpoint().items(), (CHECKPOINT_KEY, None)])
        driver = Driver(rarer_state.PLAN, catalog=catalog, store=driver.store)
    for source, records in rarer_state.AFTER.items():
        driver.feed(records, source)
    driver.restart().advance(3600, "s")

    def rows(stream):
        return [tuple(row.values()) for _, row in driver.streams[stream]]

    assert rows("windows")[:: len(keys)] == [
        (large - 1, "y", Decimal("3.21"), "yxz"),
        (large - 2, "x", Decimal("2.12"), "xzy"),
    ]
    assert [row[:5] for row in rows("periods")] == [(large - 3, Decimal("3.32"), 3, 2.1, "xyxzy")] * len(keys)
    assert rows("both") == [(1001 * n,) for n in range(200, 750)]
    assert rows("wide") == [((sum(range(n - 99, n + 1)), 1),) for n in range(700, 750)]
    assert rows("odd") == [("a", n) for n in range(701, 750, 2)]
    assert [name for name in driver.store if name.startswith((b'["key"', b'["chunk"'))] == []
