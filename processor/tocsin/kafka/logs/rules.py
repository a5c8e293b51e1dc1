"""This module follows an app's stored rules. Their topic is at once their state, their history and their lock.

A change is checked against all before it, and proposed as the app's next. Every reader takes the first
proposal of each number, so of two that race, all agree on the one that won. The other is checked again.

A backfill ends by this log too. A `halt` brings all partitions to a stop at one cut. If the very next change is
`warmed`, each takes its graft there. After any other, they go on as they were.

The log makes sense only from its first change. If Kafka deletes that, a running worker writes all the changes again.
"""

import time
import uuid
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from tocsin.common.clock import wall
from tocsin.common.errors import RunError
from tocsin.kafka.changelog.checkpoints import SavedCheckpoint
from tocsin.kafka.client.cluster import Cluster, PartitionId, Topic, with_retries
from tocsin.kafka.logs.grafts import read_graft
from tocsin.kafka.logs.tail import Tail
from tocsin.kafka.topics.app_topics import NEW_APP, AppTopics, Names
from tocsin.language.check.stored_rules import check_stored, with_rules
from tocsin.language.errors import PlanError
from tocsin.language.model.plan import Plan
from tocsin.language.model.rules import Rule
from tocsin.plugin import format_time
from tocsin.schemas import avro

if TYPE_CHECKING:
    from tocsin.engine.engine import Engine


@dataclass(frozen=True)
class RuleChange:
    """One record of the log: a change of a stored rule, or a step that ends a backfill."""

    id: str
    """By this id, a writer tells whether its proposal won."""
    seq: int
    """This is its number among all the app's changes, from 1."""
    name: str
    rule_version: int
    kind: Literal["install", "update", "archive", "replay", "halt", "proceed", "warmed"]
    """A replay doesn't make a new version of its rule."""
    text: str
    generation: int
    installed: int
    """This is the version at which the rule was last installed."""
    time: int
    actor: str
    provenance: str | None
    """This is JSON text."""
    reason: str | None
    ends: list[dict[str, Any]]
    """These are the end offsets of each source topic at the time of the change."""
    warming: dict[str, Any] | None = None
    """A `warmed` has the origins that get state, what had made that state cold, and where each graft is."""
    window_generation: int | None = None
    """If this is set, it goes into the names of the rule's windows in place of the generation."""
    cold: list[list[Any]] = field(default_factory=list)
    """These are the parts of the state that the change adds."""
    warm_up: int | None = None
    seconds: float = 0
    """Any worker may end a halt after this long."""

    @property
    def is_of_a_rule(self) -> bool:
        return bool(self.name)

    @property
    def windows(self) -> int:
        """Returns the number in the names of the rule's windows. An update keeps it, and so the unchanged windows."""
        return self.generation if self.window_generation is None else self.window_generation

    def begins_at(self, topic: Topic, partition: int) -> int:
        """Returns the offset of an input partition from which the change applies."""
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
    """The changes in <app>.rules, as of the last `catch_up`."""

    cluster: Cluster
    names: Names
    changes: list[RuleChange] = field(default_factory=list)
    """These are the proposals that won, in order. An epoch is a count of them."""
    latest: dict[str, RuleChange] = field(default_factory=dict)
    warmed: set[str] = field(default_factory=set)
    """The cold state of these causes has been warmed."""
    looked_at: float = float("-inf")

    def __post_init__(self) -> None:
        self._tail = Tail(self.cluster, self.names.app, self.names.rules, "rule-change")
        self._ahead: dict[int, RuleChange] = {}
        """These changes came after predecessors that were deleted, and that may yet be written again."""
        self._whole_from = 0
        """This is the offset of the latest copy of the first change."""

    def catch_up(self) -> "RuleLog":
        """Reads the new records. Raises KafkaException if Kafka doesn't answer, and RunError if changes are lost."""
        began = time.monotonic()
        for record in self._tail.read_new():
            self._take(record)
        if self._ahead or (self._tail.lost_before and not self.changes):
            raise self.lost()
        self.looked_at = began
        return self

    def lost(self) -> RunError:
        """Returns the error for lost changes. Going on would end those rules' open alerts, with nothing recovered."""
        loss = f"the topic {self.names.rules} has lost changes of the stored rules, to retention or with the topic"
        remedy = f"If a worker is still running, it writes them back within a minute. Otherwise {NEW_APP}"
        return RunError(f"{loss}. {remedy}")

    def write_back(self) -> bool:
        """Appends all changes again if Kafka has deleted the first, and says whether it did."""
        if not self.changes or self._tail.first_offset() <= self._whole_from:
            return False
        self.cluster.append(self.names.rules, *(change.encode() for change in self.changes))
        self.catch_up()
        return True

    def active(self, epoch: int | None = None) -> list[RuleChange]:
        """Returns the rules in force at an epoch, or now, in the order in which they were installed."""
        rules: dict[str, RuleChange] = {}
        for change in self.changes[:epoch]:
            if change.kind == "archive":
                del rules[change.name]
            elif change.kind in ("install", "update"):
                rules[change.name] = change
        return list(rules.values())

    def take_effect(self, engine: "Engine", origin: str, epoch: int, plan: Plan, suspended: Collection[str]) -> None:
        """Applies the changes up to an epoch to one origin of an engine. Only the first of them can be `warmed`."""
        # Commands read this log too, and they need not load the engine.
        from tocsin.engine.backfill.graft import apply_graft, decode_graft

        before = engine.epochs.get(origin, 0)
        change = self.changes[before]
        if change.kind == "warmed" and change.warming and origin in change.warming["origins"]:
            offset = change.warming["offsets"][str(engine.partition)]
            if data := read_graft(self.cluster, self.names, self.changes[before - 1].id, engine.partition, offset):
                engine.shuffle.begin_epoch(origin, epoch)  # A halted merge would take no more rows of the old one.
                apply_graft(engine, origin, decode_graft(data))
        engine.suspended = suspended
        engine.take_rules(origin, epoch, plan)

    @property
    def open_halt(self) -> RuleChange | None:
        return self.changes[-1] if self.changes and self.changes[-1].kind == "halt" else None

    def halts(self, epoch: int) -> bool:
        """Whether an origin that has taken this many changes has to stay as it is."""
        kinds = [change.kind for change in self.changes[epoch - 1 : epoch + 1]] if epoch else []
        return kinds in (["halt"], ["halt", "warmed"])

    def halt(self, topics: AppTopics, seconds: float) -> RuleChange | None:
        """Proposes to stop the partitions at the input's current ends. Returns None if another change came first."""
        inputs = [topic for topic in topics.inputs.values() if topic.name != self.names.shuffle]
        ends = ends_of(inputs, self.cluster.readable_ends(tp for topic in inputs for tp in topic.tps))
        return self._propose(len(self.changes) + 1, "halt", ends=ends, seconds=seconds)

    def finish_halt(self, halt: RuleChange, causes: list[str], origins: list[str], offsets: Mapping[str, int]) -> bool:
        """Proposes that the partitions take their grafts. Returns False if the halt was over already."""
        warming = {"causes": causes, "origins": origins, "offsets": offsets}
        return self._propose(halt.seq + 1, "warmed", warming=warming) is not None

    def end_halt(self, halt: RuleChange) -> None:
        """Lets the partitions go on as they were, unless the halt is over already."""
        if self.open_halt is halt:
            self._propose(halt.seq + 1, "proceed")

    def _propose(self, seq: int, kind: Literal["halt", "proceed", "warmed"], **fields: Any) -> RuleChange | None:
        """Appends a change that is of no rule, and returns it if it won its number."""
        blank = RuleChange(uuid.uuid4().hex, seq, "", 0, kind, "", 0, 0, wall(), "", None, None, [])
        self.cluster.append(self.names.rules, replace(blank, **fields).encode())
        winner = self.catch_up().changes[seq - 1]
        return winner if winner.id == blank.id else None

    def _take(self, record: dict[str, Any]) -> None:
        del record["version"]
        proposal = RuleChange(**record)
        if proposal.seq > len(self.changes):
            self._ahead.setdefault(proposal.seq, proposal)
        if proposal.seq == 1 and (not self.changes or proposal.id == self.changes[0].id):
            self._whole_from = self._tail.position
        while change := self._ahead.pop(len(self.changes) + 1, None):
            self.changes.append(change)
            if change.kind == "warmed" and change.warming:
                self.warmed.update(change.warming["causes"])
            elif change.is_of_a_rule and change.kind != "replay":
                self.latest[change.name] = change


