"""Who runs each partition, and how far behind it is."""

from dataclasses import dataclass

from tocsin.common.errors import RunError
from tocsin.kafka.changelog.position import AppPosition
from tocsin.kafka.client.cluster import Cluster, with_retries
from tocsin.kafka.client.group_members import Member
from tocsin.kafka.logs.rules import whole_rule_log
from tocsin.kafka.topics.app_topics import Names


@dataclass(frozen=True)
class PartitionStatus:
    partition: int
    owner: str | None
    host: str | None
    plan: str | None
    """The fingerprint of the plan that made its last commit."""
    lag: dict[str, int]
    waiting: dict[str, int]
    warming: list[str] | None
    """While any of its state is being warmed: the rules and output topics that wait for that."""


@dataclass(frozen=True)
class Status:
    app: str
    plan: str
    workers: int
    partitions: list[PartitionStatus]
    troubles: list[str]
    warming: list[str] | None
    """The same as for a partition, over all of them."""


def status_of(cluster: Cluster, names: Names) -> Status:
    position = AppPosition(cluster, names)
    members = with_retries(lambda: cluster.members(names.app))
    owners = {number: member for member in members for number in member.partitions}
    partitions = [_partition(position, number, owners.get(number)) for number in range(position.state.partitions)]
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
    return PartitionStatus(
        number,
        (owner.instance or owner.id) if owner else None,
        owner.host if owner else None,
        saved.checkpoint["plan"] if saved else None,
        {place.tp[0]: place.lag for place in position.places if place.tp[1] == number},
        saved.waiting if saved else {},
        _waiting_for_warming(saved.checkpoint["warming"] if saved else None),
    )


def _waiting_for_warming(standing: bytes | None) -> list[str] | None:
    if not standing:
        return None
    from tocsin.engine.backfill.suspensions import Standing  # It brings in the whole engine.

    suspensions = Standing.decode(standing).suspensions
    return sorted(suspensions.waiting) if suspensions else None
