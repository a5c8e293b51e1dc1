"""After a move, notices a record that is not in the partition which its key's state has moved to."""

from tocsin.common.clock import wall
from tocsin.common.errors import StartOver
from tocsin.kafka.client.message_columns import Messages
from tocsin.kafka.client.partitioners import PARTITIONERS
from tocsin.kafka.logs.deployments import DeploymentLog

_MOST_REMEMBERED = 2**18


class Stragglers:
    """Checks keys for a day after a move, since a producer may have been quiet, or slow to learn of the new count."""

    def __init__(self, deployed: DeploymentLog) -> None:
        self._deployed = deployed
        self._watched = {topic: start for topic, start in deployed.starts.items() if deployed.is_watched(topic)}
        self._in_place: dict[tuple[str, int], set[bytes | None]] = {}

    def check(self, topic: str, partition: int, messages: Messages) -> None:
        """Has all workers reroute, and raises StartOver, if a message is out of place. Call it before judging."""
        if (start := self._watched.get(topic)) is None or wall() > start["rescaled"]["watched_until"]:
            return
        if sum(map(len, self._in_place.values())) > _MOST_REMEMBERED:
            self._in_place.clear()
        known = self._in_place.setdefault((topic, partition), {None, b""})
        partitioner, count = PARTITIONERS[start["rescaled"]["partitioner"]], len(start["offsets"])
        for key in set(messages.keys) - known:
            if partitioner(key or b"", count) != partition:
                record = self._deployed.successor(rescaling="rerouting")
                self._deployed.cluster.append(self._deployed.names.plans, record)
                raise StartOver(f"{topic} partition {partition} has a record of a key that belongs in another")
            known.add(key)
