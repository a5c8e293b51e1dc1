"""A plugin that fails on one record costs one value, whatever the batches and restarts."""

import json
import logging
import sys
from datetime import UTC, datetime

import numpy as np
import pytest

from tests.bootstrap.test_registry import boom, plugin
from tests.support.driver import Driver
from tests.support.messages import arrived
from tests.support.queried import Queried
from tocsin.bootstrap.registry import load_catalog
from tocsin.diagnostics.summary import Summary
from tocsin.kafka.inputs.decoding import SourceDecoder
from tocsin.language.check.plan import check
from tocsin.plugin import (
    Action,
    Aggregate,
    Decoded,
    DocumentFormat,
    Field,
    Fold,
    Format,
    Function,
    Kind,
    Mode,
    Needs,
    Offset,
    Parameter,
    Sketch,
    Span,
    Tally,
    Type,
)
from tocsin.testing import run_plan

DECLARE = "DECLARE k STRING KEY, ts TIMESTAMP, v BIGINT STREAM s TOPIC 't' TIME ts\n"
BAD = 1000
VALUES = [1, 2, BAD, 4, 8, 16]


def run(text, values=VALUES, **offers):
    records = [{"k": "a", "ts": f"2025-01-01T00:00:{n:02}Z", "v": v} for n, v in enumerate(values)]
    return run_plan(DECLARE + text, {"s": records}, [plugin(**offers)])


def in_every_way(text, records, **offers):
    """Gives a driver for one batch, one with a commit after each record, and one with a restart after each."""
    catalog = load_catalog([plugin(**offers)])
    whole, committed, restarted = (Driver(DECLARE + text, catalog=catalog) for _ in range(3))
    for record in records:
        restarted.feed([record]).restart()
    return [whole.feed(records).finish(), committed.feed(records, batch=1, commit=True).finish(), restarted.finish()]


def panic(*_):
    """As a library that is written in Rust does."""
    raise type("PanicException", (BaseException,), {})("index out of bounds")


def of_one_key(values):
    return [("a", n, v) for n, v in enumerate(values)]


@pytest.mark.parametrize(
    ("type", "good", "bad"),
    [
        (Type.BIGINT, 7, boom),
        (Type.BIGINT, 7, sys.exit),
        (Type.BIGINT, 7, panic),
        (Type.BIGINT, 7, lambda v: 1.5),
        (Type.BIGINT, 7, bool),
        (Type.BIGINT, 7, lambda v: np.timedelta64(v, "ns")),
        (Type.DOUBLE, 0.5, str),
        (Type.STRING, "x", int),
        (Type.STRING, "x", lambda v: "\ud800"),
        (Type.BOOLEAN, True, lambda v: [v]),
        (Type.TIMESTAMP, None, lambda v: datetime.now(UTC)),
    ],
)
def test_a_function_gives_null(type, good, bad, caplog):
    odd = Function("odd", lambda _: (type, lambda v: bad(v) if v == BAD else good))
    result = run("SELECT odd(v) AS w STREAM d FROM s", functions=odd)
    assert [record["w"] for record in result.streams["d"]] == [good, good, None, good, good, good]
    assert result.failures == {"function odd": 1}
    [line] = caplog.messages
    assert line.startswith("the function odd failed at ")
    assert '<s>:3 (key {"k":"a"}, time 2025-01-01T00:00:02Z): it ' in line


