import json
import math

import pytest

from tests.support.command import ROOT
from tests.support.driver import built_in
from tests.support.messages import decode, decoder
from tests.support.riemann import NOW, PLAN, Indexed, attributes, records
from tocsin.diagnostics.summary import Summary
from tocsin.language.check.plan import check
from tocsin.server.riemann.events import record_of, why_unreadable
from tocsin.server.riemann.wire import Msg


def test_the_stored_form_is_the_documented_one():
    fields = {"state": "ok", "metric_f": 0.21, "tags": ["web"], "time": 1740830400, "ttl": 30}
    [event] = Msg(events=[{"host": "web-1", "service": "http", "attributes": attributes(region="eu")} | fields]).events
    page = (ROOT / "docs/internals/formats.md").read_text()
    key, value = record_of(event, 0)
    assert f"`{key.decode()}`" in page and f"\n{value.decode()}\n" in page


def test_time_micros_is_field_10_and_text_need_not_be_utf_8():
    # The fields are time = 1, time_micros = 5,000,001, and a host of two bytes.
    [event] = Msg.FromString(bytes.fromhex("320b" + "0801" + "50c196b102" + "220261ff")).events
    value = json.loads(record_of(event, 0)[1])
    assert (value["time"], value["host"]) == ("1970-01-01T00:00:05.000001Z", "a\ufffd")


def read(**event):
    """The record that the example's plan makes of an event."""
    [(key, record)] = Indexed(PLAN).send(event).driver.streams["events"]
    return dict(zip(("host", "service"), key, strict=True)) | record


def test_a_plan_reads_what_was_sent():
    bare = read()
    assert (bare["host"], bare["service"], bare["time"], bare["ttl"], bare["state"]) == ("", "", NOW * 10**6, 60, None)
    assert read(time=5, time_micros=NOW * 10**6 - 1)["time"] == NOW * 10**6 - 1
    assert read(time=5)["time"] == 5 * 10**6
    assert read(metric_sint64=3, metric_d=2, metric_f=1)["metric"] == 3
    assert read(metric_d=2, metric_f=1)["metric"] == 2
    assert read(metric_f=0.1)["metric"] == 0.1
    assert read(metric_sint64=2**62 + 1)["metric"] == 2.0**62
    assert read(metric_f=math.nan)["metric"] is None
    assert [read(ttl=ttl)["ttl"] for ttl in (0.1, -5, math.nan, math.inf)] == [0.1, 0, 60, 3660 * 86_400]


def test_a_plan_with_no_time_takes_the_last_event_whatever_its_clock_says():
    clocks = {"a": 0, "b": NOW + 30, "c": NOW + 2 * 86_400, "d": NOW * 1000, "e": NOW}
    index = Indexed(PLAN).send(
        *({"host": host, "time": time} for host, time in clocks.items()), {"host": "e", "time": NOW - 9, "state": "x"}
    )
    assert index.hosts("true") == "abcde" and index.hosts("state") == "e"
    assert not index.driver.firings


def test_no_standard_field_is_said_to_be_missing():
    fields, summary = "state STRING, description STRING, metric DOUBLE, tags STRING[], rack STRING", Summary()
    decode(decoder(fields, summary=summary), [value for _, value in records({})] * 100)
    assert [warning.split(";")[0] for warning in summary.warnings] == [
        "the field s.rack is missing from 100 of 100 records"
    ]


def test_attributes_change_no_standard_field_and_delete_nothing():
    names = ("host", "service", "state", "metric", "time", "ttl", "tags", "schema", "payload", "before", "after")
    given = attributes(**dict.fromkeys(names, "{}"), source="{}", __deleted="true", op="d")
    [event] = Indexed(PLAN).send({"host": "a", "attributes": given}).events("true")
    assert {field.name for field, _ in event.ListFields()} == {"host", "time", "time_micros", "ttl"}
    assert (event.host, event.time, event.ttl) == ("a", NOW, 60)


@pytest.mark.parametrize("timed", ["", " TIME time"])
def test_each_event_expires_by_its_own_ttl(timed):
    index = Indexed(PLAN.replace("'riemann'", f"'riemann'{timed}"))
    index.send({"host": "a", "ttl": 900}, {"host": "b"}, {"host": "c", "ttl": 200}, {"host": "d"})
    index.send({"host": "a", "ttl": 5}, {"host": "d", "state": "expired", "ttl": 100})
    assert index.hosts("true") == "abc"
    for seconds, alive in ((1, "abc"), (5, "abc"), (6, "bc"), (60, "bc"), (61, "c"), (201, "")):
        index.driver.advance(NOW + seconds)
        assert index.commit().hosts("true") == alive
    assert [(firing.rule, firing.key["host"]) for firing in index.driver.firings] == [("silent", h) for h in "dabc"]


@pytest.mark.parametrize(
    ("declared", "reason"),
    [
        ("service STRING KEY, host STRING KEY STREAM s TOPIC 't'", ""),
        ("node STRING KEY PATH 'host', service STRING KEY STREAM s TOPIC 't'", ""),
        ("host STRING STREAM s TOPIC 't'", ""),
        ("host STRING KEY STREAM s TOPIC 'other'", ""),
        ("host STRING KEY, service STRING STREAM s TOPIC 't'", "keyed by host and service"),
        ("host STRING KEY, service STRING KEY, region STRING KEY STREAM s TOPIC 't'", "keyed by host and service"),
        ("host STRING KEY, service STRING KEY STREAM s TOPIC 't' FORMAT AVRO", "written as JSON"),
    ],
)
def test_a_plan_that_would_misread_events_is_noticed(declared, reason):
    found = why_unreadable(check(f"DECLARE {declared}", built_in()), "t")
    assert reason in found if reason else found is None
