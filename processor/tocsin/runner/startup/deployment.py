"""Records a worker's plan in <app>.plans, and tells whether it is still the one that the app runs."""

import logging
from typing import Any

from confluent_kafka import KafkaException

from tocsin.common.clock import wall
from tocsin.common.errors import RunError, StartOver, UsageError
from tocsin.kafka.client.clients import SESSION_TIMEOUT_MS
from tocsin.kafka.client.cluster import Cluster, PartitionId, Topic, with_retries
from tocsin.kafka.logs.deployments import Beginning, DeploymentLog, offsets_of
from tocsin.kafka.topics.app_topics import NEW_APP, RESET_OFFSETS, AppTopics, Names, verify_same
from tocsin.runner.app import App

log = logging.getLogger(__name__)

_SESSIONS_BEFORE_A_TAKEOVER = 3
"""Long enough for a worker of the latest plan to be restarted."""


def refuse_stray_run(cluster: Cluster, names: Names, fingerprint: str) -> None:
    """Raises UsageError if workers run another plan. A run that ends would make them stand by, and leave the app with
    none.
    """
    if not with_retries(lambda: cluster.topics([names.plans])):
        return
    deployed = DeploymentLog(cluster, names)
    if with_retries(deployed.catch_up).fingerprint == fingerprint:
        return
    members = cluster.members_that_stay(names.app)
    if members and with_retries(deployed.catch_up).fingerprint != fingerprint:
        raise UsageError(
            f"the app {names.app} is live on another plan, with a worker on {members[0].host}, and --until-end would "
            "leave it with none. Try this plan with tocsin backtest or under another --app name, or stop the workers"
        )


