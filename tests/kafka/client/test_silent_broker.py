"""A broker that says nothing must not pass for one with empty topics."""

import pytest
from confluent_kafka import KafkaException

from tests.support.broker import MavenBroker
from tests.support.topics import Kafka
from tocsin.kafka.client.clients import Clients
from tocsin.kafka.client.cluster import Cluster, with_retries


@pytest.mark.long
def test_a_leader_that_does_not_answer_gives_an_error_and_no_offset():
    with MavenBroker() as broker:
        kafka, cluster = Kafka(broker.address), Cluster(Clients(broker.address))
        kafka.create("state")
        kafka.send("state", [("key", "value")])
        assert with_retries(lambda: cluster.ends([("state", 0)])) == {("state", 0): 1}
        with broker.frozen(), pytest.raises(KafkaException):
            cluster.ends([("state", 0)])
