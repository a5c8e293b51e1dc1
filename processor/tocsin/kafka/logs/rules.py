"""The stored rules of an app. Their topic is the log, the history and the lock.

A change is checked against all before it, and proposed as the app's next. Every reader takes the first
proposal of each number, so of two that race, all agree on the one that won. The other is checked again.
"""

import time
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

import msgspec

from tocsin import avro
from tocsin.engine.engine import Engine
from tocsin.engine.warming import warm
from tocsin.kafka.cluster import Cluster, Topic
from tocsin.kafka.logs.tail import Tail
from tocsin.kafka.logs.warmings import read_warming
from tocsin.kafka.topics import Names
from tocsin.language.check_stored import check_stored, with_rules
from tocsin.language.errors import PlanError
from tocsin.language.plan import Plan
from tocsin.language.rules import Rule
from tocsin.plugin import format_time


@dataclass(frozen=True)
class RuleChange:
    id: str
    """Tells its writer whether it won."""
    seq: int
    """Its number among all of the app's, from 1."""
    name: str
    rule_version: int
    kind: Literal["install", "update", "archive", "replay"]
    """A replay is no version of its own."""
    text: str
    generation: int
    installed: int
    """The version that began this life of the rule."""
    time: int
    actor: str
    provenance: str | None
    """JSON."""
    reason: str | None
    ends: list[dict[str, Any]]
    """Of each source topic, at the time."""
    warming: dict[str, Any] | None = None
    """For a replay: where the rule's records come from in a partition, and where each partition's values are."""
    window_generation: int | None = None
    """It goes into the names of the rule's windows, if the generation doesn't."""

    @property
    def windows(self) -> int:
        """An update keeps this number, and with it the windows that it doesn't change."""
        return self.generation if self.window_generation is None else self.window_generation

    def begins_at(self, topic: Topic, partition: int) -> int:
        offsets = next((end["offsets"] for end in self.ends if end["topic_id"] == topic.id), ())
        return int(offsets[partition]) if partition < len(offsets) else 0

    def encode(self) -> bytes:
        return avro.encode("rule-change", **asdict(self))

    def to_json(self) -> dict[str, Any]:
        shown = {"rule": self.name, "version": self.rule_version, "change": self.kind, "text": self.text}
        shown |= {"generation": self.generation, "time": format_time(self.time), "actor": self.actor}
        return shown | {"provenance": self.provenance and msgspec.json.decode(self.provenance), "reason": self.reason}


@dataclass
class RuleLog:
    cluster: Cluster
    names: Names
    changes: list[RuleChange] = field(default_factory=list)
    """Those that won. An epoch is a number of these."""
    latest: dict[str, RuleChange] = field(default_factory=dict)
    replays: dict[tuple[str, int], RuleChange] = field(default_factory=dict)
    """By name and generation."""
    looked_at: float = float("-inf")

    def __post_init__(self) -> None:
        self._tail = Tail(self.cluster, self.names.app, self.names.rules, "rule-change")

    def catch_up(self) -> "RuleLog":
        """Raises KafkaException if Kafka doesn't answer."""
        began = time.monotonic()
        for record in self._tail.news():
            self._take(record)
        self.looked_at = began
        return self

    def active(self, epoch: int | None = None) -> list[RuleChange]:
        """In the order of their installing."""
        rules: dict[str, RuleChange] = {}
        for change in self.changes[:epoch]:
            if change.kind == "archive":
                del rules[change.name]
            elif change.kind != "replay":
                rules[change.name] = change
        return list(rules.values())

    def warm(self, engine: Engine, origin: str, epochs: slice) -> None:
        """Carries out the replays among these changes, just after the engine has taken them."""
        for change in self.changes[epochs]:
            offsets = change.warming["offsets"] if change.warming and change.warming["origin"] == origin else {}
            if (offset := offsets.get(str(engine.partition))) is not None and (
                data := read_warming(self.cluster, self.names, change.id, engine.partition, offset)
            ):
                warm(engine.spaces, data)

    def _take(self, record: dict[str, Any]) -> None:
        del record["version"]
        if (change := RuleChange(**record)).seq == len(self.changes) + 1:
            self.changes.append(change)
            if change.kind == "replay":
                self.replays[change.name, change.generation] = change
            else:
                self.latest[change.name] = change


class PlansByEpoch:
    """One plan with the stored rules of any epoch."""

    def __init__(self, plan: Plan, log: RuleLog, allowed: Collection[str]) -> None:
        self.log = log
        self.faults: dict[str, str] = {}
        """Why each of the rules that was last asked for and left out doesn't suit the plan."""
        self._plan, self._allowed = plan, allowed
        self._checked: dict[str, Rule] = {}

    def plan_at(self, epoch: int | None = None, without: str | None = None) -> Plan:
        plan, self.faults = self._plan, {}
        for change in (change for change in self.log.active(epoch) if change.name != without):
            try:
                rule = self._checked.get(change.id) or replace(
                    check_stored(
                        plan, change.text, self._allowed, change.windows, change.installed, change.rule_version
                    ),
                    generation=change.generation,
                )
            except PlanError as error:
                self.faults[change.name] = error.mistakes[0].message
                continue
            self._checked[change.id] = rule
            plan = with_rules(plan, [rule])
        return plan
