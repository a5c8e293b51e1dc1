"""Lets `doctor` go through a worker's start without creating or changing anything."""

from collections.abc import Iterable, Mapping

from confluent_kafka.cimpl import NewTopic

from tocsin.kafka.client.clients import Clients
from tocsin.kafka.client.cluster import Cluster, PartitionId, Replication, Topic, TopicConfig, with_retries


class DryRunCluster(Cluster):
    """This cluster only asks the brokers whether they would make a change, and then answers as if they had."""

    validate_only = True

    def __init__(self, clients: Clients) -> None:
        super().__init__(clients)
        self.to_create: dict[str, NewTopic] = {}

    def ensure(self, wanted: Mapping[str, tuple[int, dict[str, str]]]) -> dict[str, Topic]:
        topics = with_retries(lambda: self.topics(wanted))
        missing = {name: self.request_for(name, *wanted[name]) for name in wanted if name not in topics}
        self._create(list(missing.values()))
        self.to_create |= missing
        return topics | {name: Topic(name, "", wanted[name][0]) for name in missing}

    def ends(self, tps: Iterable[PartitionId]) -> dict[PartitionId, int]:
        ends = dict.fromkeys(tps, 0)
        return ends | super().ends(tp for tp in ends if tp[0] not in self.to_create)

    def settings(self, names: Iterable[str]) -> dict[str, TopicConfig]:
        names = list(names)
        planned = {name: TopicConfig(dict(new.config or {})) for name, new in self.to_create.items() if name in names}
        return planned | super().settings(name for name in names if name not in planned)

    def replication(self, names: Iterable[str]) -> dict[str, Replication]:
        names = list(names)
        counts = {name: new.replication_factor for name, new in self.to_create.items() if name in names}
        planned = {name: Replication(count, min(count, self.brokers)) for name, count in counts.items()}
        existing = [name for name in names if name not in planned]
        return planned | (super().replication(existing) if existing else {})
