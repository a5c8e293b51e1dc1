"""sync and conflate, the ways in which a listener gets a query's updates."""

from collections import deque
from collections.abc import Mapping
from typing import Any

from tocsin.plugin import Mode, Update, hookimpl


class _InOrder:
    def __init__(self) -> None:
        self._updates: deque[Update] = deque()
        self._rows = 0

    def put(self, update: Update) -> None:
        self._updates.append(update)
        self._rows += len(update.rows)

    def take(self) -> Update:
        self._rows -= len(self._updates[0].rows)
        return self._updates.popleft()

    def __len__(self) -> int:
        return self._rows


class _Merged:
    """A lone update passes as it is, so that listeners who keep up share its JSON."""

    def __init__(self) -> None:
        self._waiting: Update | None = None
        self._merged: dict[str, Mapping[str, Any] | None] = {}

    def put(self, update: Update) -> None:
        if self._waiting:
            self._merged = self._merged or dict(self._waiting.rows)
            self._merged.update(update.rows)
            update = Update(
                self._merged, update.freshness, self._waiting.order if update.order is None else update.order
            )
        self._waiting = update

    def take(self) -> Update:
        assert self._waiting
        update, self._waiting, self._merged = self._waiting, None, {}
        return update

    def __len__(self) -> int:
        return len(self._waiting.rows) if self._waiting else 0


@hookimpl
def register_modes() -> list[Mode]:
    return [Mode("sync", _InOrder), Mode("conflate", _Merged)]