def test_ctrl_c_in_a_plugin_is_no_failure_of_its_own():
    def interrupted(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run("SELECT odd(v) STREAM d FROM s", functions=Function("odd", lambda _: (Type.BIGINT, interrupted)))


def test_the_log_is_not_flooded_and_all_are_counted(caplog):
    result = run("SELECT odd(v) STREAM d FROM s", range(50), functions=Function("odd", lambda _: (Type.BIGINT, boom)))
    assert result.failures == {"function odd": 50}
    assert len(caplog.messages) == 10


def test_the_offset_is_right_after_bad_records_and_in_a_timer_there_is_none():
    odd = Function("odd", lambda _: (Type.BIGINT, lambda v, expired: boom() if v == BAD else v))
    text = DECLARE + "INDEX latest ON s TTL 1s RULE r ON latest WHEN odd(v, expired) < 0 DO ALERT 'log'"
    driver = Driver(text, catalog=load_catalog([plugin(functions=odd)]))
    values = [b"junk", {"ts": 1_700_000_000, "v": 1}, {"ts": 1_700_000_000, "v": BAD}, {"ts": 1_700_000_009, "v": 1}]
    batch, *_ = SourceDecoder(driver.plan.sources[0]).decode(arrived(values, [b"a", b"a", b"b", b"c"]))
    driver.engine.feed("s", batch)
    assert [where for _, where in driver.engine.outputs.take().failures.examples] == [
        'at t partition 2 offset 2 (key {"k":"b"}, time 2023-11-14T22:13:20Z)',
        'in s, partition 0 (key {"k":"b"})',
    ]


class Adder:
    """It has changed its total by the time that it raises."""

    def __init__(self, total=None):
        self.total = total or 0

    def add(self, value):
        self.total += value
        if value == BAD:
            boom()

    def remove(self, value):
        self.total -= value

    def result(self):
        return self.total

    save = result


class Unsavable(Adder):
    def save(self):
        return object() if self.total % 2 else self.total


def add_in_place(older, newer):
    older[0] += newer[0]
    return boom() if newer[0] == BAD else older


SUMS = {
    "lift": Fold(Type.BIGINT, int.__add__, lift=lambda v: boom() if v == BAD else v),
    "combine": Fold(Type.BIGINT, lambda a, b: boom() if b == BAD else a + b),
    "bag": Tally(Type.BIGINT, Adder),
}
SUMS_OF_PERIODS = SUMS | {
    "sketch": Sketch(Type.BIGINT, Adder),
    "a sketch that can't always be saved": Sketch(Type.BIGINT, Unsavable),
    "a partial result that can't be saved": Fold(Type.BIGINT, int.__add__, lambda v: object() if v == BAD else v),
    "in place": Fold(Type.BIGINT, add_in_place, lambda v: [v], lambda total, count: total[0]),
}


@pytest.mark.parametrize("kind", SUMS)
def test_a_window_and_a_live_group_go_on_without_the_value(kind):
    odd = Aggregate("ODD", lambda _: SUMS[kind])
    text = "SELECT ODD(v : 3) AS few, ODD(v : 1h) AS all STREAM d FROM s"
    for driver in in_every_way(text, of_one_key(VALUES), aggregates=odd):
        assert driver.column("d", "few") == [None, None, None, 6, 12, 28]
        assert driver.column("d", "all") == [1, 3, None, 7, 15, 31]
    text = "INDEX latest ON s TTL 1h SELECT 1 AS one, ODD(v) AS total STREAM d FROM latest GROUP BY one"
    records = [("a", 0, 1), ("b", 1, 2), ("b", 2, BAD), ("c", 3, 4), ("b", 4, 8)]
    for driver in in_every_way(text, records, aggregates=odd):
        assert driver.column("d", "total") == [1, 3, 1, 5, 13]


@pytest.mark.parametrize("kind", SUMS_OF_PERIODS)
def test_a_period_goes_on_without_the_value(kind):
    odd = Aggregate("ODD", lambda _: SUMS_OF_PERIODS[kind])
    text = "SELECT ODD(v) AS total STREAM d FROM s GROUP BY k EVERY 1m"
    for driver in in_every_way(text, of_one_key(VALUES), aggregates=odd):
        assert driver.column("d", "total") == [31]


def test_a_fold_that_fails_on_partial_results_is_null_until_those_have_left():
    odd = Aggregate("ODD", lambda _: Fold(Type.BIGINT, lambda a, b: boom() if b == 5 else a + b))
    values = [1, 1, 2, 3, 7, 7, 7, 7, 7]
    text = "SELECT ODD(v : 3) AS total STREAM d FROM s"
    first, *others = (driver.column("d", "total") for driver in in_every_way(text, of_one_key(values), aggregates=odd))
    assert others == [first, first]
    assert (first[3], first[-1]) == (None, 21)
    assert all(total in (None, sum(values[n - 2 : n + 1])) for n, total in enumerate(first))


@pytest.mark.parametrize("finish", [boom, panic, str])
def test_a_result_that_fails_is_null(finish, caplog):
    odd = Fold(Type.BIGINT, max, finish=lambda most, count: finish(most) if most == BAD else most)
    text = "SELECT ODD(v : 1) AS most STREAM d FROM s SELECT ODD(v) AS most STREAM g FROM s GROUP BY k EVERY 2s"
    result = run(text, aggregates=Aggregate("ODD", lambda _: odd))
    assert [record["most"] for record in result.streams["d"]] == [1, 2, None, 4, 8, 16]
    assert [record["most"] for record in result.streams["g"]] == [2, None, 16]
    assert result.failures == {"aggregate ODD": 2}
    assert 'failed in g (key {"k":"a"}, time 2025-01-01T00:00:02Z)' in caplog.text


class Busy(Action):
    """It asks for everything that an action can, and only then raises."""

    name = "BUSY"
    parameters = (Parameter("variable", Kind.VARIABLE),)

    def prepare(self, call):
        return Needs(history=Span(call.stream, Offset(0), Offset(1)), target="desk")

    def fire(self, call, context):
        value = context.firing.record["v"]
        context.state = np.int64((context.state or 0) + 1)
        context.set_variable(call.arguments["variable"], np.int32(value))
        context.annotate("busy", "yes")
        context.emit("desk", context.state)
        context.write_file(f"fired-{value}", b"")
        context.capture(f"captured-{value}", value)
        if value == BAD:
            boom()

    def captured(self, name, memo, capture, outbox):
        outbox.write_file(name, b"")
        if memo == 4:
            boom()


def test_an_action_that_raises_leaves_no_trace_and_the_others_run():
    text = "VAR last = 0 SELECT v, ?last AS before STREAM d FROM s RULE r ON d WHEN v EACH DO BUSY ?last, ALERT 'log'"
    for driver in in_every_way(text, of_one_key([1, BAD, 4]), actions=Busy()):
        assert [payload for _, action, _, payload in driver.effects if action == "BUSY"] == [1, 2]
        assert [action for _, action, _, _ in driver.effects].count("ALERT") == 3
        assert driver.column("d", "before") == [0, 1, 1]
        assert ["busy" in firing.annotations for firing in driver.firings] == [True, False, True]
        assert sorted(driver.files) == ["captured-1", "fired-1", "fired-4"]
        failed = [(str(each.address), each.firing.record["v"]) for each in driver.failed_actions]
        assert failed == [("BUSY desk", BAD), ("BUSY", 4)]


def test_an_end_that_raises_leaves_the_other_actions_ends():
    class Forgetful(Action):
        name = "FORGETFUL"

        def fire(self, call, context):
            context.remember(None)

    result = run("RULE r ON s WHEN v = 2 DO FORGETFUL, ALERT 'log'", actions=Forgetful())
    assert [effect.firing.status for effect in result.effects] == ["firing", "resolved"]
    assert result.failures == {"action FORGETFUL": 1}


class Numbers(Format):
    name = "NUMBERS"

    def prepare(self, payloads):
        if b"raise" in payloads:
            boom()

    def decoder(self, fields):
        def decode(payloads):
            if b"short" in payloads:
                return Decoded([[]])
            return Decoded([["text" if p == b"text" else {b"1": 1, b"2": np.int16(2)}[p] for p in payloads]])

        return decode

    def encoder(self, fields):
        return lambda record: {1: b"1", 2: "2"}[record[0]]


def decode(format, declaration, payloads):
    [source] = check(f"DECLARE k STRING KEY, {declaration}", load_catalog([plugin(formats=format)])).sources
    batch, refused, _ = SourceDecoder(source, summary=(summary := Summary())).decode(arrived(payloads))
    return batch.columns[1], refused, summary


def test_a_format_loses_only_the_payloads_that_it_fails_on(caplog):
    payloads = [b"1", b"raise", b"2", b"text", b"short", b"1"]
    with caplog.at_level(logging.ERROR):
        values, refused, summary = decode(Numbers(), "v BIGINT STREAM s TOPIC 't' FORMAT NUMBERS", payloads)
    assert (values, list(refused)) == ([1, 2, None, 1], [1, 4])
    assert "the format NUMBERS failed: it raised KeyError" in refused[1]
    assert summary.plugin_failures == {"format NUMBERS": 3}
    assert [line.partition(":")[0] + ":" for line in caplog.messages] == [
        f'the format NUMBERS failed at t partition 2 offset {offset} (key {{"k":' for offset in (1, 3, 4)
    ]


@pytest.mark.parametrize(
    ("type", "given", "expected"),
    [
        ("TIMESTAMP[] ZONE '+01:00'", ["1970-01-01 01:00:01", None], [1_000_000, None]),
        ("STRING[]", ["a", None], ["a", None]),
        ("STRING[]", ["\ud800"], None),
        ("MAP", {"a": "b", "c": None}, {"a": "b", "c": None}),
        ("MAP", {"\ud800": "b"}, None),
        ("MAP", {"a": "\ud800"}, None),
    ],
    ids=range(6),
)
def test_a_format_may_give_lists_and_maps_that_can_be_saved(type, given, expected):
    class Plain(DocumentFormat):
        name, encoder, document = "PLAIN", boom, staticmethod(json.loads)

    payload = json.dumps({"v": given}).encode()
    values, _, summary = decode(Plain(), f"v {type} STREAM s TOPIC 't' FORMAT PLAIN", [payload])
    assert (list(values), bool(summary.plugin_failures)) == ([expected], expected is None)


def test_a_format_of_documents_keeps_the_items_of_the_other_payloads():
    class Lists(DocumentFormat):
        name, encoder = "LISTS", boom

        def document(self, payload):
            return {"items": [{"v": np.float32(v)} for v in json.loads(payload)["values"]]}

    payloads = [{"values": []}, {"values": [1, 2]}, {}, {"values": [3]}, {}]
    values, refused, summary = decode(Lists(), "v DOUBLE STREAM s TOPIC 't' FORMAT LISTS EXPLODE 'items'", payloads)
    assert (values, list(refused), summary.plugin_failures) == ([1, 2, 3], [2, 4], {"format LISTS": 2})


def test_an_encoder_that_fails_refuses_the_record():
    encode = load_catalog([plugin(formats=Numbers())]).formats["NUMBERS"].encoder([Field("v", Type.BIGINT)])
    assert encode([1]) == b"1"
    for record, reason in ([2], "not bytes"), ([3], "KeyError"):
        with pytest.raises(ValueError, match=reason):
            encode(record)


@pytest.mark.parametrize(
    ("type", "value", "shown"),
    [
        (Type.DOUBLE, np.float64(0.25), 0.25),
        (Type.DOUBLE, np.float32(0.5), 0.5),
        (Type.DOUBLE, np.longdouble(2), 2.0),
        (Type.DOUBLE, np.int64(3), 3.0),
        (Type.BIGINT, np.uint8(200), 200),
        (Type.BIGINT, np.array(5), 5),
        (Type.BIGINT, np.uint64(2**64 - 1), None),
        (Type.DOUBLE, np.float32("nan"), None),
        (Type.BOOLEAN, np.float64(2) > 1, True),
        (Type.STRING, np.str_("x"), "x"),
        (Type.TIMESTAMP, np.datetime64("2025-03-01T12:00:00", "ns"), "2025-03-01T12:00:00Z"),
    ],
)
def test_numpy_scalars_are_values(type, value, shown):
    text = "SELECT f(v) AS w STREAM d FROM s SELECT A(v) AS w STREAM g FROM s GROUP BY k EVERY 1m"
    fold = Fold(type, lambda a, b: (np.int64(a[0] + b[0]),), lambda v: (np.int64(v),), lambda total, count: value)
    offers = {
        "functions": Function("f", lambda _: (type, lambda v: value)),
        "aggregates": Aggregate("A", lambda _: fold),
    }
    result = run(text, [1, 2], **offers)
    assert [repr(result.streams[name][0]["w"]) for name in "dg"] == [repr(shown)] * 2
    assert not result.failures


def test_a_query_gives_null_and_a_failing_mode_ends_only_its_own_listener():
    odd = Function("odd", lambda _: (Type.BIGINT, lambda v: boom() if v == BAD else v))
    total = Aggregate("TOTAL", lambda _: SUMS["combine"])
    catalog = load_catalog([plugin(functions=odd, aggregates=total, modes=Mode("broken", list))])
    app = Queried(DECLARE + "INDEX latest ON s TTL 1h", catalog=catalog).commit(("a", 0, 1))
    query = "SELECT k, odd(v) FROM latest ORDER BY k"
    broken, sound = app.listen(query, "broken"), app.listen(query)
    app.commit(("b", 1, BAD), ("c", 2, 4))
    sound.read()
    assert sorted(sound.rows) == app.rows(query) == [("a", 1), ("b", None), ("c", 4)]
    assert app.rows("SELECT TOTAL(v) FROM latest") == [(5,)]
    assert "the mode broken failed: it raised AttributeError" in broken.read()[-1]["message"]
