"""Queries mean what they do in Riemann and in Mirabelle."""

import base64
import random
import re

import pytest

from tests.support.riemann import NOW, PLAN, Indexed, attributes
from tocsin.common.errors import UsageError
from tocsin.server.queries.views import View

KEYED = "DECLARE host STRING KEY, service STRING KEY, {} STREAM events TOPIC 't'\nINDEX latest ON events"


@pytest.fixture(scope="module")
def index():
    return Indexed(PLAN).send(
        {"host": "a", "service": "disk /var", "state": "ok", "metric_d": 0.5, "tags": ["web", "eu"], "time": NOW - 9},
        {"host": "b", "service": "disk_io", "state": "critical", "metric_sint64": -20, "tags": ["db"], "ttl": 300},
        {"host": "c", "service": "bar", "metric_f": 12.1, "attributes": attributes(region="eu", rack="7")},
        {"host": "d", "description": 'it\'s "100%"\n\\ 辻😀', "metric_d": 0},
        {"host": "e", "service": "bar"},
    )


RIEMANN = {
    "true": "abcde",
    "false": "",
    "nil": "",
    "null": "",
    'state = "ok"': "a",
    '"ok" = state': "a",
    'state != "ok"': "bcde",
    'not state = "ok"': "bcde",
    "state": "ab",
    "metric": "abcd",
    "state = nil": "cde",
    "state != null": "ab",
    "service = nil": "d",
    "tags = nil": "cde",
    "state = description": "ce",
    'host = "a" and service = "disk /var"': "a",
    'host = "a" and (service = "bar" and true)': "",
    'service = "bar" and (host = "c" or host = "a") and region = "eu"': "c",
    'service = "bar" and not (host = "c" and region = "eu")': "e",
    'service = ""': "",
    "state = 1": "",
    "state != 1": "abcde",
    "state = true": "",
    'metric = "0.5"': "",
    "state > 2": "",
    "metric > 0": "ac",
    "metric>0": "ac",
    "not metric > 0": "bde",
    "metric >= -20 and metric <= 0": "bd",
    "metric < -1.2e1": "b",
    "metric < 1E2": "abcd",
    "metric = -20": "b",
    "metric = -20N": "b",
    "metric = 12.1": "c",
    "metric_f > 2.0": "c",
    "metric < Infinity and metric > -Infinity": "abcd",
    "metric >= NaN or metric <= NaN": "",
    "metric < 99999999999999999999999": "abcd",
    "ttl = 300": "b",
    "ttl = 60": "acde",
    f"time < {NOW}": "a",
    f"time = {NOW}": "bcde",
    'service =~ "disk%"': "ab",
    'service =~ "disk_%"': "b",
    'service =~ "isk%"': "",
    'service =~ "b.r"': "",
    'not service =~ "%"': "d",
    'metric =~ "%"': "",
    'service ~= "is+k"': "ab",
    r'service ~= "^\\w+$"': "bce",
    r'service ~= "^\w+$"': "bce",
    'tagged "web"': "a",
    'tagged "we"': "",
    'not tagged "web"': "bcde",
    'region = "eu"': "c",
    'rack = "7"': "",  # The plan lacks it.
    "rack = nil": "abcde",
    'rack != "7"': "abcde",
    "notes = nil and order = nil and tagged_by = nil and a.b-c = nil and trueish = nil": "abcde",
    'not host = "a" and host = "b"': "b",
    'host = "a" or host = "b" and host = "c"': "a",
    'not host = "a" or host = "a" and metric > 0': "abcde",
    'not ((host = "a" or host = "b") and metric > 0)': "bcde",
    r'description = "it' + "'" + r's \"100%\"\n\\ 辻\ud83d\ude00"': "d",
    "host = \"a' OR 'x' = 'x\"": "",
    " or ".join(f'host = "{n}"' for n in [*range(450), "e"]): "e",
    "not " * 64 + "state": "ab",
}
MIRABELLE = {
    "[:always-true]": "abcde",
    '[:and [:> :metric 10] [:= :service "bar"]]': "c",
    '[:or [:neg? :metric], [:and [:= :service "bar"] [:nil? :metric]]] ; A comment.': "be",
    "[:and]": "abcde",
    "[:or]": "",
    "[:pos? :metric]": "ac",
    "[:zero? :metric]": "d",
    "[:<= :metric 0.5]": "abd",
    "[:< :metric 1 0]": "",
    "[:not-nil? :state]": "ab",
    '[:not= :state "ok"]': "bcde",
    "[:= :state nil]": "cde",
    '[:contains :tags "eu"]': "a",
    '[:absent :tags "eu"]': "bcde",
    "[:contains :tags 1]": "",
    '[:= :tags ["web" "eu"]]': "a",
    '[:regex :service "disk"]': "",
    '[:regex :service "disk.*|b"]': "ab",
    '[:= [:attributes :region] "eu"]': "c",
    "[:nil? [:a :b :c]]": "abcde",
}