def whole_rule_log(cluster: Cluster, names: Names, saved: Iterable[SavedCheckpoint]) -> RuleLog:
    """Reads the log, and raises RunError if it lacks changes that these checkpoints have taken."""
    log = RuleLog(cluster, names)
    if with_retries(lambda: cluster.topics([names.rules])):
        with_retries(log.catch_up)
    if any(epoch > len(log.changes) for each in saved for epoch in each.checkpoint["epochs"].values()):
        raise log.lost()
    return log


def ends_of(topics: Iterable[Topic], offsets: Mapping[PartitionId, int]) -> list[dict[str, Any]]:
    """Returns the `ends` field of a change."""
    return [{"topic": t.name, "topic_id": t.id, "offsets": [offsets[tp] for tp in t.tps]} for t in topics]


class PlansByEpoch:
    """One plan, which it combines with the stored rules of any epoch."""

    def __init__(self, plan: Plan, log: RuleLog, allowed: Collection[str]) -> None:
        self.log = log
        self.faults: dict[str, str] = {}
        """This says why each rule that the last `plan_at` left out doesn't suit the plan."""
        self._plan, self._allowed = plan, allowed
        self._checked: dict[str, Rule] = {}

    def plan_at(self, epoch: int | None = None, without: str | None = None) -> Plan:
        """Returns the plan with the rules in force at an epoch, or now, except the one named and any that don't fit."""
        plan, self.faults = self._plan, {}
        for change in self.log.active(epoch):
            if change.name != without:
                try:
                    rule = self._checked.get(change.id) or self._check(plan, change)
                except PlanError as error:
                    self.faults[change.name] = error.mistakes[0].message
                else:
                    plan = with_rules(plan, [rule])
        return plan

    def _check(self, plan: Plan, change: RuleChange) -> Rule:
        rule = check_stored(plan, change.text, self._allowed, change.windows, change.installed, change.rule_version)
        self._checked[change.id] = replace(rule, generation=change.generation)
        return self._checked[change.id]
