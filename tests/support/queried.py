"""One engine whose commits go straight to a hub, with no Kafka between."""

import json

from tests.support.driver import Driver, built_in
from tocsin.kafka.changelog.state import CHECKPOINT_KEY, StateLog
from tocsin.server.queries.commits import Commits
from tocsin.server.queries.hub import Hub
from tocsin.server.queries.listeners import Limits
from tocsin.server.queries.state import AppState, Changes


class Queried:
    def __init__(self, plan, room=1_000_000, catalog=None, **limits):
        self.driver = Driver(plan, catalog=catalog)
        self.hub = Hub(catalog or built_in(), Limits(**limits))
        self.hub.install(AppState(self.driver.plan), {})
        self.commits = Commits(0, self.hub.state.relations.from_state)
        self._log, self._room = StateLog(), room

    def commit(self, *records):
        self.driver.feed(records)
        self.read(self.records())
        return self

    def records(self):
        """Those of the next commit. Its checkpoint is left empty."""
        return [*self._log.split(self.driver.checkpoint(), self._room), (CHECKPOINT_KEY, None)]

    def read(self, records):
        for name, value in records:
            if self.commits.add(name, value):
                self.hub.apply(Changes(self.commits.take()), {})

    def put(self, table, key, row):
        self.hub.apply(Changes(tables={table: [(key, row)]}), {})

    def rows(self, text):
        return [tuple(row.values()) for row in self.hub.answer(text)["rows"]]

    def listen(self, text, mode="sync"):
        return Reader(self.hub.listen(text, mode, lambda: None))


class Reader:
    """Keeps the answer as a client would."""

    def __init__(self, listener=None):
        self.listener, self.answer = listener, {}

    def read(self):
        """All the notices that wait."""
        notices = []
        while notice := self.listener.take():
            notices.append(self.take(json.loads(notice.json)))
        return notices

    def take(self, notice):
        rows = ({} if notice["type"] == "snapshot" else self.answer) | notice.get("rows", {})
        self.answer = {id: rows[id] for id in notice.get("order", rows) if rows[id] is not None}
        return notice

    @property
    def rows(self):
        return [tuple(row.values()) for row in self.answer.values()]


def changed(notices):
    return [[row and tuple(row.values()) for row in notice["rows"].values()] for notice in notices]
