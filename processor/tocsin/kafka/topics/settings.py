"""This module has the settings that an app relies on in its own topics. It checks them, and mends what is safe to."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum

from tocsin.kafka.client.cluster import Cluster, Topic, TopicConfig, with_retries
from tocsin.kafka.client.reading import PATIENCE, read_range
from tocsin.kafka.topics.creation import MOST_REPLICAS, durability
from tocsin.language.model.plan import Plan

log = logging.getLogger(__name__)

_Settings = Mapping[str, str]

_HOUR_MS = 3600 * 1000
_DAY_MS = 24 * _HOUR_MS
_SEGMENT_BYTES = str(64 * 2**20)
_USUAL_MESSAGE_BYTES = 1_048_588
LEAST_MESSAGE_BYTES = 33_280

MONTH = {"cleanup.policy": "delete", "retention.ms": str(30 * _DAY_MS), "retention.bytes": "-1"}
FOREVER = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
# Workers delete what they are done with, and Kafka frees it a segment at a time.
SHUFFLE = FOREVER | {"segment.ms": str(_HOUR_MS), "segment.bytes": _SEGMENT_BYTES}
# Only closed segments are compacted, so long ones make long restores.
STATE = {"cleanup.policy": "compact", "segment.ms": "600000", "segment.bytes": _SEGMENT_BYTES}
# A backlog or a backtest looks up a row as it was at the time, so a week of changes is spared.
TABLE = {"cleanup.policy": "compact", "min.compaction.lag.ms": str(7 * _DAY_MS)}


class Gravity(IntEnum):
    """How much harm a wrong setting does."""

    SLOW = 0
    """The setting costs only time or space."""
    RISKY = 1
    """Data is lost only if something else goes wrong too. A value that someone gave the topic is left alone."""
    LOSSY = 2
    """Data will be lost. A new app doesn't start, but one that has run before goes on."""
    FATAL = 3
    """No worker starts."""


@dataclass(frozen=True)
class Fault:
    """One thing that is, or was, wrong with a topic."""

    topic: str
    gravity: Gravity
    text: str
    """This says what is wrong, in words that follow "the topic NAME"."""
    mended: bool = False


@dataclass(frozen=True)
class _Need:
    """What the app needs of one setting, and what goes wrong otherwise."""

    setting: str
    wanted: str
    is_met_by: Callable[[str], bool]
    gravity: Gravity
    harm: str


def log_config(cluster: Cluster, name: str) -> dict[str, str]:
    """Returns the settings for a new log. Where retention can't be turned off, as on Event Hubs, it is compacted."""
    allowed = cluster.request_for(name, 1, FOREVER).config or {}
    return FOREVER if "retention.ms" in allowed else {"cleanup.policy": "compact"}


