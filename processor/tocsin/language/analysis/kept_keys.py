"""This module finds the streams that never forget a key. `engine/state/lifetimes.py` does the forgetting."""

from collections.abc import Iterator

from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import EntryOutlet, Index, Paired
from tocsin.language.model.stages import Stage
from tocsin.language.model.streams import Stream


def kept_for_good(plan: Plan) -> list[str]:
    """Names the streams that have no FORGET AFTER, and whose state for a key doesn't run out by itself."""
    holders = [stream for stage in plan.stages if stage.key_types for stream in _holders(stage)]
    kept = [stream for stream in holders if stream.keys and not stream.forgets_after]
    names = {named.title for s in kept for named in ([s] if s.title in plan.streams else s.sources)}
    return [name for name in plan.streams if name in names]


def _holders(stage: Stage) -> Iterator[Stream]:
    """Yields the streams of a stage whose state for a key doesn't run out with time."""
    yield from (stage.streams[window.stream] for window in stage.windows.values() if window.pins_key)
    yield from (stage.streams[span.stream] for span in stage.spans)
    yield from (user for users in stage.variable_users.values() for user in users)
    yield from (source for source in stage.sources if source.interval)
    yield from (index for index in stage.all_of(Index) if index.ttl is None)
    yield from (outlet.index for outlet in stage.all_of(EntryOutlet) if outlet.keeps_expired)
    yield from (pair.inputs[1] for pair in stage.all_of(Paired))
