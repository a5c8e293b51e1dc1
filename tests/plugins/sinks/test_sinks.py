"""What each sink puts on the wire. Alertmanager and Kafka are met for real in tests/kafka."""

import base64
import hashlib
import hmac
import io
import json
import logging
import time
from dataclasses import replace

import pytest

from tests.support.command import tocsin, write
from tests.support.driver import built_in
from tests.support.webhook import Webhook
from tocsin.bootstrap.destinations import open_destinations
from tocsin.bootstrap.settings import Settings
from tocsin.common.errors import UsageError
from tocsin.engine.outputs import Address
from tocsin.plugin import Firing, Notice, RateLimit, Reject, Retry

FIRING = Firing("id1", "id1", "hot", "s", {"k": "a"}, 0, 1_700_000_000_000_000, "firing", {"v": 91})
LABELS = {"app": "plant", "rule": "hot", "severity": "error", "k": "a"}
NOTICE = Notice(FIRING, "plant", "a is hot", "error", LABELS, "s3://b/d.avro", "https://store.invalid/d.avro?s=1")
KEY = "0123456789abcdefABCDEF0123456789"
END = replace(NOTICE, firing=replace(FIRING, id="id2", status="resolved"))


@pytest.fixture
def hook():
    with Webhook() as webhook:
        yield webhook


@pytest.fixture
def log(monkeypatch):
    """What would reach a worker's log."""
    text = io.StringIO()
    monkeypatch.setattr(logging.getLogger(), "handlers", [logging.StreamHandler(text)])
    return text


def destinations(dumps=None, server=None, **table):
    values = {"sinks": {"x": table}, "dumps": dumps or {}, "server": server or {}, "kafka": {}}
    return open_destinations(Settings(values, set()), built_in(), "a")


def sink(**table):
    return destinations(**table).sink("x")


@pytest.mark.parametrize(("secret", "key"), [("plain", b"plain"), ("whsec_AAEC", b"\0\1\2")])
def test_a_webhook_is_signed_and_a_reminder_has_its_own_id(hook, secret, key):
    sink(type="webhook", url=hook.url, secret=secret).send(replace(NOTICE, reminder=2))
    [request] = hook.requests
    headers = request.headers
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + request.body
    assert (
        headers["webhook-signature"]
        == "v1," + base64.b64encode(hmac.new(key, signed, hashlib.sha256).digest()).decode()
    )
    assert abs(int(headers["webhook-timestamp"]) - time.time()) < 300
    assert headers["webhook-id"] == headers["idempotency-key"] == "id1-2"
    assert headers["content-type"] == "application/json"


def test_pagerduty_triggers_and_resolves_under_one_key_within_its_limits(hook):
    pager = sink(type="pagerduty", key=KEY, url=hook.url)
    wide = replace(FIRING, record={f"f{n}": "\0" * 5000 for n in range(500)})
    for notice in (NOTICE, END, replace(NOTICE, firing=wide, message="é" * 2000)):
        pager.send(notice)
    trigger, resolve, large = hook.accepted
    assert resolve == {"routing_key": KEY, "dedup_key": "plant/id1", "event_action": "resolve"}
    assert (trigger["event_action"], trigger["dedup_key"]) == ("trigger", "plant/id1")
    expected = {"summary": "a is hot", "source": "a", "severity": "error", "timestamp": "2023-11-14T22:13:20Z"}
    assert expected.items() <= trigger["payload"].items()
    assert trigger["links"][0]["href"] == NOTICE.link
    assert len(large["payload"]["summary"].encode()) <= 1024
    assert len(hook.requests[2].body) < 512_000


def invalid_event(*errors):
    return json.dumps({"status": "invalid event", "message": "Event object is invalid", "errors": errors})


