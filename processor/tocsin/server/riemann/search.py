"""This module answers a query with the events in the plan's index."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from tocsin.common.errors import UsageError
from tocsin.engine.expressions.queries import Row
from tocsin.language import limits
from tocsin.language.model.queries import Query, QueryStep
from tocsin.language.model.relations import Index
from tocsin.language.model.sources import sources_of
from tocsin.plugin import Field, did_you_mean, quote
from tocsin.server.queries.hub import Hub
from tocsin.server.queries.state import AppState
from tocsin.server.queries.views import View
from tocsin.server.riemann.conditions import Conditions, all_of, literal, negated
from tocsin.server.riemann.events import EXPIRED
from tocsin.server.riemann.fields import EventFields, event_of
from tocsin.server.riemann.mirabelle_queries import check_mirabelle_query, clause_in
from tocsin.server.riemann.riemann_queries import check_riemann_query
from tocsin.server.riemann.wire import Msg, framed

ANSWER_BYTES = 64 * 2**20
_WITHDRAWN: dict[str, int | str] = {"ttl": 0, "state": EXPIRED}


@dataclass(frozen=True)
class Search:
    """Any thread may call it. Its methods raise UsageError, and Unavailable while the hub has no state."""

    hub: Hub
    index_name: str | None

    def answer(self, text: str) -> bytes:
        """Returns the frame that answers a query in either language. It blocks while the index is scanned."""
        if len(text.encode()) > limits.QUERY_BYTES:
            raise UsageError(f"a query is at most {limits.QUERY_BYTES // 1024} KiB")
        state = self.hub.state
        index = self.index_in(state)
        relation = state.relations.by_name[index.name]
        fields = EventFields(relation, sources_of(index))
        build, clause = Conditions(fields, self.hub.catalog), clause_in(text)
        condition = check_mirabelle_query(clause, build) if clause else check_riemann_query(text, build)
        selected = fields.selected
        # An entry that its client has expired stays until the app's time next moves.
        is_withdrawn = all_of([build.equal(fields.value([name]), literal(value)) for name, value in _WITHDRAWN.items()])
        step = QueryStep(relation.stream, list(selected.values()), all_of([condition, negated(is_withdrawn)]))
        query = Query(index.name, step, None, [Field(name, value.type) for name, value in selected.items()], [], None)
        view = View(query, state.rows[index.name], {}, live=False)
        try:
            self.hub.fill(view, state, partial(_having, build.texts_required(condition)))
        except UsageError:
            most = f"{self.hub.limits.max_rows:,} events"
            raise UsageError(f"the answer has over {most}: narrow the query, or raise max_rows in [server]") from None
        message, size = Msg(ok=True), 0
        for row in view.rows():
            event = message.events.add(**event_of(zip(selected, row, strict=True)))
            if (size := size + event.ByteSize()) > ANSWER_BYTES:
                raise UsageError(f"the answer has over {ANSWER_BYTES >> 20} MiB: narrow the query")
        return framed(message)

    def index_in(self, state: AppState) -> Index:
        indexes = {name: stream for name, stream in state.plan.streams.items() if isinstance(stream, Index)}
        if not indexes:
            raise UsageError("the plan has no index to query: add one, such as INDEX latest ON events TTL ttl")
        if self.index_name is None:
            if len(indexes) > 1:
                raise UsageError(f"the plan has several indexes: set index in [riemann] to one of {', '.join(indexes)}")
            return next(iter(indexes.values()))
        if self.index_name not in indexes:
            hint = did_you_mean(self.index_name, indexes) or f"it has {', '.join(indexes)}"
            raise UsageError(f"[riemann] index: the plan has no index {quote(self.index_name)}: {hint}")
        return indexes[self.index_name]


def _having(texts: Sequence[tuple[int, str]], rows: Mapping[str, Row]) -> Mapping[str, Row]:
    """Returns the rows with those texts in those places. That is many times faster than to run the condition."""
    for place, text in set(texts):
        rows = {id: row for id, row in rows.items() if row[place] == text}
    return rows
