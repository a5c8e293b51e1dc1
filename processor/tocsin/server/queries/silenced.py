"""Finds the open alerts that silences cover. It asks nothing of Kafka, so it still answers in an outage."""

from collections.abc import Iterator
from typing import Any

from tocsin.delivery.policy.silences import Silences
from tocsin.kafka.logs.silences import Silence
from tocsin.plugin import Firing
from tocsin.server.queries.handling import OF_A_FIRING, firing_of
from tocsin.server.queries.hub import Hub

_MOST_EXAMPLES = 5


def muted_alerts(hub: Hub) -> dict[str, str]:
    """Returns the id of the silence that mutes each open alert, by the alert's id."""
    rows = hub.answer('SELECT id, silenced_by FROM "@alerts" WHERE silenced_by IS NOT NULL')["rows"]
    return {row["id"]: row["silenced_by"] for row in rows}


def coverage(hub: Hub, rule: str | None, where: str | None) -> dict[str, Any]:
    """Returns how many of the open alerts such a silence would mute, and the first few."""
    mutes = Silences(hub.state.plan, [Silence("preview", rule, where, 0, None, 0, "", "")]).mute
    alerts = list(_open_alerts(hub))
    covered = list(filter(mutes, alerts))
    examples = [{"rule": firing.rule, "key": firing.key} for firing in covered[:_MOST_EXAMPLES]]
    return {"covered": len(covered), "open": len(alerts), "examples": examples}


def _open_alerts(hub: Hub) -> Iterator[Firing]:
    rows = hub.answer(f'SELECT {", ".join(OF_A_FIRING)} FROM "@alerts"')["rows"]
    return (firing_of(*row.values()) for row in rows)
