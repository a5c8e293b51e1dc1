"""Three small brokers on loopback, each also a controller. Any one may be away."""

import logging
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from tests.support.broker import MavenBroker
from tests.support.kafka_jars import kafka_jars

_SETTINGS = {
    "default.replication.factor": "3",
    "min.insync.replicas": "2",
    "offsets.topic.replication.factor": "3",
    "transaction.state.log.replication.factor": "3",
    "transaction.state.log.min.isr": "2",
    # So that every broker is some client's coordinator.
    "offsets.topic.num.partitions": "3",
    "transaction.state.log.num.partitions": "3",
    "leader.imbalance.check.interval.seconds": "10",
    "controller.quorum.fetch.timeout.ms": "5000",  # On a busy machine, the default has elections without end.
    # These only make it small and quick.
    "log.cleaner.dedupe.buffer.size": str(4 * 2**20),
    "log.index.size.max.bytes": str(2**17),
    "num.network.threads": "1",
    "num.io.threads": "2",
}


@contextmanager
def three_brokers():
    options = ["-Xmx256m", f"-XX:SharedArchiveFile={_class_archive()}"]
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(6)]
        ports = [listener.getsockname()[1] for listener in held]
    with ExitStack() as stack:
        brokers = [MavenBroker(ports[n], partial(_as_node, n, ports), java_options=options) for n in range(3)]
        starting = stack.enter_context(ThreadPoolExecutor())
        for broker in brokers:
            stack.callback(broker.close)
        list(starting.map(MavenBroker.start, brokers))
        yield brokers


def all_in_sync(address):
    admin = AdminClient({"bootstrap.servers": address}, logger=logging.Logger("probe", logging.CRITICAL + 1))
    try:
        cluster = admin.list_topics(timeout=2)
    except KafkaException:
        return False
    partitions = [partition for topic in cluster.topics.values() for partition in topic.partitions.values()]
    return len(cluster.brokers) == 3 and all(len(partition.isrs) == 3 for partition in partitions)


def _as_node(number, ports, settings):
    own = {
        "node.id": str(number),
        "listeners": f"PLAINTEXT://127.0.0.1:{ports[number]},CONTROLLER://127.0.0.1:{ports[3 + number]}",
        "controller.quorum.voters": ",".join(f"{n}@127.0.0.1:{port}" for n, port in enumerate(ports[3:])),
    }
    return settings | _SETTINGS | own


def _class_archive():
    """The classes of one broker's life, ready to be mapped. A JVM that can't use the file starts without it."""
    archive = kafka_jars().with_name(f"{kafka_jars().name}.jsa")
    if not archive.exists():
        draft = archive.with_suffix(f".{os.getpid()}")
        with MavenBroker(java_options=[f"-XX:ArchiveClassesAtExit={draft}"]) as broker:
            broker.stop()
        if draft.exists():
            draft.replace(archive)
    return archive
