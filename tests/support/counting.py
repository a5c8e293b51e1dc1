"""A plan whose every result shows a lost or repeated record, and what it must give."""

from collections import defaultdict

PLAN = """
VAR N = 0
DECLARE k STRING KEY, seq BIGINT STREAM events TOPIC '$APP.in'
SELECT seq, ?N AS before STREAM counted FROM events INTO TOPIC '$APP.out'
RULE count ON events WHEN seq >= 0 DO SET ?N = ?N + 1
RULE mark ON counted WHEN seq / 50 = to_integer(seq / 50) EACH DO ALERT 'hook' MESSAGE '{k} {seq} {before}'
"""
MARK = 50


class Counting:
    """Each key's records are numbered from 0, so its counter must always equal the record's number."""

    def __init__(self, app, hook, partitions, keys=10):
        self._app, self._hook = app, hook
        self._keys = [f"key{n}" for n in range(keys)]
        self._sent = 0
        app.plan(PLAN, partitions)

    def send(self, each=MARK):
        self._app.send((key, {"seq": seq}) for seq in range(self._sent, self._sent + each) for key in self._keys)
        self._sent += each

    @property
    def alerts(self):
        return {key: [f"{key} {seq} {seq}" for seq in range(0, self._sent, MARK)] for key in self._keys}

    @property
    def delivered(self):
        """The first deliveries, in order."""
        first = {notice["id"]: notice for notice in self._hook.accepted}
        return by_key((notice["key"]["k"], notice["message"]) for notice in first.values())

    def assert_exact(self):
        records = [{"seq": seq, "before": seq} for seq in range(self._sent)]
        assert by_key(self._app.outputs()) == dict.fromkeys(self._keys, records)
        firings = self._app.firings()
        assert by_key((f["key"]["k"], f["record"]) for f in firings) == dict.fromkeys(self._keys, records[::MARK])
        assert self.delivered == self.alerts
        assert {notice["id"] for notice in self._hook.accepted} == {firing["id"] for firing in firings}


def by_key(pairs):
    grouped = defaultdict(list)
    for key, value in pairs:
        grouped[key].append(value)
    return dict(grouped)
