"""This module puts into words what came of a judgement, and what decided that."""

from typing import Any, NamedTuple

from tocsin.backtest.explain.question import Firings
from tocsin.backtest.explain.trace import Break, Judgement, Version, values_of
from tocsin.backtest.figures.tally import has_ends
from tocsin.backtest.wording import spell_length
from tocsin.engine.rules.episodes import fired_at
from tocsin.language.analysis.recomputing import having_of, time_windows, tumbling_of
from tocsin.language.model.expressions import Expression, Op, Operation
from tocsin.language.model.rules import Rule
from tocsin.plugin import Firing, format_duration, format_time

FIRED, UPDATED, RESOLVED, STILL_FIRING = "fired", "updated", "resolved", "still firing"
DID_NOT_FIRE, NO_RECORD = "did not fire", "no record"

_REPLAY_DIFFERS = "as the app's firings topic shows, though the replay does not"

_HALF_WARM = "so the values below, which are from while it was being warmed, may not be those that it saw"


class Verdict(NamedTuple):
    outcome: str
    reason: str


def verdict(version: Version, judgement: Judgement | None, firings: Firings, doubted: bool) -> Verdict | None:
    """Returns the outcome, by the firings, and its reason, by the judgement, or None if there is neither.

    `doubted` says that the firings are an app's, and the judgement is from a replay that may have gone otherwise.
    """
    rule, before = version.rule, firings.before
    own = judgement and _Reasons(version, judgement).verdict()
    if before and (judgement is None or before.time >= judgement.time):
        outcome = FIRED if before.is_start else before.status
        if own and judgement and (own.outcome, judgement.time) == (outcome, before.time) and not before.reason:
            return own
        return Verdict(outcome, _without_a_judgement(version, judgement, before, doubted))
    if own and own.outcome == DID_NOT_FIRE and not doubted and has_ends(rule) and firings.open:
        # A record out of order may come after its episode's end, and a rule that is warmed opens its episodes later.
        return Verdict(STILL_FIRING, f"an episode was open since {format_time(_opened(firings))}; {own.reason}")
    return _corrected(rule, judgement, own, firings) if doubted and rule.leaves_firing else own


def _corrected(rule: Rule, judgement: Judgement | None, own: Verdict | None, firings: Firings) -> Verdict | None:
    """Corrects, by the app's firings topic, the verdict of a judgement that comes after the app's last firing."""
    if has_ends(rule) and firings.open:
        opened = _opened(firings)
        if own and judgement and (own.outcome, judgement.after.opened) == (STILL_FIRING, opened):
            return own
        return Verdict(STILL_FIRING, f"its episode has been open since {format_time(opened)}, {_REPLAY_DIFFERS}")
    if own and own.outcome in ((FIRED, UPDATED, RESOLVED, STILL_FIRING) if has_ends(rule) else (FIRED,)):
        return Verdict(
            DID_NOT_FIRE,
            f"the app's firings topic has no such firing, though the replay says {own.outcome} ({own.reason}); "
            "the app may have had other records or another rule then, or may not have come that far",
        )
    return own


def _opened(firings: Firings) -> int:
    return max(firing.time for firing in firings.open.values())


def _without_a_judgement(version: Version, judgement: Judgement | None, firing: Firing, doubted: bool) -> str:
    time = format_time(firing.time)
    if firing.reason:
        return f"at {time}, because {firing.reason}"
    if judgement and judgement.suspended:
        return f"at {time}; it judged this record once it was warm, {_HALF_WARM}"
    if judgement is None and not doubted:
        return f"at {time}, on a record from before the rule began, which it was warmed with"
    came_later = judgement and (firing.time > judgement.time or not judgement.acted)
    if came_later and version.rule.has_timer and firing.is_start:
        return f"the condition stood until {time}, when a timer completed the wait"
    return f"at {time}, {_REPLAY_DIFFERS}" if doubted else f"at {time}, on record {firing.index:,}"


