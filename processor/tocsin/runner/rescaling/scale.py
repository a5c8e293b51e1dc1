"""Compares the partition counts that an app's state is placed by with those that its topics have."""

import logging
from collections.abc import Mapping
from dataclasses import replace

from tocsin.common.errors import RunError, StartOver
from tocsin.kafka.topics.app_topics import grow_own_topics
from tocsin.runner.app import App

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_TRIES = 30


class Scale:
    """Finds the changes at a worker's set-up, and has the app run on as many partitions as the state is placed in."""

    def __init__(self, app: App) -> None:
        """Raises RunError if a count has changed and the settings ask for a stop."""
        self._cluster, self._app, deployed = app.cluster, app, app.deployed
        self._known = deployed.counts, deployed.rescalings
        names, state = app.names, app.topics.written[app.names.state]
        self.inputs = {name: t for name, t in app.topics.inputs.items() if t.id and name != names.shuffle}
        self.counts: Mapping[str, int] = {name: t.partitions for name, t in self.inputs.items()} | deployed.counts
        """For each input, the count by which its keys' state is placed."""
        self.before = deployed.counts.get(names.state, state.partitions)
        self.after = max(self.before, state.partitions, *(topic.partitions for topic in self.inputs.values()))
        self.changes = deployed.count_changes([*self.inputs.values(), state])
        if self.changes and app.options.stops_on_input_change:
            raise RunError(f"{self.changes[0]}. To go on, run tocsin reset partitions, which moves the state")
        if deployed.rerouting:
            self.changes.append("a record was not in the partition that its key's state has moved to")
        self.refusal: str | None = None
        """Why the app's own topics have too few partitions, if they have."""
        self._try_at = 0.0
        app.topics = replace(app.topics, width=self.before)

    def check(self) -> None:
        """Adds partitions to the app's own topics if they need more. Call it while the worker's plan is the latest.

        Raises StartOver once the counts have changed, and else may raise KafkaException or RunError.
        """
        if (self._app.deployed.counts, self._app.deployed.rescalings) != self._known:
            raise StartOver("the app's state is placed by other partition counts now")
        topics = self._app.topics
        if topics.narrower_than(self.after) and self._app.clock.monotonic() >= self._try_at:
            refusal = grow_own_topics(self._cluster, topics, self.after)
            if refusal is None:
                raise StartOver(f"the app's own topics have {self.after} partitions now")
            if topics.narrower_than(self.before):
                raise RunError(refusal)
            if refusal != self.refusal:
                log.error("%s. Until then one worker runs the whole app", refusal)
            self.refusal, self._try_at = refusal, self._app.clock.monotonic() + _SECONDS_BETWEEN_TRIES
