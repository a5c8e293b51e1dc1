"""A stateful function's state is its key's and its use's, and lasts as a window's does."""

from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from http import HTTPStatus
from itertools import accumulate

import numpy as np
import pytest

from tests.support.driver import READINGS, Driver, readings
from tocsin.bootstrap.registry import load_catalog
from tocsin.engine.planning.explaining import explain
from tocsin.language.errors import PlanError
from tocsin.plugin import stateful

SUM = READINGS + "SELECT total(v, 1) AS t STREAM d FROM s "


def total(state, value, weight):
    state["sum"] = state.get("sum", 0) + value * weight
    if value == 13:
        raise KeyError("unlucky")
    return state["sum"]


def driver_of(plan=SUM, code=total, store=None, **options):
    def copy(state, *values):
        return code(state, *values)

    copy.__name__ = "total"
    return Driver(plan, catalog=load_catalog([stateful(**options)(copy)]), store=store)


def test_each_key_and_use_has_its_own_state_through_restarts_and_edits():
    driver = driver_of().feed(readings([1, 2]) + readings([10], key="b")).restart().feed(readings([3], start=2))
    assert driver.column("d", "t") == [1, 3, 10, 6]
    driver.restart(SUM + "SELECT total(v, 2) AS t, total(v, 1) AS same STREAM e FROM s").feed(readings([4], start=3))
    assert driver.streams["e"] == [("a", {"t": 8, "same": 10})]
    assert "    state of total(...) on s" in explain(driver.engine)


def test_a_null_or_a_failure_leaves_the_state_as_it_was():
    assert driver_of().feed(readings([1, None, 13, 2])).column("d", "t") == [1, None, None, 3]
    counting = driver_of(code=lambda state, v, _: total(state, v is None, 1), nulls=True, returns=int)
    assert counting.feed(readings([None, 1, None])).column("d", "t") == [1, 1, 2]


def test_it_takes_every_record_but_those_that_a_filter_leaves_out():
    select = "SELECT CASE WHEN v > 2 THEN total(v, 1) END AS a, total(v, 1) FILTER (WHERE v != 2) AS b STREAM d FROM s"
    driver = driver_of(READINGS + select).feed(readings([1, 2, 3]))
    assert (driver.column("d", "a"), driver.column("d", "b")) == ([None, None, 6], [1, None, 4])


def test_it_goes_over_windows_and_groups_and_within_them():
    over = "SELECT k, total(MAX(v), 1) AS t STREAM d FROM s GROUP BY k EVERY 2s "
    within = "SELECT k, MAX(total(v, 1)) AS t STREAM e FROM s GROUP BY k EVERY 2s "
    driver = driver_of(READINGS + over + within + "SELECT MIN(total(MAX(v : 2), 1) : 2) AS t STREAM f FROM s")
    driver.feed(readings([1, 2, 3, 4])).finish()
    assert [driver.column(stream, "t") for stream in "def"] == [[2, 6], [3, 10], [None, 2, 2, 5]]


def test_a_new_version_starts_afresh():
    old = driver_of().feed(readings([5])).restart()
    assert driver_of(store=old.store).feed(readings([1], start=1)).column("d", "t") == [6]
    assert driver_of(store=old.store, version=2).feed(readings([1, 1], start=1)).column("d", "t") == [1, 2]


def test_only_forget_after_ends_it():
    rows = [("a", 0, 1), ("b", 30 * 86_400, 5), ("a", 30 * 86_400, 1)]
    assert driver_of().feed(rows).column("d", "t") == [1, 5, 2]
    assert driver_of(SUM + "FORGET AFTER 1h").feed(rows).column("d", "t") == [1, 5, 1]


def test_a_quiet_key_is_judged_by_its_last_result_and_takes_no_further_call():
    rule = "RULE r ON s WHEN total(v, 1) > 5 AND COUNT(* : 1h) > 0 FOR 1m DO ALERT 'log'"
    driver = (
        driver_of(SUM + rule).feed(readings([3, 3, 0], step=30)).advance(100).restart().feed(readings([1], start=101))
    )
    assert [status for status, _ in driver.events()] == ["firing"]
    assert driver.column("d", "t") == [3, 6, 6, 7]


def test_the_kinds_of_state_come_back_as_they_were():
    def kept():
        plain = {"text": "é", "bytes": b"\0", "none": None, 7: [1, {"deep": {1.5}}], "seen": {("a", 1), ("b", 2)}}
        dicts = [Counter("aab"), OrderedDict(b=1, a=2), defaultdict(list, a=[(1,)]), {(1, 2): 3, np.int64(4): 5}]
        times = [datetime(2025, 3, 1, 2, tzinfo=UTC), datetime(2025, 3, 1), date(2025, 3, 1), timedelta(-1, 2, 3)]
        scalars = [np.float32(0.1), np.float64("nan"), np.bool_(True), np.str_(""), np.datetime64(5, "ns"), np.array(1)]
        others = [(1, [2, (3,)]), frozenset([1]), Decimal("1.50"), 1j, bytearray(b"a"), -0.0, True, 2**64 - 1]
        return plain | {"last": deque([(1, 2)], maxlen=2), "typed": [dicts, times, scalars, others]}

    def keep(state, value, _):
        if not state:
            state |= kept() | {"weights": np.eye(2, dtype="float32"), "number": np.int64(3)}
            return 0
        state["weights"][0, 1] += 1
        assert repr(state["typed"]) == repr(kept()["typed"])
        assert all(state[name] == value for name, value in kept().items() if name != "typed")
        assert (state["last"].maxlen, state["weights"].dtype, state["number"]) == (2, "float32", 3)
        return state["weights"].sum()

    assert driver_of(code=keep).feed(readings([1, 1])).restart().feed(readings([1])).column("d", "t") == [0, 3, 4]


@pytest.mark.parametrize(
    "bad",
    [
        *(object(), np.array([object()]), bytes(256 * 1024), 2**64),
        *(namedtuple("Point", "x")(1), HTTPStatus.OK, defaultdict(lambda: 1), np.ma.masked_equal([1], 1)),
    ],
    ids=lambda v: type(v).__name__,
)
def test_a_state_that_cannot_be_saved_is_a_failure(bad):
    def keep(state, value, _):
        state["other"] = bad if value == 2 else None
        return total(state, value, 1)

    assert driver_of(code=keep).feed(readings([1, 2, 3])).restart().column("d", "t") == [1, None, 4]


def test_large_states_are_spread_over_blocks():
    driver = driver_of(code=lambda state, *_: len(state.setdefault("model", bytes(200_000))))
    driver.feed([(str(n), 0, 1) for n in range(40)])
    assert len(driver.checkpoint()) >= 40 * 200_000 // 1_000_000


def test_commits_change_nothing():
    values = [n % 7 for n in range(60)]
    assert driver_of().feed(readings(values), batch=7, commit=True).column("d", "t") == list(accumulate(values))


def test_it_may_change_a_list_that_it_is_given():
    plan = "DECLARE k STRING KEY, ts TIMESTAMP, v DOUBLE[] STREAM s TOPIC 't' TIME ts "
    driver = driver_of(plan + "SELECT total(v, 1) AS t, v STREAM d FROM s", code=lambda _, items, __: items.pop())
    assert driver.feed([("a", 0, [1.0, 2.0])]).streams["d"] == [("a", {"t": 2, "v": [1, 2]})]


def test_it_takes_no_width():
    with pytest.raises(PlanError, match="total: it is not an aggregate"):
        driver_of(READINGS + "SELECT total(v, 1 : 5m) STREAM d FROM s")
