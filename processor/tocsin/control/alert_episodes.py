"""Says which episodes are open alerts, and how severe each is. The view `alerts` and the commands both ask here."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from tocsin.engine.rules.episodes import Episode
from tocsin.engine.rules.firing import EPISODE_COLUMN
from tocsin.kafka.logs.acknowledgements import rank, severity_of
from tocsin.language.catalog import Catalog
from tocsin.plugin import Firing


def alerts_of_key(key_state: Mapping[str, Any], catalog: Catalog) -> Iterator[tuple[Firing, list[Any]]]:
    """Yields the opening firing of each of a key's open alerts, with what each of its alerting actions has noted."""
    saved, actions = [value for name, value in key_state.items() if name.startswith(EPISODE_COLUMN)], catalog.actions
    for episode in msgspec.convert(saved, list[Episode]):
        memos = [memo for name, memo in episode.memos if (action := actions.get(name.upper())) and action.alerts]
        if memos and not episode.opening.is_shadow:
            yield episode.opening, list(map(msgspec.json.decode, memos))


def alert_severity(firing: Firing, payloads: Iterable[Any]) -> str | None:
    """Returns the highest severity at any sink. If some are computed, and so may rise, only those count."""
    return firing.annotations.get("severity") or max(filter(None, map(severity_of, payloads)), key=rank, default=None)