class Deployment:
    """Stands for a worker's plan. Making one records it as the latest, unless the worker has only been restarted.

    If no worker of the latest plan is left, one of an earlier plan takes over. Its plan only stands in, and gives way
    as soon as a worker of a later one is back.
    """

    def __init__(self, app: App, sinks: list[str]) -> None:
        cluster, instance = app.cluster, app.options.instance
        self.starts: dict[PartitionId, int] = {}
        """Each input partition's first offset, while the plan is the latest."""
        self._cluster, self._topics, self._fingerprint, self._instance = cluster, app.topics, app.fingerprint, instance
        self._deployed = deployed = with_retries(app.deployed.catch_up)
        self._app, self._sinks, self._adopted = app, sinks, 0
        self._unattended: tuple[int, float] | None = None
        """The number of a deployment that has no worker, and when that was first seen."""
        log.info("starting %s with the plan %s", app.names.app, app.fingerprint)
        if deployed.loss:
            log.warning("%s", deployed.loss)
        while not app.options.stops_on_input_change and (starts := self._starts_of_recreated()):
            _append(cluster, app.topics, deployed.successor(starts=list((deployed.starts | starts).values())))
            with_retries(deployed.catch_up)
        self._verify()
        if deployed.fingerprint not in (app.fingerprint, "") and app.options.has_run:
            return
        known = instance is None or deployed.instances.get(instance) == app.fingerprint
        # One that comes back with the plan that it had, in the middle of a roll, is no rollback.
        is_restart = instance is not None and known
        is_outdated = deployed.fingerprint != app.fingerprint and not deployed.yields_to(app.fingerprint)
        if is_restart and is_outdated and with_retries(self._others_run):
            return
        offers_the_same = (deployed.actions, deployed.sinks) == (app.rules.allowed, sinks)
        if deployed.fingerprint == app.fingerprint and not (known and offers_the_same):
            self._record(number=deployed.number)
        while deployed.fingerprint != app.fingerprint:
            self._propose(app.options.beginning, takeover=is_restart)
            with_retries(deployed.catch_up)
        with_retries(lambda: self.is_latest(ask=False))

    def is_latest(self, ask: bool = True) -> bool:
        """Returns whether this plan is the latest, and if so adopts its first offsets and its secret. Raises
        KafkaException.

        Without `ask`, it goes by the last look at the log.
        """
        deployed = self._deployed.catch_up() if ask else self._deployed
        if deployed.fingerprint == self._fingerprint and deployed.number != self._adopted:
            self._topics.verify(self._cluster)  # Another worker may have found an input re-created.
            self._verify()
            self._adopted = deployed.number
            self._app.plan.masker.adopt(deployed.secret)
            # A partition that was added later is read from its start.
            self.starts |= {tp: 0 for topic in self._topics.inputs.values() for tp in topic.tps}
            for name in self._topics.inputs:
                self.starts |= {(name, n): offset for n, offset in enumerate(deployed.starts[name]["offsets"])}
        return deployed.fingerprint == self._fingerprint

    @property
    def is_unattended(self) -> bool:
        """Whether `is_back` last found that no worker runs the app."""
        return self._unattended is not None

    def is_back(self) -> bool:
        """Returns whether this plan is the latest again, and takes over if nobody does the work.

        A worker that stands by calls it about once a second.
        """
        try:
            if not self.is_latest() and self._should_take_over():
                log.warning("taking over with this worker's plan, in place of the plan %s", self._deployed.fingerprint)
                # The app has dropped any topic that only this plan reads, and reading its history would page again.
                self._propose("end", takeover=True)
                return self.is_latest()
            return self.is_latest(ask=False)
        except KafkaException:
            # After an outage, the other workers need time to join again.
            self._unattended = self._unattended and (self._unattended[0], self._app.clock.monotonic())
            return False

    def _should_take_over(self) -> bool:
        is_later = self._deployed.yields_to(self._fingerprint)
        if not is_later and self._others_run():
            self._unattended = None
            return False
        self._topics.verify(self._cluster)  # They may have changed while this worker stood by.
        if is_later:
            return True
        if self._unattended is None or self._unattended[0] != self._deployed.number:
            self._unattended = self._deployed.number, self._app.clock.monotonic()
        session = self._cluster.clients.number("session.timeout.ms", SESSION_TIMEOUT_MS) / 1000
        return self._app.clock.monotonic() - self._unattended[1] > _SESSIONS_BEFORE_A_TAKEOVER * session

    def _propose(self, beginning: Beginning, takeover: bool) -> None:
        """Appends this plan to the log, with the first offsets of the topics that are new to the app."""
        cluster, topics, deployed, shuffle = self._cluster, self._topics, self._deployed, self._topics.names.shuffle
        # What is in the shuffle of an app that had none is left from some plan before.
        wanted = [(t, "end" if t.name == shuffle else beginning) for t in topics.inputs.values()]
        # The state topic too, or once the group's offsets expire a new one would pass for a first start.
        wanted.append((topics.written[topics.names.state], "start"))
        starts = [deployed.starts.get(t.name) or _choose(cluster, t, where, t.name != shuffle) for t, where in wanted]
        plan = {"text": self._app.plan.text, "schemas": self._app.schemas, "fingerprint": self._fingerprint}
        self._record(**plan, starts=starts, takeover=takeover)

    def _record(self, **changes: Any) -> None:
        """Appends a deployment with this worker's name, and with what its settings offer stored rules."""
        own = {"instance": self._instance, "actions": self._app.rules.allowed, "sinks": self._sinks}
        _append(self._cluster, self._topics, self._deployed.successor(**own, **changes))

    def _starts_of_recreated(self) -> dict[str, dict[str, Any]]:
        """Returns new starts for the inputs that were re-created. They keep the count that the state was placed by."""
        known, topics = self._deployed.starts, self._topics
        inputs = [topic for topic in topics.inputs.values() if topic.id and topic.name != topics.names.shuffle]
        changed = [topic for topic in inputs if topic.name in known and known[topic.name]["topic_id"] != topic.id]
        if changed:
            with_retries(lambda: topics.verify(self._cluster))  # Or an older id could replace a newer one.
        # One that was missing when the plan took over has no count yet.
        counts = {topic.name: len(known[topic.name]["offsets"]) or topic.partitions for topic in changed}
        return {
            t.name: known[t.name] | {"topic_id": t.id, "offsets": [0] * counts[t.name], "skipped_before": None}
            for t in changed
        }

    def _others_run(self) -> bool:
        members = self._cluster.members(self._topics.names.app)
        return any(member.instance is None or member.instance != self._instance for member in members)

    def _verify(self) -> None:
        """Checks that the log of plans speaks of the very topics that this worker has found."""
        for topic in (self._topics.written[self._topics.names.state], *self._topics.inputs.values()):
            if not (topic.id and (start := self._deployed.starts.get(topic.name))):
                continue
            if topic.name in self._topics.names.own:
                verify_same(start["topic_id"], topic, NEW_APP)
            elif self._app.options.stops_on_input_change:
                verify_same(start["topic_id"], topic, RESET_OFFSETS)
            elif start["topic_id"] != topic.id:  # Another worker recorded it just before it was re-created.
                raise StartOver(f"the topic {topic.name} was deleted and re-created")


def _choose(cluster: Cluster, topic: Topic, beginning: Beginning, is_source: bool) -> dict[str, Any]:
    """Returns the log's entry for a topic that the app begins to read."""
    chosen, skipped_before = offsets_of(cluster, topic, beginning), None
    if beginning != "start" and is_source:
        skipped = sum(chosen.values()) - sum(offsets_of(cluster, topic, "start").values())
        if skipped:
            skipped_before = min(beginning, wall()) if isinstance(beginning, int) else wall()
        count = f"{skipped:,}"
        log.info("first start on %s: skipping %s records (a new app with --from start reads them)", topic.name, count)
    offsets = [chosen[tp] for tp in topic.tps]
    return {"topic": topic.name, "topic_id": topic.id, "offsets": offsets, "skipped_before": skipped_before}


def _append(cluster: Cluster, topics: AppTopics, record: bytes) -> None:
    plans, journal = topics.names.plans, topics.names.journal
    if len(record) > min(topics.room[plans], topics.room[journal]):
        raise RunError(f"the plan doesn't fit in a message: raise max.message.bytes of {plans} and {journal}")
    cluster.append(plans, record)
