"""This module works out how far back a backfill has to read each source."""

import math
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from tocsin.language.analysis.cold_dependents import readers, upstream
from tocsin.language.analysis.lookback import Lookback
from tocsin.language.analysis.recomputing import comes_from_flushes, tumbling_of
from tocsin.language.analysis.state_parts import Part, parts_of
from tocsin.language.model.expressions import Expression, Window
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import EntryOutlet, Index, Paired
from tocsin.language.model.sources import sources_of
from tocsin.language.model.streams import Stream
from tocsin.plugin import HOUR, SECOND

UNMEASURED = HOUR
"""This much is read for state that has no duration, such as a window of records."""
_RECORDS_FOR_A_FUNCTION = 100


class Reach(NamedTuple):
    """A reach says how far back to read one source, in microseconds."""

    needed: float
    """This is the sum of the durations. It is infinite for a source that is read whole."""
    useful: float
    """This is the same sum, with an hour for each thing that has no duration."""


def reach(plan: Plan, cold: Collection[Part], suspended: Collection[str]) -> dict[str, Reach]:
    """Returns the reach of each source that these parts, rules and output topics come from, by its name."""
    streams = {name: stream for stage in plan.stages for name, stream in stage.streams.items()}
    lookbacks = [Lookback(plan, partial(_unmeasured, streams, guess)) for guess in (0, UNMEASURED)]
    wanted = [(h.stream, [h.window] if h.window else [], 0) for part, h in parts_of(plan).items() if part in cold]
    for id, stream, rule in (reader for stage in plan.stages for reader in readers(plan, stage)):
        if id in suspended:
            wanted.append((stream, rule.expressions, rule.hold) if rule else (stream, [], 0))  # type: ignore[arg-type]
    found: dict[str, Reach] = {}
    for stream, expressions, hold in wanted:
        own = [lookback.of_stream(stream) + lookback.of_expressions(expressions) + hold for lookback in lookbacks]
        whole = {source for each in upstream(stream) for source in _read_whole(each)}
        for source in sources_of(stream):
            lengths = [math.inf] * 2 if source in whole else [length + source.reorder for length in own]
            found[source.name] = Reach(*map(max, lengths, found.get(source.name, lengths)))
    return found


def _read_whole(stream: Stream) -> list[Stream]:
    """Returns the sources in which each key's latest record matters to this stream, however old it is."""
    if isinstance(stream, Paired) and not comes_from_flushes(stream.inputs[1]):
        return [*stream.inputs[1].sources]
    if isinstance(stream, EntryOutlet) and stream.index.ttl is None:
        return [*stream.sources]
    return []


def _unmeasured(streams: dict[str, Stream], guess: int, what: Expression | Stream) -> float:
    if isinstance(what, Window) and what.timed:
        return guess
    if isinstance(what, Window):
        # Records that come at a fixed pace tell how long a number of them takes.
        stream, records = streams[what.stream], what.reach + what.held_back
        records = _RECORDS_FOR_A_FUNCTION if what.is_function else records
        if tumbling := tumbling_of(stream):
            return records * tumbling.periods.longest
        return float(records * stream.interval * SECOND) if stream.interval else guess
    if isinstance(what, Paired):
        return guess if comes_from_flushes(what.inputs[1]) else 0
    return guess if isinstance(what, Index) else 0
