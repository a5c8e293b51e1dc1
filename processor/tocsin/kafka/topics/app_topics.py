"""This module names an app's topics, creates the missing ones, and checks that the inputs suit the plan."""

import logging
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from tocsin.common.errors import RunError, StartOver, Unreachable, UsageError
from tocsin.kafka.client.cluster import Cluster, Topic, with_retries
from tocsin.kafka.topics import settings
from tocsin.kafka.topics.settings import FOREVER, MONTH, SHUFFLE, STATE, Fault, SettingsReview
from tocsin.language.model.plan import Plan
from tocsin.plugin import did_you_mean

log = logging.getLogger(__name__)

NEW_APP = "run tocsin reset all, or start under a new --app name: either begins with no state"
RESET_OFFSETS = "run tocsin reset offsets, which keeps the state"

_APP_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}")
_MESSAGE_OVERHEAD = 512


@dataclass(unsafe_hash=True)
class Names:
    """The names of an app's own topics. Creating it raises UsageError if Kafka wouldn't take them."""

    app: str

    def __post_init__(self) -> None:
        if not _APP_NAME.fullmatch(self.app):
            raise UsageError(f"{self.app!r} can't be an app's name: use up to 200 letters, digits, . _ and -")
        self.state = f"{self.app}.state"
        self.firings = f"{self.app}.firings"
        self.dumps = f"{self.app}.dumps"
        self.journal = f"{self.app}.journal"
        self.dead_letters = f"{self.app}.dead-letters"
        self.failed = f"{self.app}.failed"
        self.plans = f"{self.app}.plans"
        self.rules = f"{self.app}.rules"
        self.silences = f"{self.app}.silences"
        self.acknowledgements = f"{self.app}.acknowledgements"
        self.timeline = f"{self.app}.timeline"
        self.warmings = f"{self.app}.warmings"
        self.shuffle = f"{self.app}.shuffle"
        self.relay = f"{self.app}.faust"
        self.logs = [self.plans, self.rules, self.silences]
        """These topics have one partition, and are kept for ever."""
        self.monthly = [self.firings, self.dumps, self.journal, self.dead_letters, self.failed]
        """These topics keep a month, and are partitioned like the state."""
        self.own = [self.state, *self.logs, self.acknowledgements, self.warmings, self.shuffle, self.relay]
        self.own += [self.timeline, *self.monthly]


@dataclass(frozen=True)
class AppTopics:
    """The topics that a worker reads and writes, as they were at its start."""

    names: Names
    inputs: dict[str, Topic]
    """These are the sources' topics and, if the plan has one, the shuffle."""
    written: dict[str, Topic]
    room: dict[str, int]
    """This many bytes of key and value fit in a message of each written topic."""
    faults: list[Fault] = field(default_factory=list, kw_only=True)
    """These faults were found in the settings of the app's own topics, and may have been mended."""
    width: int | None = field(default=None, kw_only=True)
    """The state is placed in this many partitions. During a rescaling, its topic has more."""

    @property
    def partitions(self) -> int:
        return self.width or self.written[self.names.state].partitions

    def narrower_than(self, partitions: int) -> list[str]:
        """Returns those of the app's own topics that are partitioned like the state, and have fewer partitions."""
        names = (*self.names.monthly, self.names.shuffle, self.names.state)
        return [name for name in names if name in self.written and self.written[name].partitions < partitions]

    def inputs_of(self, partition: int) -> list[str]:
        return [topic.name for topic in self.inputs.values() if partition < topic.partitions]

    def verify(self, cluster: Cluster) -> None:
        """Raises StartOver if a topic has changed since the start, and RunError if state is lost."""
        vital = [self.written[name] for name in (self.names.state, self.names.shuffle) if name in self.written]
        now = cluster.topics([*self.inputs, *self.written])
        # The vital ones come first, since a worker that started over would create them again, empty.
        for topic in (*vital, *self.inputs.values(), *self.written.values()):
            found = now.get(topic.name, absent(topic.name))
            # A broker that has just started may not know the topic yet.
            if found == topic or (topic.name not in now and topic.name in cluster.topic_names()):
                continue
            if found.id == topic.id:
                if topic.name in self.inputs or topic.name in self.names.own:  # An output may have any count.
                    raise StartOver(count_change(topic.name, topic.partitions, found.partitions))
                continue
            change = f"the topic {topic.name} was deleted{' and re-created' if topic.name in now else ''}"
            if topic in vital:
                raise RunError(f"{change}, so the app has lost state. To go on, {NEW_APP}")
            raise StartOver(change)


