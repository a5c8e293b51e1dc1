"""Kernels count references by hand. A value must be kept while the state has it, and be let go of afterwards."""

import gc
import sys
import weakref
from decimal import Decimal

import pytest

from tests.engine.rules.test_stored_rules import store
from tests.engine.test_outside_plugins import catalog
from tests.support.driver import Driver
from tocsin.engine.expressions.arithmetic import PythonFunction
from tocsin.engine.inputs.intake import Batch
from tocsin.engine.outputs import Count
from tocsin.engine.program.basics import add_one
from tocsin.engine.program.program import Program
from tocsin.plugin import SECOND, Aggregate, Fold, Function, Tally, Type
from tocsin_plugins.aggregates import _sketches

PLAN = """
VAR note = 'none'
DECLARE k STRING KEY, ts TIMESTAMP, text STRING, price DECIMAL, parts DOUBLE[2] STREAM s TOPIC 't' TIME ts
    FORGET AFTER 1m
SELECT MAX(text : 20) AS a, FIRST(text : 9s) AS b, LAG(text : 2) AS c, COUNT(DISTINCT text : 9s) AS d,
    INCREASE(price : 9s) AS e, NEWEST(text : 5) AS f, SEEN(text : 5) AS g, same(text) AS h, parts[1] AS i,
    CASE WHEN price > 1 THEN text ELSE ?note END AS j STREAM windows FROM s
SELECT MIN(text) AS a, NEWEST(text) AS b, COUNT(DISTINCT text) AS c, RATE(price) AS d STREAM periods FROM s
    GROUP BY k EVERY 10s
SELECT MIN(text) AS a, NEWEST(text) AS b, RATE(price) AS c STREAM hops FROM s GROUP BY k EVERY 10s OVER 20s FILL 10s
SELECT price, parts STREAM moved FROM s PARTITION BY text FORGET AFTER 1m
SELECT * STREAM recent FROM s > 3
INDEX entries ON s TTL 5s
RULE open ON s WHEN MIN(text : 3s) <> '' AND INCREASE(price : 3s) >= 0 DO ALERT 'log', DUMP -4 TO 2, SET ?note = text
RULE gone ON entries WHEN expired DO ALERT 'log'
"""


class Bag:
    def __init__(self, step):
        self.add = self.remove = step
        self.result = lambda: step(0)


def plugins(step):
    """All their code goes through `step`, which gives its argument back."""
    fold = Fold(Type.STRING, lambda older, newer: step(newer), step, lambda value, _: step(value))
    tally = Tally(Type.BIGINT, lambda: step(Bag(step)))
    return catalog(
        aggregates=[Aggregate("NEWEST", lambda _: fold), Aggregate("SEEN", lambda _: tally)],
        functions=[Function("same", lambda _: (Type.STRING, step))],
    )


def run(values, step):
    driver = Driver(PLAN, catalog=plugins(step))
    for second in range(0, 60, 3):
        keys = [f"k{n}" for n in range(second % 7 * 4 + 1)]
        # Some are out of order.
        times = [(second - n % 3 * 2) * SECOND for n in range(len(keys))]
        columns = [keys, times, *([value] * len(keys) for value in values)]
        driver.engine.feed("s", Batch(keys, times, [second * SECOND] * len(keys), columns))
        driver.feed([]).advance(second).checkpoint()
        if second == 45:
            store(driver, ("RULE r ON s WHEN MAX(price : 4) > 0 DO ALERT 'log'",))
    return driver


@pytest.mark.parametrize("failure", [None, KeyError, KeyboardInterrupt])
def test_an_engine_that_has_gone_holds_no_value(failure):
    values = "".join(["some", "text"]), Decimal("1.5"), [1.0, 2.0]
    before = list(map(sys.getrefcount, values))
    for period in range(101, 109) if failure is KeyboardInterrupt else [7]:
        calls = iter(range(1, 10**9))

        def step(value, calls=calls, period=period):
            if failure and not next(calls) % period:
                raise failure
            return value

        if failure is KeyboardInterrupt:
            with pytest.raises(KeyboardInterrupt):
                run(values, step)
        else:
            assert run(values, step).firings
    _sketches._hash.cache_clear()  # It remembers recent values on purpose.
    for _ in range(3):  # What a table lets go of as it is freed may be a cycle too.
        gc.collect()
    assert list(map(sys.getrefcount, values)) == before


@pytest.mark.parametrize("holder", ["step", "struct"])
def test_a_counter_lives_as_long_as_what_adds_to_it(holder):
    """Kernels have only its address. If it went with the planner, an overflow would write to freed memory."""
    program, count = Program(), Count()
    program.add(add_one, count if holder == "step" else Count())
    function = PythonFunction(no_results=count if holder == "struct" else None)
    counter = weakref.ref(count)
    del count
    gc.collect()
    assert counter() is not None
    del program, function
    gc.collect()
    assert counter() is None
