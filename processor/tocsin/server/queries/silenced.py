"""Finds the open alerts that silences cover. It asks nothing of Kafka, so it still answers in an outage."""

from collections.abc import Iterator
from typing import Any

import msgspec

from tocsin.common.clock import wall
from tocsin.delivery.policy.silences import Silences
from tocsin.kafka.logs.silences import Silence
from tocsin.plugin import Firing
from tocsin.server.queries.hub import Hub

_MOST_EXAMPLES = 5


def muted_alerts(hub: Hub) -> dict[str, str]:
    """Returns the id of the silence that mutes each open alert, by the alert's id."""
    state, now = hub.state, wall()
    tests = {each.id: Silences(state.plan, [each]).mute for each in state.silences if each.state(now) == "active"}
    muted = {}
    for firing in _open_alerts(hub) if tests else ():
        if silence := next((id for id, mutes in tests.items() if mutes(firing)), None):
            muted[firing.id] = silence
    return muted


def coverage(hub: Hub, rule: str | None, where: str | None) -> dict[str, Any]:
    """Returns how many of the open alerts such a silence would mute, and the first few."""
    mutes = Silences(hub.state.plan, [Silence("preview", rule, where, 0, None, 0, "", "")]).mute
    alerts = list(_open_alerts(hub))
    covered = list(filter(mutes, alerts))
    examples = [{"rule": firing.rule, "key": firing.key} for firing in covered[:_MOST_EXAMPLES]]
    return {"covered": len(covered), "open": len(alerts), "examples": examples}


def _open_alerts(hub: Hub) -> Iterator[Firing]:
    for row in hub.answer('SELECT id, rule, stream, key, record FROM "@alerts"')["rows"]:
        key, record = msgspec.json.decode(row["key"]), msgspec.json.decode(row["record"])
        yield Firing(row["id"], row["id"], row["rule"], row["stream"], key, 0, 0, "firing", record)
