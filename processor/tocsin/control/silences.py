"""Adds, lists and ends silences. Every change of one goes through here, whoever asks."""

import uuid
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tocsin.common.clock import wall
from tocsin.common.errors import RunError, UsageError
from tocsin.control.rules import NOTE_LENGTH, RuleCommands, as_note
from tocsin.kafka.client.cluster import Cluster, with_retries
from tocsin.kafka.logs.schedules import Schedule
from tocsin.kafka.logs.silences import Silence, SilenceLog
from tocsin.kafka.logs.tail import await_readers
from tocsin.kafka.records.troubles import TROUBLES
from tocsin.kafka.topics.app_topics import Names, app_topic
from tocsin.language.catalog import Catalog
from tocsin.language.check.conditions import fault_of, suited_streams
from tocsin.language.errors import PlanError
from tocsin.plugin import DAY, did_you_mean, format_time, quote

LONGEST = 366 * DAY
MOST_AT_ONCE = 1000


class SilenceCommands:
    """These are the commands for one app's silences. Every method blocks on Kafka. They raise PlanError for a wrong
    condition, and UsageError for other wrong arguments.

    Times and lengths are in microseconds. A change holds for every delivery that begins after its method returns.
    """

    def __init__(self, cluster: Cluster, names: Names, catalog: Catalog) -> None:
        app_topic(cluster, names, names.silences)
        self._cluster, self._names = cluster, names
        self._rules = RuleCommands(cluster, names, catalog)
        self._log = SilenceLog(cluster, names)

    def add(
        self,
        rule: str | None,
        where: str | None,
        reason: str,
        actor: str,
        *,
        length: int | None = None,
        until: int | None = None,
        starts: int | None = None,
        every: str | None = None,
        zone: str | None = None,
    ) -> Silence:
        """Mutes the firings of the rule, or of any rule, for which the condition holds.

        With `every`, it does so in that schedule's windows, by the clocks of `zone` or else UTC, and needs no end.
        """
        if not reason.strip() or len(reason) > NOTE_LENGTH:
            raise UsageError(f"a silence needs a reason, of at most {NOTE_LENGTH:,} characters")
        self.covered(rule, where)
        now = wall()
        starts = starts if starts and starts > now else None
        every, zone = _schedule(every, zone)
        if every is None or (length, until) != (None, None):
            until = _end(starts or now, length, until)
        elif starts and starts > now + LONGEST:
            raise UsageError(f"a silence must start within {LONGEST // DAY} days")
        id, noted = uuid.uuid4().hex[:12], (as_note(reason), as_note(actor))
        silence = Silence(id, rule, where, now, starts, until, *noted, every=every, zone=zone)
        if every and silence.window(now) is None:
            raise UsageError(f"the silence would be over before its first window: {quote(every)} needs no other end")
        if len(self.current()) >= MOST_AT_ONCE:
            raise RunError(f"an app has at most {MOST_AT_ONCE:,} silences at once: end some, or join their conditions")
        return self._store(silence)

    def end(self, id: str, actor: str) -> Silence:
        """Ends a silence now. One that is over already stays as it is."""
        silences = with_retries(self._log.catch_up).silences
        if id not in silences:
            raise UsageError(f"there is no silence {quote(id)}: {did_you_mean(id, silences) or 'list them'}")
        if silences[id].is_over(wall()):
            await_readers()
            return silences[id]
        return self._store(replace(silences[id], ended=wall(), ended_by=as_note(actor)))

    def current(self, over_too: bool = False) -> list[Silence]:
        """Returns the silences that are active or pending, oldest first. `over_too` adds those that are over."""
        silences, now = with_retries(self._log.catch_up).silences.values(), wall()
        return [silence for silence in silences if over_too or not silence.is_over(now)]

    def listed(self, over_too: bool = False) -> list[dict[str, Any]]:
        """Returns `current` as JSON. A silence that is not over has a `fault` if its condition is no longer valid."""
        silences, now = self.current(over_too), wall()
        faults: dict[str | None, str | None] = {}
        if conditions := {silence.where for silence in silences if silence.where and not silence.is_over(now)}:
            with suppress(PlanError, RunError):  # The list is still of use to one who lacks the plan's plugins.
                plan = self._rules.plan()
                faults = {where: fault_of(plan, where) for where in conditions}
        return [s.to_json(now) | ({"fault": faults[s.where]} if faults.get(s.where) else {}) for s in silences]

    def covered(self, rule: str | None, where: str | None) -> list[str]:
        """Returns the names of the app's present rules that such a silence would apply to."""
        if rule is None and where is None:
            raise UsageError("say what to mute: a rule, a condition or both. The condition TRUE mutes everything")
        if rule in TROUBLES and where is None:
            return [rule]
        plan = self._rules.plan()
        rules = [found for found in plan.rules if rule in (None, found.name)]
        if rule is not None and not rules:
            hint = did_you_mean(rule, [found.name for found in plan.rules]) or "it is neither in the plan nor stored"
            raise UsageError(f"there is no rule {quote(rule)}: {hint}")
        streams = [found.stream for found in rules] + ([] if rule else list(plan.streams.values()))
        suited = streams if where is None else suited_streams(plan, dict.fromkeys(streams), where)
        return list(dict.fromkeys(found.name for found in rules if found.stream in suited))

    def _store(self, silence: Silence) -> Silence:
        self._cluster.append(self._names.silences, silence.encode())
        await_readers()
        return with_retries(self._log.catch_up).silences[silence.id]


def require_length(length: object, until: object, names: tuple[str, str], is_recurring: bool) -> None:
    """Raises UsageError unless just one of the two is given, or neither for a recurring silence. They have `names`."""
    if (length is None) == (until is None) and not (is_recurring and length is None):
        raise UsageError(f"say how long: give either {names[0]} or {names[1]}")


def _schedule(every: str | None, zone: str | None) -> tuple[str | None, str | None]:
    """Returns the schedule and its zone as they are stored."""
    if every is None:
        if zone is not None:
            raise UsageError("a zone is for a recurring silence: give a schedule too, or put an offset in the times")
        return None, None
    try:
        Schedule(every, zone or "UTC")
    except ValueError as error:
        raise UsageError(str(error)) from None
    return " ".join(every.split()), zone or "UTC"


def _end(starts: int, length: int | None, until: int | None) -> int:
    if (length is None) == (until is None):
        raise UsageError("a silence needs either a length or an end")
    until = starts + (length or 0) if until is None else until
    if until <= starts:
        raise UsageError(f"a silence must end after {format_time(starts)}, when it starts")
    if until > wall() + LONGEST:
        raise UsageError(f"a silence must end within {LONGEST // DAY} days")
    return until
