"""These tests cover a named member that is fenced, and the child process that asks for a group's members."""

import signal
import time
from threading import Timer

import pytest
from confluent_kafka import KafkaException

from tests.support.waiting import wait_for
from tocsin.common.errors import RunError
from tocsin.kafka.client.clients import Clients
from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.client.membership import Membership
from tocsin.kafka.topics.app_topics import Names


def test_a_fenced_member_joins_again_if_nobody_else_has_its_name(app, kafka):
    kafka.create(f"{app.name}.state")
    cluster = Cluster(Clients(kafka.address, {"heartbeat.interval.ms": 100}))

    def named():
        return Membership(cluster, Names(app.name), "a", lambda _: None, lambda: None, lambda: None)

    member, rival = named(), named()
    for each in (member, rival):
        wait_for(lambda each=each: each.poll(0.05) or each.generation, "an assignment")
    time.sleep(1)  # For a heartbeat, which is fenced.
    rival.leave()
    wait_for(lambda: not kafka.members(app.name), "the rival to leave")
    first = member.generation
    wait_for(lambda: member.poll(0.05) or member.generation not in (None, first), "a new assignment")
    member.close()


def test_a_fenced_member_stops_if_another_has_its_name(app, kafka):
    kafka.create(f"{app.name}.state")
    cluster = Cluster(Clients(kafka.address, {"heartbeat.interval.ms": 100}))
    member, rival = (
        Membership(cluster, Names(app.name), "a", lambda _: None, lambda: None, lambda: None) for _ in range(2)
    )
    for each in (member, rival):
        wait_for(lambda each=each: each.poll(0.05) or each.generation, "an assignment")
    with pytest.raises(RunError, match="can't stay in the consumer group"):
        wait_for(lambda: member.poll(0.05), "the fence")
    member.close()
    rival.leave()


def test_a_member_that_is_fenced_before_its_first_assignment_joins_again(app, kafka):
    """A new coordinator may know the name by a dead member's id. A rival that is dropped stands for that member."""
    kafka.create(f"{app.name}.state")
    cluster = Cluster(Clients(kafka.address, {"heartbeat.interval.ms": 100}))
    slow, member, rival = (
        Membership(cluster, Names(app.name), name, lambda _: None, lambda: None, lambda: None) for name in "baa"
    )

    def ids():
        return {each.id for each in cluster.members(app.name) if each.instance == "a"}

    wait_for(lambda: slow.poll(0.05) or slow.generation, "an assignment")
    first = wait_for(lambda: member.poll(0.05) or ids(), "a join")  # The rebalance waits for `slow` to poll.
    wait_for(lambda: rival.poll(0.05) or ids() != first, "the rival to take the name")
    wait_for(lambda: member.poll(0.05) or not member.has_joined, "the fence")
    rival.close()
    wait_for(lambda: slow.poll(0.05) or member.poll(0.05) or member.generation, "an assignment")
    member.close()
    slow.close()


def test_a_crash_of_the_request_for_members_costs_only_that_answer(app, kafka):
    kafka.create(f"{app.name}.state")
    cluster = Cluster(Clients(kafka.address))
    cluster.isolate_member_requests()
    assert cluster.members(app.name) == []
    member = Membership(cluster, Names(app.name), "a", lambda _: None, lambda: None, lambda: None)
    wait_for(lambda: member.poll(0.05) or member.generation, "an assignment")

    child = cluster._members_process._child
    child.send_signal(signal.SIGSTOP)
    Timer(0.2, child.kill).start()  # It dies with the request in hand.
    with pytest.raises(KafkaException, match="no answer came"):
        cluster.members(app.name)
    assert [(each.instance, each.partitions) for each in cluster.members(app.name)] == [("a", [0])]
    member.leave()
