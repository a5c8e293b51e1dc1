"""Finds out who runs each partition and how far behind it is, for `tocsin status` and the server."""

from dataclasses import dataclass

from tocsin.common.errors import RunError
from tocsin.kafka.changelog.position import AppPosition
from tocsin.kafka.client.cluster import Cluster, PartitionId, with_retries
from tocsin.kafka.client.group_members import Member
from tocsin.kafka.logs.rules import whole_rule_log
from tocsin.kafka.topics.app_topics import Names


@dataclass(frozen=True)
class PartitionStatus:
    partition: int
    owner: str | None
    host: str | None
    plan: str | None
    """This is the fingerprint of the plan that made the partition's last commit."""
    lag: dict[str, int]
    waiting: dict[str, int]
    warming: list[str] | None
    """These rules and output topics wait for state that is being warmed. It is None if no state is."""


@dataclass(frozen=True)
class Status:
    app: str
    plan: str
    workers: int
    partitions: list[PartitionStatus]
    troubles: list[str]
    warming: list[str] | None
    """This is the same as for a partition, over all of them."""


def status_of(cluster: Cluster, names: Names) -> Status:
    """Reads an app's status from its group and its last checkpoints. It blocks on Kafka, and needs no worker."""
    position = AppPosition(cluster, names)
    members = with_retries(lambda: cluster.members(names.app))
    owners = {number: member for member in members for number in member.partitions}
    partitions = [_partition(position, number, owners.get(number)) for number in range(position.state.partitions)]
    for (topic, number), lag in with_retries(lambda: _lag_of_correlator(cluster, names, position)).items():
        partitions[number].lag[topic] = lag
    cold = [partition.warming for partition in partitions if partition.warming is not None]
    warming = sorted(set[str]().union(*cold)) if cold else None
    troubles = [*position.troubles, *position.rescaling]
    try:
        whole_rule_log(cluster, names, position.saved.values())
    except RunError as error:
        troubles.append(str(error))
    return Status(names.app, position.deployments.fingerprint, len(members), partitions, troubles, warming)


def _partition(position: AppPosition, number: int, owner: Member | None) -> PartitionStatus:
    saved = position.saved.get(number)
    name, host = (owner.instance or owner.id, owner.host) if owner else (None, None)
    lag = {place.tp[0]: place.lag for place in position.places if place.tp[1] == number}
    if saved is None:
        return PartitionStatus(number, name, host, None, lag, {}, None)
    warming = _waiting_for_warming(saved.checkpoint["warming"])
    return PartitionStatus(number, name, host, saved.checkpoint["plan"], lag, saved.waiting, warming)


def _lag_of_correlator(cluster: Cluster, names: Names, position: AppPosition) -> dict[PartitionId, int]:
    first = position.saved.get(0)
    firings = first and first.checkpoint["correlator"] and cluster.topics([names.firings]).get(names.firings)
    offsets = first.correlated(firings) if first and firings else {}
    return {tp: max(0, end - offsets[tp]) for tp, end in cluster.ends(offsets).items()}


def _waiting_for_warming(standing: bytes | None) -> list[str] | None:
    if not standing:
        return None
    from tocsin.engine.backfill.suspensions import Standing  # It brings in the whole engine.

    suspensions = Standing.decode(standing).suspensions
    return sorted(suspensions.waiting) if suspensions else None
