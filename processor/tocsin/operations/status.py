"""Who runs each partition, and how far behind it is."""

from dataclasses import dataclass

from tocsin.kafka.cluster import Cluster, Member, patiently
from tocsin.kafka.topics import Names
from tocsin.operations.standing import Standing


@dataclass(frozen=True)
class PartitionStatus:
    partition: int
    owner: str | None
    host: str | None
    plan: str | None
    """The fingerprint of the plan that made its last commit."""
    lag: dict[str, int]
    waiting: dict[str, int]


@dataclass(frozen=True)
class Status:
    app: str
    plan: str
    workers: int
    partitions: list[PartitionStatus]
    troubles: list[str]


def status_of(cluster: Cluster, names: Names) -> Status:
    standing = Standing(cluster, names)
    members = patiently(lambda: cluster.members(names.app))
    owners = {number: member for member in members for number in member.partitions}
    partitions = [_partition(standing, number, owners.get(number)) for number in range(standing.state.partitions)]
    return Status(names.app, standing.history.fingerprint, len(members), partitions, standing.troubles)


def _partition(standing: Standing, number: int, owner: Member | None) -> PartitionStatus:
    saved = standing.saved.get(number)
    return PartitionStatus(
        number,
        (owner.instance or owner.id) if owner else None,
        owner.host if owner else None,
        saved.checkpoint["plan"] if saved else None,
        {place.slot[0]: place.lag for place in standing.places if place.slot[1] == number},
        saved.waiting if saved else {},
    )
