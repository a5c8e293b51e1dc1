"""Plugins that aren't Tocsin's own."""

from collections import Counter
from types import ModuleType

import pytest

from tests.support.driver import READINGS, Driver, readings
from tocsin.bootstrap.registry import load_catalog
from tocsin.common.errors import RunError
from tocsin.language.errors import PlanError
from tocsin.plugin import (
    Action,
    Aggregate,
    Fold,
    Function,
    Kind,
    Needs,
    Offset,
    Over,
    Parameter,
    Sketch,
    Span,
    Tally,
    Type,
    hookimpl,
)


def catalog(**offers):
    plugin = ModuleType("outsider")
    for kind, items in offers.items():
        setattr(plugin, f"register_{kind}", hookimpl(lambda items=items: items))
    return load_catalog(extra=[plugin])


class Ticket(Action):
    """Adds up an expression for each key, and reports the episode's end and the records around it."""

    name = "Ticket"
    parameters = (Parameter("queue", Kind.TEXT),)
    options = (Parameter("cost", Kind.EXPRESSION),)
    alerts = True

    def prepare(self, call):
        return Needs(history=Span(call.stream, Offset(-1), Offset(2)), target=call.arguments["queue"])

    def fire(self, call, context):
        context.state = total = (context.state or 0) + context.values["cost"]
        context.emit(call.arguments["queue"], {"total": total})
        context.remember(call.arguments["queue"])
        context.capture("around", memo=total)

    def resolve(self, memo, context):
        context.emit(memo, "closed")

    def captured(self, name, memo, capture, outbox):
        outbox.write_file(f"{name}-{memo:g}.txt", " ".join(f"{r[-1]:g}" for r in capture.records).encode())


TICKETS = READINGS + "RULE r ON s WHEN v > 0 DO TICKET 'ops' COST (v * 10)"


def test_an_action_keeps_state_captures_and_resolves_through_restarts():
    driver = Driver(TICKETS, catalog=catalog(actions=[Ticket()]))
    for record in [*readings([-1, 1, 5, 0, 2, -3]), ("b", 6, 4)]:
        driver.feed([record]).restart()
    assert [effect[1:] for effect in driver.effects] == [
        ("Ticket", "ops", payload) for payload in ({"total": 10}, "closed", {"total": 30}, "closed", {"total": 40})
    ]
    assert driver.files == {"around-10.txt": b"-1 1 5", "around-30.txt": b"0 2 -3"}


def test_an_open_episode_needs_its_plugin_to_stay_installed():
    before = Driver(TICKETS, catalog=catalog(actions=[Ticket()])).feed(readings([1])).restart()
    after = Driver(READINGS)
    after.store = before.store
    with pytest.raises(RunError, match="action Ticket: install its plugin again"):
        after.restart()


@pytest.mark.parametrize(
    ("misdeed", "message"),
    [
        (lambda context: 1 / 0, "ZeroDivisionError"),
        (lambda context: context.write_file("../x", b""), "not a path inside the dump store"),
        (lambda context: context.remove_file("/x"), "not a path inside the dump store"),
        (lambda context: context.set_variable("n", 1), "not one of the action's arguments"),
        (lambda context: context.capture("x"), "asked for no history"),
        (lambda context: context.emit("x", object()), "TypeError"),
    ],
)
def test_an_action_that_asks_for_the_impossible_fails(misdeed, message):
    class Broken(Action):
        name = "BROKEN"

        def fire(self, call, context):
            misdeed(context)

    driver = Driver(READINGS + "VAR n = 0 RULE r ON s WHEN v DO BROKEN", catalog=catalog(actions=[Broken()]))
    [failed] = driver.feed(readings([1])).failed_actions
    assert failed.reason.startswith("the action BROKEN failed: for the rule r, it raised ")
    assert message in failed.reason


def test_two_plugins_may_not_claim_one_name():
    class Rival(Ticket):
        name = "dump"

    with pytest.raises(RunError, match=r"actions\.dump and outsider both have dump among their actions"):
        catalog(actions=[Rival()])


