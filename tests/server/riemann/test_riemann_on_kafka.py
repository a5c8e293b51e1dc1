import asyncio
import json
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka import murmur2

from tests.support.broker import MavenBroker
from tests.support.riemann import PLAN, Client, Indexed, frame, port_in
from tests.support.riemann_clients import run_java_client, run_python_client
from tests.support.serving import Server
from tests.support.topics import Kafka
from tests.support.waiting import PATIENCE, wait_for
from tests.support.workers import App
from tocsin.common.clock import wall
from tocsin.kafka.client.clients import Clients
from tocsin.kafka.client.cluster import Cluster
from tocsin.plugin import SECOND, format_time
from tocsin.server.riemann.hosting import Acceptor
from tocsin.server.riemann.publisher import Publisher
from tocsin.server.riemann.responder import Responder
from tocsin.server.riemann.search import Search

PYTHON_STORY = """
import json, sys, time
from riemann_client.client import Client
from riemann_client.transport import RiemannError, TCPTransport

with Client(TCPTransport("127.0.0.1", int(sys.argv[1]))) as client:
    client.event(host="python", service="http", state="ok", description="fine", metric_f=0.25, tags=["web"], ttl=900,
                 time=int(sys.argv[2]), attributes={"region": "us"})
    print(json.dumps(client.query('host = "python" and metric < 1')))
    print(json.dumps(len(client.query('[:and [:> :metric 0] [:= :service "http"]]'))))
    try:
        client.query("[:nope]")
    except RiemannError as error:
        print(json.dumps(str(error).partition(":")[0]))
    client.event(host="python", service="http", ttl=1)
    while client.query('host = "python"'):
        time.sleep(0.1)
    print('"expired"')
"""


def serve(app, plan=PLAN):
    """The server starts first, and creates the topic."""
    app.settings["riemann"] = {"listen": "0", "topic": app.input, "partitions": 2}
    app.plan(plan.replace("'riemann'", "'$APP.in'").replace("ALERT 'log'", "ALERT 'hook'"))
    server = Server(app)
    return server, port_in(server.process.log)


@pytest.mark.external
def test_riemanns_own_clients_send_events_query_them_and_see_them_expire(app, hook, tmp_path):
    server, port = serve(app)
    with Client(port) as client:
        assert client.ask(frame({"host": "early", "ttl": 900})).ok
        assert not client.ask(frame(query="true")).ok
        app.start()
        server.ready()
        wait_for(lambda: client.hosts("true") == ["early"], "the event from before the app")
        now = client.ask(frame(query="true")).events[0].time
    with ThreadPoolExecutor() as pool:
        java = pool.submit(run_java_client, Path(__file__).with_name("Story.java"), tmp_path, port)
        [event], *others = run_python_client(PYTHON_STORY, port, now)
    assert event == {
        "host": "python",
        "service": "http",
        "state": "ok",
        "description": "fine",
        "tags": ["web"],
        "ttl": 900,
        "metric_f": 0.25,
        "metric_d": 0.25,
        "time": now,
        "attributes": {"region": "us"},
    }
    assert others == [1, "there is no operator '", "expired"]
    assert java.result() == [[500, 500, "ok", "batch", "eu"], "parse error: the query ends too soon", "expired"]
    wait_for(lambda: len(hook.accepted) == 2, "the pages")
    assert sorted((page["rule"], page["key"]["host"]) for page in hook.accepted) == [
        ("silent", "java"),
        ("silent", "python"),
    ]
    server.process.stop()
    assert "Traceback" not in server.process.log


def publish(publisher, *requests):
    """Makes each request a moment after the last, so that some share a round."""

    async def make_all():
        made = []
        for frames in requests:
            made.append(asyncio.create_task(publisher.publish(frames)))
            await asyncio.sleep(0.001)
        return await asyncio.gather(*made)

    return asyncio.run(make_all())