class _Reasons:
    """This words the verdict of one judgement, without regard to the firings."""

    def __init__(self, version: Version, judgement: Judgement) -> None:
        self._rule, self._words, self._judged = version.rule, version.words, judgement
        self._values: dict[Expression, Any] = values_of(version.own, judgement.values) if judgement.values else {}
        self._met = self._values.get(self._rule.condition)
        self._end = "UNTIL is true" if self._rule.until else "the condition is false"

    def verdict(self) -> Verdict:
        judged = self._judged
        if judged.suspended:
            outcome, reason = DID_NOT_FIRE, f"it judged this record once it was warm, {_HALF_WARM}"
        elif judged.acted and judged.before.opened is not None and judged.after.opened is None:
            outcome, reason = RESOLVED, self._resolved()
        elif judged.acted and judged.before.opened is not None:
            since = format_time(judged.before.opened)
            outcome, reason = UPDATED, f"the severity rose, in an episode that has been open since {since}"
        elif judged.acted:
            outcome, reason = FIRED, self._fired()
        elif (opened := judged.after.opened) is not None and opened > judged.time:
            outcome, reason = DID_NOT_FIRE, f"when it was judged, a later episode was open, since {format_time(opened)}"
        elif judged.after.opened is not None:
            outcome, reason = STILL_FIRING, self._still_firing(judged.after.opened)
        else:
            outcome, reason = DID_NOT_FIRE, self._did_not_fire()
        return Verdict(outcome, self._occasion() + reason)

    def _occasion(self) -> str:
        judged, time = self._judged, format_time(self._judged.time)
        match judged.occasion:
            case "out of order":
                return f"the record of {time} came out of order, after a newer one; "
            case "newest":
                return "a record out of order opened the episode, so the key's newest record was judged again; "
            case "early":
                return f"idle time let the rule judge the period of {time} ahead of its flush; "
            case "quiet" if tumbling_of(self._rule.stream):
                return f"the period of {time} passed with no record; "
            case "quiet":
                newest = max((record.time for record in judged.records), default=judged.time)
                emptied = [width for width, delay in time_windows(self._rule) if newest + width + delay <= judged.time]
                window = f", and its window of {format_duration(max(emptied))} had emptied" if emptied else ""
                return f"by {time} the key had been quiet for {spell_length(judged.time - newest)}{window}; "
        return ""

    def _fired(self) -> str:
        since = self._judged.after.since
        if self._rule.hold and self._judged.occasion == "early":
            return f"the condition has held for {format_duration(self._rule.hold)}"
        return "the condition is true" if since is None else self._holding("the condition", since)

    def _resolved(self) -> str:
        if self._rule.until_hold and (ending := self._judged.before.ending) is not None:
            return self._holding("UNTIL", ending)
        return self._end

    def _still_firing(self, opened: int) -> str:
        rule, judged = self._rule, self._judged
        reason = f"its episode has been open since {format_time(opened)}"
        if judged.occasion == "out of order" and judged.before.ending == judged.after.ending:
            return f"{reason}, and such a record ends none"
        if judged.after.ending is not None:
            holding = self._holding("UNTIL", judged.after.ending)
            return f"{reason}; {holding}, and its FOR asks for {format_duration(rule.until_hold)}"
        if rule.until_hold:
            return f"{reason}, and ends once UNTIL has held for {format_duration(rule.until_hold)}"
        null = "; a NULL leaves it open" if self._values.get(rule.until or rule.condition) is None else ""
        return f"{reason}, and ends once {self._end}{null}"

    def _did_not_fire(self) -> str:
        rule, judged = self._rule, self._judged
        since, broken = judged.after.since, judged.broken
        if not self._met:
            reason = self._blame()
            if judged.before.since is None or (judged.occasion == "out of order" and since == judged.before.since):
                return reason
            began = format_time(judged.before.since)
            if since is None:
                return f"{reason}, and that stopped the FOR that began at {began}"
            if since != judged.before.since:
                return f"{reason}, so the FOR that began at {began} starts again from {format_time(since)}"
            return f"{reason}, and the FOR that began at {began} goes on"
        if rule.hold and (since is None or (judged.occasion == "out of order" and judged.now < since)):
            return "the condition is true, but only a record that is in order starts a FOR"
        if since is not None and judged.now - since < rule.hold:
            reason = f"{self._holding('the condition', since)}, and FOR asks for {format_duration(rule.hold)}"
            # A false record that was in order is there to be seen. The other causes are easy to miss.
            is_obscure = broken and (broken.value is None or broken.occasion == "out of order")
            return f"{reason}; {self._break(broken)}" if broken and is_obscure else reason
        if judged.after.run != judged.before.run:
            return "the condition is true, but it goes on a run of such records, whose first opened an episode"
        if rule.throttle and judged.after.last:
            until = format_time(fired_at(judged.after.last, rule.shadow) + rule.throttle)
            return f"the condition is true, but THROTTLE holds the rule back until {until}"
        return "the condition is true, but quiet alone starts no episode"

    def _holding(self, what: str, since: int) -> str:
        return f"{what} has held for {spell_length(max(self._judged.now - since, 0))}, since {format_time(since)}"

    def _break(self, broken: Break) -> str:
        cause = "a record out of order was false" if broken.occasion == "out of order" else "it was NULL"
        return f"the FOR that began at {format_time(broken.began)} stopped, since {cause} at {format_time(broken.time)}"

    def _blame(self) -> str:
        """Names the parts of the condition that kept it from being true."""
        values, condition = self._values, self._rule.condition
        if not values:
            return f"a {'WHERE or a HAVING' if having_of(self._rule.stream) else 'WHERE'} keeps the record out"

        def deciding(node: Expression) -> list[str]:
            if isinstance(node, Operation) and node.op in (Op.AND, Op.OR):
                return [text for part in node.operands if values[part] is values[node] for text in deciding(part)]
            return [self._words(node)]

        blamed, value = deciding(condition), "false" if values[condition] is False else "NULL, which fires nothing"
        return f"{' and '.join(blamed)} {'is' if len(blamed) == 1 else 'are'} {value}"