@pytest.mark.parametrize(
    ("text", "kind", "reason"),
    [
        ("Invalid routing key", Retry, "Invalid routing key"),
        (invalid_event("Length of 'routing_key' is incorrect"), Retry, "Length of 'routing_key' is incorrect"),
        (f"Invalid routing key\r\n{KEY}", Retry, "Invalid routing key [key]"),
        (invalid_event("'summary' is missing", "'source' too"), Reject, "'summary' is missing; 'source' too"),
    ],
)
def test_pagerduty_is_tried_again_after_a_wrong_key_but_not_after_a_wrong_event(hook, text, kind, reason):
    hook.answers = [(400, {}, text)]
    with pytest.raises(kind) as raised:
        sink(type="pagerduty", key=KEY, url=hook.url).send(NOTICE)
    assert str(raised.value) == f"PagerDuty answered 400: {reason}"


@pytest.fixture
def discord(hook, monkeypatch):
    """Like Discord, it refuses a content of over 2,000 characters."""
    monkeypatch.setattr("apprise.plugins.discord.NotifyDiscord.notify_url", hook.url)
    hook.judge = lambda posted: (400, {}) if len(posted["content"]) > 2000 else None
    return f"discord://{'1' * 18}/{'t' * 64}"


@pytest.fixture
def slack(hook, monkeypatch):
    """A sink with two channels. Slack's API answers 200 to a channel that is gone too."""
    monkeypatch.setattr("apprise.plugins.slack.NotifySlack.api_url", hook.url + "/{}")
    monkeypatch.setattr("apprise.plugins.slack.NotifySlack.request_rate_per_sec", 0)
    return sink(type="apprise", url="slack://xoxb-1234-1234-abc124/#good/#other")


SLACK_TOOK_IT, NO_CHANNEL = (200, {}, '{"ok": true}'), (200, {}, '{"ok": false, "error": "channel_not_found"}')


def posts_to(hook, channel):
    return sum(request.json["channel"] == channel for request in hook.requests)


@pytest.mark.parametrize("length", [1700, 1850, 1990, 50_000])
def test_apprise_fits_a_long_text_to_the_service_and_keeps_the_link_whole(hook, discord, length):
    sink(type="apprise", url=discord).send(replace(NOTICE, message="é" * length))
    [sent] = hook.accepted
    assert sent["content"].count("é") >= 1700
    assert sent["content"].endswith(f"time: 2023-11-14T22:13:20Z\ndump: {NOTICE.link}")


def test_apprise_leaves_out_a_link_that_would_crowd_out_the_message(hook, discord):
    sink(type="apprise", url=discord).send(replace(NOTICE, link="https://store.invalid/" + "s" * 1950))
    assert "a is hot" in hook.accepted[0]["content"]
    assert "store.invalid" not in hook.accepted[0]["content"]


def test_apprise_splits_a_long_text_if_its_url_says_so_and_repeats_no_piece(hook, discord):
    chat, notice = sink(type="apprise", url=discord + "?overflow=split"), replace(NOTICE, message="é" * 2000)
    hook.answers = [(200, {}), (503, {})]
    with pytest.raises(Retry):
        chat.send(notice)
    chat.send(notice)
    assert sum(sent["content"].count("é") for sent in hook.accepted) == 2000


