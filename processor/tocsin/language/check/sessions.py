"""This module checks a GROUP BY ... SESSION."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tocsin.language.analysis.recomputing import sessions_of, time_windows
from tocsin.language.check.expressions import Checker
from tocsin.language.check.groups import DEFAULT_GRACE, Grouping
from tocsin.language.check.keys import Keys, as_events, filtered, inlet_of, rekeyed, same_key
from tocsin.language.check.names import BOUNDS
from tocsin.language.errors import Mistake
from tocsin.language.model.expressions import Expression, FieldValue, Total, fingerprint
from tocsin.language.model.relations import Outlet, Sessions, derived
from tocsin.language.model.rules import Rule
from tocsin.language.model.stages import Stage
from tocsin.language.model.streams import Column, Stream
from tocsin.language.syntax import tree
from tocsin.plugin import DAY, Over, Type

_GAPS_BY_DEFAULT = 48
"""With no MAX, a session may last for this many gaps, and at least for a day."""


def check_sessions(
    select: tree.Select, checker: Checker, where: Expression | None, keys: Keys, forget_after: int | None
) -> Grouping:
    """Returns the grouping of a GROUP BY ... SESSION. The quoted names in it are part of the state format."""
    owner, clauses, scope = select.name.text, select.clauses, checker.scope
    gap = scope.duration(clauses["SESSION"])
    grace = scope.duration(clauses["GRACE"], least=0) if "GRACE" in clauses else DEFAULT_GRACE
    longest = scope.duration(clauses["MAX"]) if "MAX" in clauses else max(DAY, gap * _GAPS_BY_DEFAULT)
    if longest < gap:
        raise Mistake(clauses["MAX"].place, "MAX is the longest that a session may last, so it is at least the gap")
    members, rolled_up = filtered(checker.record.stream, where, owner), clauses["GROUP"].rolled_up
    stays = same_key(members, keys) and not rolled_up
    members = as_events(members, scope) if stays else rekeyed(members, keys, owner, rolled_up)
    arguments = derived(f'"{owner} sessions', members, records=fingerprint(members.records, "session", gap, longest))
    sessions = Sessions(**arguments, owner=owner, totals=(), gap=gap, grace=grace, longest=longest)
    bounds = [Column(n, FieldValue(Type.TIMESTAMP, (), "", 0, fingerprint(n, "session", gap))) for n in BOUNDS]
    draft = inlet_of(sessions, f'"{owner} ended', members.keys, bounds, forget_after)

    def complete(totals: Sequence[Total], columns: tuple[Column, ...]) -> Stream:
        return replace(draft, columns=columns, outlet=replace(sessions, totals=tuple(totals)))

    return Grouping(draft, checker.over(members), Over.PERIOD, complete)


def notes_on_episodes(rules: Iterable[Rule]) -> list[str]:
    """Returns a note for each rule that would page for a key's session, and then not for its next such one."""
    return [
        f"the rule {rule.name} stays open until the key has a session that fails it, so a second such session pages no "
        "one; add EACH to page for every one"
        for rule in rules
        if rule.episodic and sessions_of(rule.stream) and not (rule.hold or rule.until or time_windows(rule))
    ]


def notes_on_dates(stages: Sequence[Stage]) -> list[str]:
    """Returns a note for each stream of sessions that leaves its stage, and is then dated by their ends."""
    leaving = (sessions_of(outlet) for stage in stages for outlet in stage.all_of(Outlet))
    return [
        f"a later group, join, index or new key takes each session of {owner} at its window_end, not its window_start"
        for owner in dict.fromkeys(sessions.owner for sessions in leaving if sessions)
    ]