class SettingsReview:
    """A check of an app's own topics, whoever has created them. Creating it blocks, and mends what it may."""

    def __init__(
        self, cluster: Cluster, app: str, topics: Mapping[str, Topic], usual: Mapping[str, _Settings], has_run: bool
    ) -> None:
        """`usual` names the topics to check, each with the settings that the app would create it with."""
        self._cluster, self._app, self._topics, self._usual, self._has_run = cluster, app, topics, usual, has_run
        self._configs = with_retries(lambda: cluster.settings(topics))
        self._replication = with_retries(lambda: cluster.replication(usual))
        self.faults = [fault for name in usual for fault in self._faults_of(name)]

    @property
    def blockers(self) -> list[Fault]:
        """Returns the faults with which a worker must not start."""
        least = Gravity.FATAL if self._has_run else Gravity.LOSSY
        return [fault for fault in self.faults if fault.gravity >= least and not fault.mended]

    def largest_message(self, name: str) -> int:
        values = self._configs[name].values if name in self._configs else {}
        return int(values.get("max.message.bytes", _USUAL_MESSAGE_BYTES))

    def _faults_of(self, name: str) -> Iterator[Fault]:
        replication, config = self._replication[name], self._configs.get(name)
        replicas = replication.replicas
        if 0 < replicas < MOST_REPLICAS and replicas < (possible := min(MOST_REPLICAS, self._cluster.known_brokers)):
            text = f"has {'one replica' if replicas == 1 else 'two replicas'}, though the cluster could hold {possible}"
            yield Fault(name, Gravity.RISKY, f"{text}. Add more with kafka-reassign-partitions.sh")
        if config is None:
            yield Fault(name, Gravity.RISKY, "can't be checked, since the cluster won't tell the settings")
            return
        for need in (*self._needs(name), *_durability_needs(replicas)):
            if (value := config.values.get(need.setting)) is not None and not need.is_met_by(value):
                yield self._mend(name, config, need)
        if 1 < replicas <= int(config.values.get("min.insync.replicas", 1)):
            text = "has no more replicas than min.insync.replicas, so the app stands still while any one is away"
            yield Fault(name, Gravity.RISKY, text)

    def _needs(self, name: str) -> Iterator[_Need]:
        """Yields a topic's needs in the order to mend them: retention before the policy that may put it into force."""
        usual = self._usual[name]
        policy, is_log = usual["cleanup.policy"], usual == FOREVER
        if not (is_log and self._is_kept_by_compaction(name)):
            gravity = Gravity.LOSSY if is_log else Gravity.RISKY
            harm = "Kafka will delete records that are still needed" if is_log else "records can age out too soon"
            if policy == "delete":
                for setting in ("retention.ms", "retention.bytes"):
                    yield _Need(setting, usual[setting], _at_least(int(usual[setting])), gravity, harm)
            harm = "Kafka would drop records that are still needed"
            yield _Need("cleanup.policy", policy, policy.__eq__, Gravity.FATAL, harm)
        if policy == "compact":
            harm = "a long restore can bring back state that was deleted"
            yield _Need("delete.retention.ms", str(_DAY_MS), _at_least(_HOUR_MS), Gravity.RISKY, harm)
        if "segment.ms" in usual:
            for setting in ("segment.ms", "segment.bytes"):
                yield _Need(setting, usual[setting], _at_most(int(usual[setting])), Gravity.SLOW, "old records linger")
        largest, harm = str(_USUAL_MESSAGE_BYTES), "the app's messages don't fit"
        yield _Need("max.message.bytes", largest, _at_least(LEAST_MESSAGE_BYTES), Gravity.FATAL, harm)

    def _is_kept_by_compaction(self, name: str) -> bool:
        """Whether a log is compacted and loses nothing by it, since each record has a key of its own.

        The first version wrote no keys, so this reads the log.
        """
        if self._configs[name].values.get("cleanup.policy") != "compact":
            return False
        cluster, tps = self._cluster, self._topics[name].tps[:1]

        def all_have_keys() -> bool:
            batches = read_range(cluster, self._app, dict.fromkeys(tps, 0), cluster.ends(tps), PATIENCE)
            return all(message.key() for batch in batches for message in batch)

        return with_retries(all_have_keys)

    def _mend(self, name: str, config: TopicConfig, need: _Need) -> Fault:
        setting, wanted = need.setting, need.wanted
        found = f"has {setting}={config.values[setting]}, under which {need.harm}"
        if not (obstacle := self._obstacle(name, config, need) or self._cluster.alter(name, setting, wanted)):
            config.values[setting] = wanted
            outcome = "A worker will set it to" if self._cluster.validate_only else "It has now been set to"
            return Fault(name, need.gravity, f"{found}. {outcome} {wanted}", mended=True)
        return Fault(name, need.gravity, f"{found}. Set {setting}={wanted}; the app doesn't, since {obstacle}")

    def _obstacle(self, name: str, config: TopicConfig, need: _Need) -> str | None:
        """Returns the reason why the app must not change the setting itself, or None if it may."""
        if need.gravity <= Gravity.RISKY and need.setting in config.overridden:
            return "someone chose that value"
        if need.setting == "min.insync.replicas" and self._replication[name].in_sync < int(need.wanted):
            return "too few replicas are in sync just now"
        if need.setting != "cleanup.policy":
            return None
        tps = self._topics[name].tps
        if not self._has_run and any(with_retries(lambda: self._cluster.ends(tps)).values()):
            return "the topic has records that the app didn't write, and may be another program's"
        if need.wanted == "delete":
            is_safe = self._usual[name] != FOREVER or not _limits(config)
            return None if is_safe else "retention would then delete the oldest records"
        return "records are lost already" if any(with_retries(lambda: self._cluster.starts(tps)).values()) else None


def _durability_needs(replicas: int) -> Iterator[_Need]:
    if replicas > 1:
        harm = "the loss of one broker can lose commits"
        for setting, wanted in durability(replicas).items():
            is_met_by = _at_least(int(wanted)) if wanted.isdigit() else wanted.__eq__
            yield _Need(setting, wanted, is_met_by, Gravity.RISKY, harm)


def _at_least(least: int) -> Callable[[str], bool]:
    """Returns a check of a setting, in which a negative value stands for no limit."""
    return lambda value: int(value) < 0 or 0 <= least <= int(value)


def _at_most(most: int) -> Callable[[str], bool]:
    return lambda value: int(value) <= most


def _limits(config: TopicConfig) -> list[str]:
    """Returns the settings by which retention would delete records."""
    limits = {setting: config.values.get(setting, "-1") for setting in ("retention.ms", "retention.bytes")}
    return [f"{setting}={value}" for setting, value in limits.items() if int(value) >= 0]


def table_faults(cluster: Cluster, plan: Plan) -> Iterator[Fault]:
    """Yields a fault for each table whose topic can lose rows. The topic is the user's, so it is never mended."""
    if not (named := [table.topic for table in plan.tables.values() if table.topic]):
        return
    topics = with_retries(lambda: cluster.topics(named))
    for name, config in sorted(with_retries(lambda: cluster.settings(topics)).items()):
        limit = " and ".join(_limits(config))
        if limit and "delete" in (policy := config.values.get("cleanup.policy", "")):
            text = f"holds a table, but has cleanup.policy={policy} with {limit}. Kafka will delete rows that aren't "
            text += "written again in time, and LOOKUP will find NULL. Set cleanup.policy=compact"
            yield Fault(name, Gravity.RISKY, text)


def log_faults(faults: Collection[Fault]) -> None:
    """Logs the faults, except those that only cost time, which are left to `tocsin doctor`."""
    for level, gravity in ((logging.WARNING, Gravity.RISKY), (logging.ERROR, Gravity.LOSSY)):
        for text in in_words(fault for fault in faults if fault.gravity == gravity and not fault.mended):
            log.log(level, "%s", text)
    for text in in_words(fault for fault in faults if fault.mended):
        log.info("%s", text)


def in_words(faults: Iterable[Fault]) -> list[str]:
    """Returns one sentence for each kind of fault, which names all the topics that have it."""
    topics: dict[str, list[str]] = {}
    for fault in faults:
        topics.setdefault(fault.text, []).append(fault.topic)
    return [
        f"the topic {names[0]} {text}" if len(names) == 1 else f"each of the topics {', '.join(names)} {text}"
        for text, names in topics.items()
    ]