@pytest.mark.parametrize(("status", "wait"), [(429, "120"), (429, "0.5"), (503, "7")])
def test_apprise_passes_on_retry_after_without_waiting_itself(hook, discord, status, wait, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    hook.answers = [(status, {"Retry-After": wait})]
    with pytest.raises(Retry, match=f"^Discord answered {status}$") as raised:
        sink(type="apprise", url=discord).send(NOTICE)
    assert (raised.value.after, len(hook.requests)) == (float(wait), 1)


def test_apprise_retries_only_the_channel_that_failed(hook, slack):
    hook.judge = lambda posted: (429, {"Retry-After": "3"}) if posted["channel"] == "#other" else SLACK_TOOK_IT
    for _ in range(10):
        with pytest.raises(Retry) as raised:
            slack.send(NOTICE)
    assert (raised.value.after, raised.value.refused) == (3, False)
    hook.judge = lambda posted: SLACK_TOOK_IT
    slack.send(NOTICE)
    assert (posts_to(hook, "#good"), posts_to(hook, "#other")) == (1, 11)


def test_apprise_gives_a_dead_channel_up_so_that_the_good_one_gets_the_end(hook, slack):
    hook.judge = lambda posted: NO_CHANNEL if posted["channel"] == "#other" else SLACK_TOOK_IT
    for notice, kind in [*[(NOTICE, Retry)] * 4, (NOTICE, Reject), (END, Reject)]:
        with pytest.raises(kind, match="for some of its targets"):
            slack.send(notice)
    assert (posts_to(hook, "#good"), posts_to(hook, "#other")) == (2, 6)
    hook.judge = lambda posted: NO_CHANNEL
    for _ in range(10):  # With no channel left, nobody has been told, so it is never given up.
        with pytest.raises(Retry):
            slack.send(END)


def test_apprise_sends_plain_text_and_keeps_its_url_out_of_errors_and_logs(hook, log):
    chat = sink(type="apprise", url=hook.url.replace("http:", "json:") + "/hunter2")
    hook.answers = [(200, {}), (503, {}), (400, {})]
    chat.send(replace(NOTICE, message="@everyone <!channel> <at>Ops</at> ops@plant"))
    [sent] = hook.accepted
    assert (sent["title"], sent["type"]) == ("[FIRING] hot (plant)", "failure")
    assert not any(mention in sent["message"] for mention in ("@everyone", "<!channel>", "<at>"))
    assert "ops@plant" in sent["message"]
    assert NOTICE.link in sent["message"]
    with pytest.raises(Retry, match=r"^JSON answered 503$"):
        chat.send(END)
    with pytest.raises(Reject, match=r"^JSON answered 400$"):
        chat.send(END)
    assert "hunter2" not in log.getvalue()


@pytest.mark.parametrize(
    ("text", "limit"), [("20/m", (20, 60)), ("5 / second", (5, 1)), ("100/6h", (100, 21_600)), ("3/10 mins", (3, 600))]
)
def test_a_limit_is_read(text, limit):
    assert destinations(type="log", limit=text).limit("x") == RateLimit(*limit)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        *(({"type": "log", "limit": text}, "a count and a period") for text in (20, "0/m", "20/month", "5/10ms")),
        ({"type": "pagerduty"}, "missing required field `key`"),
        ({"type": "pagerduty", "key": "u+hunter2hunter2hunt"}, "32 letters and digits, but this one has 20"),
        ({"type": "pagerduty", "key": KEY + "\n"}, "this one has 33"),
        ({"type": "pagerduty", "key": "hunter2-" * 4}, "has other characters too"),
        ({"type": "alertmanager", "url": "hunter2:9093"}, "must be an http"),
        ({"type": "apprise", "url": "nothing://hunter2"}, "not one that Apprise understands"),
        ({"type": "webhook", "url": "http://127.0.0.1/", "secret": "whsec_hunter2!"}, "base64"),
        ({"type": "log", "dumps": {"url": "s3://me:hunter2@bucket"}}, r"go under \[dumps.options\]"),
        ({"type": "log", "dumps": {"link": "files.plant"}}, "link is"),
        ({"type": "log", "dump_link": True}, r"\[sinks.x\] dump_link is"),
        ({"type": "log", "dump_link": "console"}, r"set url in \[server\]"),
        ({"type": "log", "server": {"url": "https://console.invalid/?token=hunter2"}}, r"\[server\] url is"),
        ({"type": "log", "renamed_from": "log"}, "a sink of that name still exists"),
        ({"type": "log", "renamed_from": [1]}, "earlier name, or a list"),
    ],
)
def test_a_wrong_setting_is_named_and_not_quoted(table, message, log):
    with pytest.raises(UsageError, match=message) as raised:
        destinations(**table)
    assert "hunter2" not in str(raised.value) + log.getvalue()


