"""Answers queries from the state, and tells their listeners what each change does."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from threading import RLock
from typing import Any

from tocsin.errors import RunError, UsageError
from tocsin.language.catalog import Catalog
from tocsin.language.errors import PlanError
from tocsin.plugin import did_you_mean, quote
from tocsin.server.descriptions import columns
from tocsin.server.queries.listeners import Limits, Listener, Notice
from tocsin.server.queries.state import AppState, Changes
from tocsin.server.queries.views import View

log = logging.getLogger(__name__)


class Unavailable(RunError):
    """The same request may work later."""


@dataclass
class _Watched:
    view: View
    listeners: list[Listener] = field(default_factory=list)
    snapshot: Notice | None = None
    """For as long as nothing changes."""


class Hub:
    """Any thread may call it. One lock orders snapshots and changes, so nothing falls between them."""

    def __init__(self, catalog: Catalog, limits: Limits) -> None:
        self.catalog, self.limits = catalog, limits
        self.freshness: Mapping[str, Any] = {}
        self.trouble = "the app's state is still being read"
        """Why there is no state."""
        self.cut_off = 0
        self._state: AppState | None = None
        self._lock = RLock()
        self._watched: dict[str, _Watched] = {}
        """By text: listeners to one query share its work."""

    @property
    def state(self) -> AppState:
        if self._state is None:
            raise Unavailable(self.trouble)
        return self._state

    @property
    def listeners(self) -> int:
        return sum(not each.ended for watched in list(self._watched.values()) for each in watched.listeners)

    def answer(self, text: str) -> dict[str, Any]:
        """Raises PlanError or UsageError for a wrong query, as `listen` does."""
        with self._lock:
            view, freshness = self._view(text, live=False), self.freshness
        return {"columns": columns(view.query.fields), "rows": list(view.snapshot().values()), "freshness": freshness}

    def listen(self, text: str, mode: str, wake: Callable[[], object]) -> Listener:
        """To leave, set the listener's `ended`."""
        names = [each.name for each in self.catalog.modes.values()]
        if mode.upper() not in self.catalog.modes:
            hint = did_you_mean(mode, names) or f"the choices are {', '.join(names)}"
            raise UsageError(f"there is no mode {quote(mode)}: {hint}")
        with self._lock:
            if self.listeners >= self.limits.max_listeners:
                raise Unavailable(f"the server has its {self.limits.max_listeners:,} listeners: see max_listeners")
            listener = Listener(text, self.catalog.modes[mode.upper()], self.limits, wake)
            self._join(listener)
            return listener

    def install(self, state: AppState, freshness: Mapping[str, Any]) -> None:
        """The plan may be another, so each listener gets a new snapshot, or is told why it can't."""
        with self._lock:
            self._state, self.freshness = state, freshness
            before, self._watched = self._watched, {}
            for listener in (each for watched in before.values() for each in watched.listeners if not each.ended):
                try:
                    self._join(listener)
                except (PlanError, UsageError, RunError) as error:
                    listener.start_over(_error("query", f"the query no longer works: {error}"))

    def apply(self, changes: Changes, freshness: Mapping[str, Any]) -> None:
        with self._lock:
            self.sweep()
            changed, self.freshness = self.state.apply(changes), freshness
            for watched in self._watched.values():
                view, watched.snapshot = watched.view, None
                ids = dict.fromkeys(changed.get(view.query.relation, ()))
                for table, rows in changes.tables.items():
                    ids |= dict.fromkeys(sorted(view.readers_of(table, [key for key, _ in rows])))
                if ids:
                    self._tell(watched, list(ids))

    def sweep(self) -> None:
        """Cuts off those who don't keep up, and drops the queries that nobody listens to."""
        with self._lock:
            for text, watched in list(self._watched.items()):
                for listener in watched.listeners:
                    if not listener.ended and (fault := listener.fault):
                        self.cut_off += 1
                        log.warning("cut off a listener to %s: %s", quote(text), fault)
                        listener.start_over(_error("slow", f"this listener was cut off, since {fault}"))
                watched.listeners = [listener for listener in watched.listeners if not listener.ended]
                if not watched.listeners:
                    del self._watched[text]

    def end_all(self, message: str) -> None:
        with self._lock:
            self._state, self.trouble = None, message
            for listener in (each for watched in self._watched.values() for each in watched.listeners):
                listener.start_over(_error("unavailable", message))
            self._watched = {}

    def _tell(self, watched: _Watched, ids: list[str]) -> None:
        try:
            update = watched.view.update(ids, self.freshness)
            self._check_size(watched.view)
            for listener in watched.listeners if update.rows else ():
                listener.put(update)
        except Exception as error:  # A plugin's, perhaps. It ends this query alone.
            told = isinstance(error, UsageError | RunError)
            if not told:
                log.exception("a watched query failed")
            for listener in watched.listeners:
                listener.start_over(_error("query", str(error) if told else f"the query failed: {error!r}"))

    def _join(self, listener: Listener) -> None:
        watched = self._watched.get(listener.text)
        if watched is None or all(each.ended for each in watched.listeners):  # Its view may have failed.
            watched = self._watched[listener.text] = _Watched(self._view(listener.text, live=True))
        view = watched.view
        watched.snapshot = watched.snapshot or Notice.of(
            "snapshot", columns=columns(view.query.fields), rows=view.snapshot(), freshness=self.freshness
        )
        listener.start_over(watched.snapshot)
        watched.listeners.append(listener)

    def _view(self, text: str, live: bool) -> View:
        self._check_size(view := self.state.view(text, live))
        return view

    def _check_size(self, view: View) -> None:
        if len(view) > self.limits.max_rows:
            raise UsageError(f"the answer has over {self.limits.max_rows:,} rows: add a WHERE or a LIMIT")


def _error(code: str, message: str) -> Notice:
    return Notice.of("error", code=code, message=message)
