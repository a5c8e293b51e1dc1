"""This module finds plans that would read several keys' counters as one, or count a counter's growth several times."""

from collections.abc import Iterable, Iterator, Sequence

from tocsin.language.check.keys import Keys
from tocsin.language.check.scope import Scope
from tocsin.language.errors import Mistake
from tocsin.language.model.expressions import Expression, Total, Window, nodes_in
from tocsin.language.model.streams import Select, Stream
from tocsin.language.syntax import tree
from tocsin.plugin import Fold


def check_grouped_counters(
    select: tree.Select, members: Stream, keys: Keys, totals: Sequence[Total], scope: Scope
) -> None:
    """Refuses a counter's growth in a group of several keys, where each step down to another key would be a reset."""
    written = select.clauses["GROUP"]
    counter = next(_counters([*totals, *nodes_in(totals, Window)]), None)
    dropped = _dropped(members, keys)
    if counter and (dropped or written.rolled_up):
        name, mixed = counter.name, dropped or list(keys)
        hint = f"first SELECT {name}(x) AS r ... GROUP BY {', '.join([*keys, *dropped])} EVERY 1m, "
        hint += "and then SUM(r) in a second SELECT"
        if not written.rolled_up:
            hint += f"; or, if each {', '.join(keys)} has just one counter, PARTITION BY that in an earlier SELECT"
        message = f"{name} would read the counters of every {', '.join(mixed)} in a group as one counter"
        scope.refuse_if_new(Mistake(written.place, message, hint))
    elif "EVERY" in select.clauses and (window := _summed_window(members, totals)):
        scope.notes.append(
            f"{select.name.text} adds up a sliding {window.name} once for each sample; "
            f"to count each counter once, take {window.name}(x) under a GROUP BY ... EVERY, and add those up"
        )


def note_rekeyed_counters(owner: str, stream: Stream, keys: Keys, values: Sequence[Expression], scope: Scope) -> None:
    """Notes a counter's growth under a PARTITION BY that drops part of the key.

    It isn't refused, since this is how a plan says that the new key is that of the counters.
    """
    if (dropped := _dropped(stream, keys)) and (counter := next(_counters(nodes_in(values, Window)), None)):
        scope.notes.append(
            f"the {counter.name} in {owner} takes each {', '.join(keys)} to have one counter; "
            f"if each {', '.join(dropped)} has its own, add that to the PARTITION BY"
        )


def _counters(aggregates: Iterable[Window | Total]) -> Iterator[Window | Total]:
    return (each for each in aggregates if isinstance(each.aggregate, Fold) and each.aggregate.baseline)


def _dropped(stream: Stream, keys: Keys) -> list[str]:
    """Returns the stream's key fields that are no part of the new key."""
    kept = {value.fingerprint for value in keys.values()}
    return [name for name, value in stream.keys.items() if value.fingerprint not in kept]


def _summed_window(members: Stream, totals: Sequence[Total]) -> Window | Total | None:
    """Returns a counter's time window whose overlapping results a SUM adds up, directly or by way of a field."""
    if any(root.waits_for_flushes for root in members.roots):  # There may be just one result in a period.
        return None
    summed = {total.operands[0].fingerprint for total in totals if total.name == "SUM"}
    computed = [value for stream in members.spine if isinstance(stream, Select) for value in stream.expressions]
    windows = nodes_in([*totals, *computed], Window)
    return next(_counters(window for window in windows if window.timed and window.fingerprint in summed), None)