def test_a_link_under_a_public_address_keeps_the_path_a_path():
    services = destinations({"link": "https://files.invalid/dumps/"}, type="log")
    assert services.link("k/a b?#.avro") == "https://files.invalid/dumps/a/k/a%20b%3F%23.avro"


@pytest.mark.parametrize(
    ("settings", "link"),
    [
        ({}, None),
        ({"server": {"url": "https://console.invalid/t/"}}, "https://console.invalid/t/#dump?path=k/d+1.avro"),
        ({"server": {"url": "https://console.invalid"}, "dump_link": "none"}, None),
        ({"server": {"url": "https://console.invalid"}, "dump_link": "signed"}, "signed"),
        ({"link": "signed"}, "signed"),
        ({"link": "signed", "dump_link": "https://files.invalid"}, "https://files.invalid/a/k/d%201.avro"),
    ],
)
def test_a_sink_gets_a_signed_link_only_if_the_settings_ask_for_one(hook, settings, link):
    options = {"endpoint": hook.url, "region": "r", "access_key_id": "a", "secret_access_key": "s"}
    dumps = {"url": "s3://bucket", "options": options} | {name: settings[name] for name in {"link"} & set(settings)}
    own = {name: value for name, value in settings.items() if name != "link"}
    firing = replace(FIRING, annotations={"dump": "k/d 1.avro"})
    payload = {"message": "", "severity": "info", "labels": {}}
    destinations(dumps, type="webhook", url=hook.url, **own).deliver(Address("ALERT", "x"), firing, payload)
    [notice] = hook.accepted
    assert notice["dump"] == "s3://bucket/a/k/d 1.avro"
    assert ("signed" if "X-Amz-Signature" in (notice["link"] or "") else notice["link"]) == link


def test_a_trial_notice_says_whether_the_sink_took_it(tmp_path, hook):
    write(tmp_path, tocsin_toml=f'[sinks.pager]\ntype = "webhook"\nurl = "{hook.url}"')
    hook.answers = [(401, {})]
    assert "answered 401" in tocsin(tmp_path, "sinks", "test", "pager", code=1).stderr
    assert hook.accepted == []
    assert tocsin(tmp_path, "sinks", "test", "pager").stdout.split()[-1] == hook.accepted[0]["id"]


def test_an_embedded_run_keeps_to_the_limit_and_says_what_it_left(tmp_path, hook):
    write(
        tmp_path,
        tocsin_toml=f'[sinks.pager]\ntype = "webhook"\nurl = "{hook.url}"\nlimit = "2/h"\nconcurrency = 1',
        plan_rql="DECLARE k STRING KEY, v INTEGER STREAM s FILE 's.csv' RULE r ON s WHEN v DO ALERT 'pager'",
        s_csv="k,v\na,1\nb,1\nc,1\nd,1\na,0\nc,0\n",
    )
    assert "held back are not sent: 1" in tocsin(tmp_path, "run", "plan.rql").stderr
    assert [(notice["status"], notice["key"] or notice["record"]["count"]) for notice in hook.accepted] == [
        ("firing", {"k": "a"}),
        ("firing", {"k": "b"}),
        ("resolved", {"k": "a"}),
        ("fired", 2),
    ]


def test_a_kafka_sink_cant_take_the_apps_credentials_to_another_cluster():
    with pytest.raises(UsageError, match=r"give brokers in place of bootstrap\.servers"):
        destinations(type="kafka", topic="alerts", properties={"bootstrap.servers": "elsewhere"})


def test_alertmanager_gets_no_end_that_would_resolve_a_newer_episode(hook):
    manager, later = sink(type="alertmanager", url=hook.url), replace(FIRING, episode="id3", time=FIRING.time + 9)
    next_start = replace(NOTICE, firing=later)
    for notice in (NOTICE, next_start, NOTICE, END, replace(END, firing=replace(later, status="resolved")), END):
        manager.send(notice)
    assert [alert["annotations"]["episode"] for [alert] in hook.accepted] == ["id1", "id3", "id1", "id3", "id1"]