def absent(name: str) -> Topic:
    """Returns a stand-in for a topic that has been deleted. It has no partitions, so the app finds it idle."""
    return Topic(name, "", 0)


def count_change(topic: str, before: int, after: int) -> str:
    return f"the topic {topic} has {'grown' if after > before else 'shrunk'} from {before} to {after} partitions"


def verify_same(known_id: str, now: Topic, remedy: str) -> None:
    """Raises RunError if the topic has been re-created since its id was noted."""
    if now.id != known_id:
        change = f"the topic {now.name} was deleted and re-created"
        raise RunError(f"{change}, so the saved offsets mean nothing. To go on, {remedy}")


def existing_topics(cluster: Cluster, names: Collection[str], may_be_absent: Collection[str] = ()) -> dict[str, Topic]:
    """Describes the topics. Raises RunError for a missing one, unless it may be absent."""
    topics = with_retries(lambda: cluster.topics(names)) if names else {}
    for name in sorted(set(names) - set(topics) - set(may_be_absent)):
        hint = did_you_mean(name, with_retries(cluster.topic_names))
        raise RunError(f"there is no topic {name}: {hint or 'create it, or fill it with tocsin feed'}")
    return {name: topics.get(name, absent(name)) for name in names}


def app_topic(cluster: Cluster, names: Names, name: str) -> Topic:
    """Describes one of an app's own topics. Raises RunError, which says that there is no such app, if it is missing."""
    topic = with_retries(lambda: cluster.topics([name])).get(name)
    if topic is None:
        apps = [n.removesuffix(".firings") for n in with_retries(cluster.topic_names) if n.endswith(".firings")]
        hint = did_you_mean(names.app, apps) or "it has never run on this cluster"
        raise RunError(f"there is no app {names.app}: {hint}")
    return topic


def require_topics(plan: Plan) -> None:
    """Raises UsageError unless the plan's sources have the topics that it needs to run on Kafka."""
    for stage in plan.stages_for(plan.outputs):
        has_topic = any(source.topic for source in stage.sources)
        for source in stage.sources:
            if source.topic is None and not (has_topic and source.can_repeat):
                raise UsageError(
                    f"{source.name} comes from a file. On Kafka it needs a TOPIC, unless it is a signal with no "
                    "KEY that is only read beside a topic's"
                )
    if not any(source.topic for source in plan.sources):
        raise UsageError("on Kafka, a plan needs a stream with a TOPIC")


def find_inputs(
    cluster: Cluster, plan: Plan, may_be_absent: Collection[str] = (), placed_by: Mapping[str, int] | None = None
) -> dict[str, Topic]:
    """Describes the plan's input topics. Raises UsageError unless their partition counts suit the plan.

    `placed_by` has the counts that an app's state is placed by. The app can go on with a plan that suits those.
    """
    inputs = existing_topics(cluster, {source.topic for source in plan.sources if source.topic}, may_be_absent)
    counts = {name: topic.partitions for name, topic in inputs.items() if topic.id}
    try:
        require_fit(plan, counts)
    except UsageError:
        require_fit(plan, {name: (placed_by or {}).get(name, count) for name, count in counts.items()})
    return inputs


def require_fit(plan: Plan, partitions: Mapping[str, int]) -> None:
    """Raises UsageError unless the plan can run partition by partition on topics with these counts."""
    for stage in plan.stages_for(plan.outputs):
        if stage.shuffled:
            continue
        counts = {s.name: partitions[s.topic] for s in stage.sources if s.topic and s.topic in partitions}
        if len(set(counts.values())) > 1:
            raise UsageError(
                f"{' and '.join(counts)} are computed together, but their topics have "
                f"{' and '.join(map(str, counts.values()))} partitions, so a key's records wouldn't meet. "
                "Partition the topics alike"
            )
        if stage.stateful and not stage.key_types and (count := max(counts.values(), default=0)) > 1:
            raise UsageError(
                f"{next(iter(counts))} has no KEY and its topic has {count} partitions, so its windows, variables, "
                "episodes and dumps would each see only part of the records. "
                "Declare a KEY field, give it one with PARTITION BY, or use a topic of one partition"
            )


