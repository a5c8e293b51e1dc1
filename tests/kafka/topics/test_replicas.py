"""A first start while a broker is down."""

from contextlib import ExitStack, contextmanager
from functools import partial

import pytest
from confluent_kafka.admin import NewTopic

from tests.support.broker import MavenBroker
from tests.support.doctor import findings
from tests.support.topics import Kafka
from tests.support.waiting import wait_for
from tests.support.workers import App

pytestmark = pytest.mark.long

PLAN = """
DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'
RULE high ON s WHEN v > 0 DO ALERT 'log'
"""


@contextmanager
def brokers(count):
    """Only the first is a controller, so all the others may be down."""
    quorum = {}

    def first(settings):
        quorum["controller.quorum.voters"] = settings["controller.quorum.voters"]
        return settings | {"unclean.leader.election.enable": "true"}

    def other(number, settings):
        own = {"process.roles": "broker", "node.id": str(number), "listeners": settings["advertised.listeners"]}
        return settings | own | quorum | {"unclean.leader.election.enable": "true"}

    with ExitStack() as stack:
        adapters = [first, *(partial(other, number) for number in range(2, count + 1))]
        yield [stack.enter_context(MavenBroker(adapt=adapt, java_options=["-Xmx256m"])) for adapt in adapters]


def described(kafka):
    return kafka.admin.list_topics(timeout=10)


@pytest.mark.parametrize(("count", "in_sync"), [(2, "1"), (3, "2")])
def test_a_broker_that_is_down_still_gets_its_replicas(tmp_path, count, in_sync):
    with brokers(count) as cluster, App(kafka := Kafka(cluster[0].address), tmp_path) as app:
        cluster[-1].stop()
        wait_for(lambda: len(described(kafka).brokers) == count - 1, "the broker to be gone")
        kafka.create(failed := f"{app.name}.failed")
        # As the first version created it, with the broker's defaults.
        old = NewTopic(dumps := f"{app.name}.dumps", 1, count)
        kafka.admin.create_topics([old])[dumps].result()
        app.plan(PLAN, partitions=1)
        app.send([("a", {"v": 1})])
        log = app.run_to_end().log
        assert len(app.stored("firings")) == 1

        for topic in (f"{app.name}.{kind}" for kind in ("state", "firings", "rules", "dumps")):
            assert len(described(kafka).topics[topic].partitions[0].replicas) == count
            settings = kafka.settings(topic)
            assert (settings["min.insync.replicas"], settings["unclean.leader.election.enable"]) == (in_sync, "false")
        warnings = findings(app)["warning"]
        for said in (log, warnings["own topics"]):
            assert f"the topic {failed} has one replica, though the cluster could hold {count}" in said
        lagging, said, _ = warnings["replicas"].partition(" are down or behind")
        assert said and f"{app.name}.state" in lagging