def test_each_frame_learns_the_fate_of_its_own_events(kafka):
    topic, keys = f"test-{uuid.uuid4().hex[:12]}", [f"key {n}".encode() for n in range(8)]
    with closing(Publisher(Cluster(Clients(kafka.address)), topic, 3)) as publisher:
        requests = [[[(key, str(n).encode()) for key in keys]] for n in range(50)]
        *sent, mixed = publish(publisher, *requests, [[(b"a", b"50")], [(b"b", bytes(2_000_000)), (b"c", b"50")]])
    assert sent == [[None]] * 50
    assert mixed[0] is None and "too large" in mixed[1]
    stored = kafka.read(topic)
    assert all(message.partition() == murmur2(message.key(), 3) for message in stored)
    for key, values in (dict.fromkeys(keys, range(50)) | {b"a": [50], b"b": [], b"c": [50]}).items():
        assert [int(message.value()) for message in stored if message.key() == key] == list(values)


def test_nothing_is_acknowledged_while_kafka_does_not_answer(kafka):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        cluster, topic = Cluster(Clients(kafka.address)), f"test-{uuid.uuid4().hex[:12]}"
        cluster.clients.brokers = f"127.0.0.1:{deaf.getsockname()[1]}"  # For the producer, which is yet to be made.
        with closing(Publisher(cluster, topic, 1, seconds=0.2)) as publisher:
            [[failure]] = publish(publisher, [[(b"a", b"1")]])
    assert failure.startswith(f"can't write to {topic}: ")


def test_an_index_that_has_not_read_the_events_gives_no_answer(kafka, monkeypatch):
    monkeypatch.setattr("tocsin.server.riemann.responder.SECONDS_TO_CATCH_UP", 0.01)
    cluster, topic = Cluster(Clients(kafka.address)), f"test-{uuid.uuid4().hex[:12]}"
    hub = Indexed(PLAN.replace("'riemann'", f"'{topic}'")).hub
    hub.state.offsets = {(topic, 0): 0}
    with (
        socket.create_server(("127.0.0.1", 0)) as listening,
        closing(Responder(Search(hub, None), lambda: True, cluster, Publisher(cluster, topic, 1))) as responder,
        Acceptor(responder, None, 2, PATIENCE).running(listening),
        Client(listening.getsockname()[1]) as sender,
        Client(listening.getsockname()[1]) as other,
    ):

        def answered(committed):
            hub.freshness = {"lag": 1, "committed": format_time(wall() - committed * SECOND)}
            errors = [client.ask(frame(query="true")).error for client in (sender, sender, other)]
            assert all("has not read the latest events" in error for error in errors if error)
            return [not error for error in errors]

        assert sender.ask(frame({"host": "a"})).ok
        assert answered(committed=0) == [False, False, True]
        assert answered(committed=31) == [False, False, False]
        hub.state.offsets = {(topic, 0): 1}
        assert answered(committed=31) == [True, True, True]


@pytest.mark.long
def test_a_query_after_events_gets_an_error_if_no_worker_reads_them(app):
    server, port = serve(app)
    with Client(port) as client:
        assert client.ask(frame({"host": "a"})).ok
        app.run_to_end("--from", "start")
        server.ready()
        assert client.hosts("true") == ["a"]
        assert "has not read the latest events" in client.ask(frame({"host": "b"}, query="true")).error


@pytest.mark.long
def test_a_plan_with_another_key_gets_no_events(app):
    server, port = serve(app, PLAN.replace("service STRING KEY", "service STRING"))
    wait_for(lambda: app.input in app.kafka.admin.list_topics().topics, "the topic")
    app.run_to_end()
    server.ready()
    with Client(port) as client:
        assert "declare just those two as KEY" in client.ask(frame({"host": "a"})).error


@pytest.mark.long
def test_acknowledged_events_outlast_an_outage_and_the_others_get_errors(tmp_path):
    with MavenBroker() as broker, App(Kafka(broker.address), tmp_path) as app:
        _, port = serve(app)
        with Client(port) as client:
            assert client.ask(frame({"host": "before"})).ok
            broker.kill()
            for _ in range(2):
                assert f"can't write to {app.input}" in client.ask(frame({"host": "during"})).error
            broker.start()
            wait_for(lambda: client.ask(frame({"host": "after"})).ok, "Kafka to take events again")
        app.kafka.reconnect()
        assert {json.loads(message.key())["host"] for message in app.kafka.read(app.input)} == {"before", "after"}
