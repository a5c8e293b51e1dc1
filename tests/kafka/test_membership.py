"""A named member and the fence."""

import time

from tests.support.waiting import wait_for
from tocsin.kafka.clients import Clients
from tocsin.kafka.cluster import Cluster
from tocsin.kafka.membership import Membership
from tocsin.kafka.topics import Names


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