def prepare_topics(cluster: Cluster, names: Names, plan: Plan, inputs: dict[str, Topic]) -> AppTopics:
    """Creates the app's missing topics and outputs, and reviews their settings. A worker calls it at its start."""
    outputs = {output.topic for output in plan.outputs.values()}
    if clash := (outputs | set(inputs)) & set(names.own):
        raise UsageError(f"the plan uses the topic {min(clash)}, which is the app's own: choose another --app name")
    widest = max(inputs.values(), key=lambda topic: topic.partitions)
    state = cluster.ensure({names.state: (widest.partitions or 1, STATE)})[names.state]
    existing = with_retries(lambda: cluster.topics(names.own))
    shuffle = [names.shuffle] if plan.shuffles else []
    wanted = dict.fromkeys(names.monthly, (state.partitions, MONTH))
    wanted |= {name: (state.partitions, {}) for name in outputs}
    wanted |= {name: (1, FOREVER if name in existing else settings.log_config(cluster, name)) for name in names.logs}
    wanted |= dict.fromkeys(shuffle, (state.partitions, SHUFFLE))
    written = {names.state: state} | cluster.ensure(wanted)
    log_config = FOREVER if names.acknowledgements in existing else settings.log_config(cluster, names.acknowledgements)
    loss = "No alert can be acknowledged until it is there, with one partition and no retention"
    written |= _if_allowed(cluster, names.acknowledgements, 1, log_config, loss)
    loss = "Alerts have no timeline until the workers are restarted with it there"
    written |= _if_allowed(cluster, names.timeline, state.partitions, MONTH, loss)
    review = _review(cluster, names, existing | written)
    largest = cluster.clients.number("message.max.bytes", 1_000_000)
    if largest < settings.LEAST_MESSAGE_BYTES:
        raise UsageError(f"[kafka] message.max.bytes is too small: raise it to {settings.LEAST_MESSAGE_BYTES} or more")
    room = {name: min(largest, review.largest_message(name)) - _MESSAGE_OVERHEAD for name in written}
    return AppTopics(names, inputs | {name: written[name] for name in shuffle}, written, room, faults=review.faults)


def _if_allowed(cluster: Cluster, name: str, partitions: int, config: dict[str, str], loss: str) -> dict[str, Topic]:
    """Creates a topic that the app can do without. An app that is older than that topic may have lost the right."""
    try:
        return cluster.ensure({name: (partitions, config)})
    except Unreachable:
        raise
    except RunError as error:
        log.warning("%s. %s", error, loss)
        return {}


def grow_own_topics(cluster: Cluster, topics: AppTopics, partitions: int) -> str | None:
    """Adds partitions to the app's topics that have fewer. If Kafka refuses, it returns the reason and the remedy."""
    narrow = topics.narrower_than(partitions)
    try:
        cluster.add_partitions(narrow, partitions)
    except Unreachable:
        raise
    except RunError as error:
        grant = f"Grant Alter on the topics with the prefix {topics.names.app}."
        return f"{error}. {grant}, or else give {', '.join(narrow)} {partitions} partitions each"
    return None


def _review(cluster: Cluster, names: Names, topics: dict[str, Topic]) -> SettingsReview:
    """Checks and mends the settings of the app's own topics. Raises RunError if a worker can't start with them."""
    special = {names.state: STATE, names.shuffle: SHUFFLE, names.acknowledgements: FOREVER}
    special |= dict.fromkeys(names.logs, FOREVER)
    usual = {name: special.get(name, MONTH) for name in names.own if name in topics}
    has_run = any(with_retries(lambda: cluster.ends(topics[names.plans].tps)).values())
    review = SettingsReview(cluster, names.app, topics, usual, has_run)
    if review.blockers:
        remedy = f". If state may have been lost, {NEW_APP}" if has_run else ""
        raise RunError("; ".join(settings.in_words(review.blockers)) + remedy)
    return review