def test_a_function_is_not_called_for_null_and_may_have_no_result():
    inverse = Function("inverse", lambda types: (Type.DOUBLE, lambda x: 1 / x))
    driver = Driver(READINGS + "SELECT INVERSE(v) AS w STREAM d FROM s", catalog=catalog(functions=[inverse]))
    assert driver.feed(readings([4, None, 0, 1e-320])).column("d", "w") == [0.25, None, None, None]
    assert driver.counts.total() == 2


def test_an_aggregate_gets_its_values_in_order_through_restarts():
    class Smallest(list):
        add = list.append

        def result(self):
            return min(self, default=None)

    aggregates = [
        Aggregate("JOINED", lambda _: Fold(Type.STRING, lambda a, b: a + b, lift="{:g}".format)),
        Aggregate("SMALLEST", lambda _: Tally(Type.DOUBLE, Smallest)),
    ]
    plan = READINGS + "SELECT joined(v : 3) AS text, smallest(v : 2s) AS least STREAM d FROM s"
    driver = Driver(plan, catalog=catalog(aggregates=aggregates))
    for record in readings([1, 2, 3, None, 5, 6]):
        driver.feed([record]).restart()
    assert driver.column("d", "text") == [None, None, "123", "23", "35", "56"]
    assert driver.column("d", "least") == [1, 1, 2, 3, 5, 5]


class Pairs:
    """Counts the different pairs. It is a bag and a summariser, and needs values that it can hash."""

    def __init__(self, saved=None):
        self.counts = Counter({tuple(pair): count for pair, count in saved or ()})

    def add(self, pair):
        self.counts[pair] += 1

    def remove(self, pair):
        self.counts[pair] -= 1

    def result(self):
        return len(+self.counts)

    def save(self):
        return list(self.counts.items())


@pytest.mark.parametrize(
    ("rest", "expected"),
    [(" : 3s) AS n STREAM d FROM s", [1, 1, 1, 2, 2]), (") AS n STREAM d FROM s GROUP BY k EVERY 1m", [3])],
)
def test_an_aggregate_of_two_values_gets_tuples_after_a_restore_too(rest, expected):
    def bind(operands):
        assert (operands.type, operands.others, operands.constants) == (Type.STRING, [Type.DOUBLE], [7])
        return Sketch(Type.BIGINT, Pairs) if operands.over is Over.PERIOD else Tally(Type.BIGINT, Pairs)

    plugins = catalog(aggregates=[Aggregate("PAIRS", bind, values=(0, 2))])
    driver = Driver(f"{READINGS} SELECT PAIRS(k, 7, v{rest}", catalog=plugins)
    for record in readings([1, 1, None, 2, 3]):
        driver.feed([record]).restart()
    assert driver.finish().column("d", "n") == expected


def test_a_call_needs_all_of_an_aggregates_values():
    plugins = catalog(aggregates=[Aggregate("PAIRS", lambda operands: Tally(Type.BIGINT, Pairs), values=(0, 1))])
    with pytest.raises(PlanError, match="at least 2 arguments"):
        Driver(f"{READINGS} SELECT PAIRS(v : 2) STREAM d FROM s", catalog=plugins)


def test_a_fold_that_fades():
    def bind(operands):
        def add(older, newer):
            return newer[0], older[1] * 0.5 ** ((newer[0] - older[0]) / operands.width) + newer[1]

        return Fold(Type.DOUBLE, add, finish=lambda total, count: total[1], timed=True, fades=True)

    driver = Driver(
        f"{READINGS} SELECT HEAT(v : 1) AS n STREAM d FROM s", catalog=catalog(aggregates=[Aggregate("HEAT", bind)])
    )
    assert driver.feed(readings([8, 2])).restart().feed(readings([None, 1], 2)).column("d", "n") == [8, 6, 6, 2.5]
