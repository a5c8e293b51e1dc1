"""Which streams never forget a key. `engine/state/lifetimes.py` does the forgetting."""

from collections.abc import Iterator

from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import Index, Paired
from tocsin.language.model.stages import Flow
from tocsin.language.model.streams import Stream


def kept_for_good(plan: Plan) -> list[str]:
    """Names the streams that have no FORGET AFTER, and whose state for a key doesn't run out by itself."""
    holders = [stream for flow in plan.flows if flow.key_types for stream in _holders(flow)]
    kept = [stream for stream in holders if stream.keys and not stream.forgets_after]
    names = {named.title for s in kept for named in ([s] if s.title in plan.streams else s.sources)}
    return [name for name in plan.streams if name in names]


def _holders(flow: Flow) -> Iterator[Stream]:
    yield from (flow.streams[window.stream] for window in flow.windows.values() if not window.timed)
    yield from (flow.streams[span.stream] for span in flow.spans)
    yield from (user for users in flow.variable_users.values() for user in users)
    yield from (source for source in flow.sources if source.interval)
    yield from (index for index in flow.all_of(Index) if index.ttl is None)
    yield from (pair.inputs[1] for pair in flow.all_of(Paired))