def test_riemanns_language(index):
    assert {query: index.hosts(query) for query in RIEMANN} == RIEMANN


def test_mirabelles_clauses_plain_and_in_base64(index):
    for spelt in (str, lambda clause: base64.encodebytes(clause.encode()).decode()):
        assert {clause: index.hosts(spelt(clause)) for clause in MIRABELLE} == MIRABELLE
    assert index.hosts("WzphbmQgWzo+IDptZXRyaWMgMTBdIFs6PSA6c2VydmljZSAiYmFyIl1d") == "c"


MISTAKES = {
    "": "parse error: the query ends too soon",
    "state = ": "parse error: the query ends too soon",
    "state = 'ok'": "parse error: line 1, column 9: unexpected \"'ok'\"",
    'state = "ok" AND true': "column 14: unexpected 'AND true'",
    'host ~= "(?=a)"': "no pattern that RE2 takes",
    'missing ~= "("': "no pattern that RE2 takes",
    '[:regex :host "a)|(b"]': "no pattern that RE2 takes",
    "[:nill? :host]": "did you mean :nil?",
    '[:= "host" "a"]': ":= takes a field and a value",
    "[:> :metric]": ":> takes a field and a value",
    "[:= :state :ok]": "a value is a text in double quotes",
    "[[:> :metric 10]]": "a condition starts with its operator",
    "[:and [:> :metric 10]": "the query ends too soon",
    "not " * 2000 + "true": "nests at most 64 deep",
    "[:or " * 1300 + "]" * 1300: "nests at most 64 deep",
    "true" + " " * 8189: "a query is at most 8 KiB",
}


def test_a_mistake_is_named(index):
    for query, message in MISTAKES.items():
        with pytest.raises(UsageError, match=re.escape(message)):
            index.events(query)


def test_a_query_for_one_host_runs_its_condition_on_no_other(index, monkeypatch):
    scanned, scan = [], View.scan
    monkeypatch.setattr(View, "scan", lambda view, rows, turn: (scanned.append(len(rows)), scan(view, rows, turn)))
    assert index.hosts('metric and ("bar" = service and host = "c")') == index.hosts('[:= :host "c"]') == "c"
    assert scanned == [1, 1]


def test_any_query_gets_an_answer_or_a_clear_error():
    plan = KEYED.format("""tags BIGINT[], state BOOLEAN, metric DECIMAL, ttl RATIONAL, time BIGINT, at TIMESTAMP,
        pair DOUBLE[2], labels MAP, ratios RATIONAL[], secret INTEGER MASK""")
    texts = attributes(at="2025-01-01", pair="[1, 2]", labels='{"a": "b"}', ratios="[1]", secret="4")
    index = Indexed(plan).send({"host": "a", "state": "true", "metric_d": 2, "tags": ["1"], "attributes": texts}, {})
    names = ["host", "tags", "state", "metric", "ttl", "time", "at", "pair", "labels", "ratios", "secret", "none"]
    values, pick = ["nil", "true", "1", "2.5", '"1"', '""', "1e999", "9" * 30], random.Random(1).choice
    operators = [":=", ":<", ":contains", ":absent", ":regex"]
    for _ in range(150):
        left, right = pick(names + values), pick(names + values)
        assert len(index.events(f"{left} {pick(['=', '!=', '<', 'and'])} {right} or true")) == 2
        try:
            assert len(index.events(f"[:or [{pick(operators)} :{pick(names)} {pick(values)}] [:always-true]]")) == 2
        except UsageError as error:
            assert "takes a field and a pattern" in str(error)


