"""The hub answers queries from the state, and tells their listeners what each change does."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from threading import Lock, RLock
from typing import Any

from tocsin.common.errors import RunError, UsageError
from tocsin.engine.expressions.queries import Row
from tocsin.language.catalog import Catalog
from tocsin.language.check.given_values import Values
from tocsin.language.errors import PlanError
from tocsin.plugin import did_you_mean, quote, to_json
from tocsin.server.descriptions import columns
from tocsin.server.queries.listeners import Limits, Listener, Notice
from tocsin.server.queries.state import AppState, Changes
from tocsin.server.queries.views import View

log = logging.getLogger(__name__)

Narrowing = Callable[[Mapping[str, Row]], Mapping[str, Row]]
"""This drops rows that can't be in an answer, so that they need no scan."""


class Unavailable(RunError):
    """The server can't answer now, and the same request may work later."""


@dataclass
class _Watched:
    view: View
    listeners: list[Listener] = field(default_factory=list)
    snapshot: Callable[[], Notice] | None = None
    """Makes the snapshot once for all who join. It is dropped at the next change."""
    freshness: Mapping[str, Any] | None = None
    """The snapshot says this. Once that is old, it would make a quiet query look stale to a newcomer."""


class Hub:
    """Any thread may call the hub. One lock orders snapshots and changes, so nothing falls between them.

    Work on all of a query's rows is done on copies, outside that lock, so that no listener waits for it.
    """

    def __init__(self, catalog: Catalog, limits: Limits, values: Values | None = None) -> None:
        """All its queries may use the `values`."""
        self.catalog, self.limits, self._values = catalog, limits, values
        self.freshness: Mapping[str, Any] = {}
        self.trouble = "the app's state is still being read"
        """Why there is no state."""
        self.cut_off = 0
        self._state: AppState | None = None
        self._lock = RLock()
        self._watched: dict[str, _Watched] = {}
        """The watched queries by their text, so that listeners to one query share its work."""
        self._joining = Lock()
        """Listeners join one at a time, so that they share a scan, and not while the state is replaced."""
        self._scanning: dict[View, dict[str, None]] = {}
        """The rows that have changed since each scan began."""

    @property
    def state(self) -> AppState:
        if self._state is None:
            raise Unavailable(self.trouble)
        return self._state

    @property
    def listeners(self) -> int:
        return sum(not each.ended for watched in list(self._watched.values()) for each in watched.listeners)

    def answer(self, text: str) -> dict[str, Any]:
        """Answers a query once, in JSON values. Raises PlanError or UsageError for a wrong query, as `listen` does."""
        view, freshness = self.scanned(text)
        rows = [to_json(view.query.fields, row) for row in view.rows()]
        return {"columns": columns(view.query.fields), "rows": rows, "freshness": freshness}

    def scanned(self, text: str) -> tuple[View, Mapping[str, Any]]:
        """Does the same as `answer`, and returns the view that has the answer, with its freshness."""
        view = (state := self.state).view(text, False, self._values)
        return view, self.fill(view, state)

    def fill(self, view: View, state: AppState, narrow: Narrowing = lambda rows: rows) -> Mapping[str, Any]:
        """Gives a new view of that state its answer, and returns the freshness. Raises UsageError if it is too long."""
        with self._lock:
            rows, freshness = state.rows[view.query.relation].copy(), self.freshness
        self._scan(view, narrow(rows))
        return freshness

    def listen(self, text: str, mode: str, wake: Callable[[], object]) -> Listener:
        """Adds a listener to a query, and blocks while its snapshot is made. To leave, set the listener's `ended`."""
        names = [each.name for each in self.catalog.modes.values()]
        if mode.upper() not in self.catalog.modes:
            hint = did_you_mean(mode, names) or f"the choices are {', '.join(names)}"
            raise UsageError(f"there is no mode {quote(mode)}: {hint}")
        with self._joining:
            if self.listeners >= self.limits.max_listeners:
                raise Unavailable(f"the server has its {self.limits.max_listeners:,} listeners: see max_listeners")
            listener = Listener(text, self.catalog.modes[mode.upper()], self.limits, wake)
            self._join(listener)
            return listener

    def install(self, state: AppState, freshness: Mapping[str, Any]) -> None:
        """Replaces the state. The plan may differ, so each listener gets a new snapshot, or is told why it can't."""
        with self._joining, self._lock:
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

            def touched(view: View) -> dict[str, None]:
                ids = dict.fromkeys(changed.get(view.query.relation, ()))
                for table, rows in changes.tables.items():
                    ids |= dict.fromkeys(sorted(view.readers_of(table, [key for key, _ in rows])))
                return ids

            for view, missed in self._scanning.items():
                missed |= touched(view)
            for watched in self._watched.values():
                watched.snapshot = None
                if ids := touched(watched.view):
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
            if update.rows:
                for listener in watched.listeners:
                    listener.put(update)
        except Exception as error:  # A plugin's, perhaps. It ends this query alone.
            told = isinstance(error, UsageError | RunError)
            if not told:
                log.exception("a watched query failed")
            for listener in watched.listeners:
                listener.start_over(_error("query", str(error) if told else f"the query failed: {error!r}"))

    def _join(self, listener: Listener) -> None:
        with self._lock:
            watched = self._watched.get(listener.text)
            # The view of one whose listeners have all ended may have failed.
            shared = watched and not all(each.ended for each in watched.listeners) and self._add(listener, watched)
        listener.begin((shared or self._watch(listener))())

    def _watch(self, listener: Listener) -> Callable[[], Notice]:
        view = self.state.view(listener.text, True, self._values)
        try:
            with self._lock:
                rows, self._scanning[view] = self.state.rows[view.query.relation].copy(), {}
            self._scan(view, rows)
            with self._lock:
                if self._state is None:
                    raise Unavailable(self.trouble)
                view.update(self._scanning[view], self.freshness)
                watched = self._watched[listener.text] = _Watched(view)
                return self._add(listener, watched)
        finally:
            with self._lock:
                self._scanning.pop(view, None)

    def _add(self, listener: Listener, watched: _Watched) -> Callable[[], Notice]:
        """Subscribes the listener to changes. Returns a function that makes the snapshot to go before those."""
        if watched.snapshot is None or watched.freshness != self.freshness:
            rows, about = watched.view.snapshot(), columns(watched.view.query.fields)
            watched.freshness = freshness = self.freshness
            watched.snapshot = cache(lambda: Notice.of("snapshot", columns=about, rows=rows(), freshness=freshness))
        listener.start_over(None)
        watched.listeners.append(listener)
        return watched.snapshot

    def _scan(self, view: View, rows: Mapping[str, Row]) -> None:
        view.scan(rows, self._turn)
        self._check_size(view)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock:
            yield
        time.sleep(0.0001)  # A lock isn't fair: without this, whoever waits for it would wait out the scan.

    def _check_size(self, view: View) -> None:
        if len(view) > self.limits.max_rows:
            raise UsageError(f"the answer has over {self.limits.max_rows:,} rows: add a WHERE or a LIMIT")


def _error(code: str, message: str) -> Notice:
    return Notice.of("error", code=code, message=message)