def test_an_answer_has_the_whole_event(index):
    [event] = index.events('host = "a"')
    assert {field.name: value for field, value in event.ListFields()} == {
        "host": "a",
        "service": "disk /var",
        "state": "ok",
        "tags": ["web", "eu"],
        "ttl": 60,
        "metric_d": 0.5,
        "metric_f": 0.5,
        "time": NOW - 9,
        "time_micros": (NOW - 9) * 10**6,
    }
    assert index.events('host = "b"')[0].metric_sint64 == -20
    assert not index.events('host = "d"')[0].HasField("service")
    assert listed(*index.events('host = "c"')) == {"region": "eu"}


def test_a_metric_that_is_declared_whole_is_exact():
    index = Indexed(KEYED.format("metric BIGINT")).send({"metric_sint64": 2**53 + 1})
    assert [event.metric_sint64 for event in index.events(f"metric = {2**53 + 1}")] == [2**53 + 1]
    assert not index.events(f"metric = {2**53}")


def listed(event):
    return {attribute.key: attribute.value for attribute in event.attributes}


def test_any_index_answers_with_its_other_fields_as_attributes():
    index = Indexed("""
        DECLARE device STRING KEY, ts TIMESTAMP, cores BIGINT, up BOOLEAN, labels MAP STREAM s TOPIC 't' TIME ts
        INDEX seen ON s""").commit(("a", 100, 4, True, {"team": "x"}), ("b", 101, 1, False, None))
    for query in ('cores = "4"', "cores > 2", "up", 'up = "true"', "time < 101", '[:= [:labels :team] "x"]'):
        [event] = index.events(query)
        assert event.time == 100 and not event.HasField("host")
        shown = {"device": "a", "ts": "1970-01-01T00:01:40Z", "cores": "4", "up": "true", "labels": '{"team": "x"}'}
        assert listed(event) == shown


def test_a_map_of_the_payload_gives_every_attribute():
    index = Indexed(KEYED.format("attributes MAP PATH '$'"))
    index.send({"host": "a", "attributes": attributes(rack="7", host="other")}, {"host": "b"})
    assert listed(*index.events('rack = "7"')) == {"rack": "7", "attribute_host": "other"}


@pytest.mark.parametrize("indexed", ["events", "some"])
def test_masked_fields_can_be_neither_read_nor_probed(indexed):
    index = Indexed(f"""
        DECLARE host STRING KEY MASK, service STRING KEY, metric DOUBLE MASK, tags STRING[] MASK,
            who STRING PATH 'email' MASK, attributes MAP PATH '$' STREAM events TOPIC 't'
        SELECT attributes STREAM some FROM events
        INDEX latest ON {indexed}""")
    index.send(
        {"host": "vault", "metric_d": 4242.5, "tags": ["vault"], "attributes": attributes(email="vault@x", k="v")}
    )
    [event] = index.events("true")
    assert event.host.startswith("masked-") and listed(event)["k"] == "v"
    assert "vault" not in str(event) and "4242.5" not in str(event)
    probes = ['host = "vault"', 'host =~ "v%"', "metric > 0", "metric <= 0", 'tagged "vault"', 'who ~= "@"', "email"]
    for query in (*probes, "[:not-nil? [:attributes :email]]", '[:= [:attributes :host] "vault"]'):
        assert not index.events(query)
    assert index.events(f'host = "{event.host}"') == [event]


def test_the_index_is_the_only_one_or_the_named_one():
    index = Indexed(f"{PLAN} SELECT state STREAM bad FROM events WHERE state != 'ok' INDEX failing ON bad")
    index.send({"host": "a", "state": "ok"}, {"host": "b", "state": "down"})
    assert [event.host for event in index.events("true", "failing")] == ["b"]
    with pytest.raises(UsageError, match=r"set index in \[riemann\] to one of latest, failing"):
        index.events("true")
    with pytest.raises(UsageError, match="did you mean latest"):
        index.events("true", "lates")
    with pytest.raises(UsageError, match="the plan has no index"):
        Indexed("DECLARE k STRING KEY STREAM s TOPIC 't'").events("true")


def test_an_answer_is_limited(monkeypatch):
    index = Indexed(PLAN, max_rows=2).send(*({"host": host, "description": "x" * 600_000} for host in "abc"))
    with pytest.raises(UsageError, match="over 2 events"):
        index.events("true")
    assert index.hosts('host != "a"') == "bc"
    monkeypatch.setattr("tocsin.server.riemann.search.ANSWER_BYTES", 2**20)
    with pytest.raises(UsageError, match="over 1 MiB"):
        index.events('host != "a"')
