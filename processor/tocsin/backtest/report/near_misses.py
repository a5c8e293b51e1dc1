"""This module says, for each rule that never fired, how near the records came."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from tocsin.backtest.figures.backtest import Backtest
from tocsin.backtest.figures.tally import Episode
from tocsin.backtest.lookback import lookbacks
from tocsin.backtest.report.approaches import Approach, Sighting, expiry_part, find_approaches, followed_parts
from tocsin.backtest.report.gaps import FAR, Part, blamed
from tocsin.backtest.report.silences import Silence
from tocsin.backtest.wording import spell_span
from tocsin.language.conditions import constant_number
from tocsin.language.model.rules import Rule
from tocsin.language.wording import Wording
from tocsin.plugin import MILLISECOND, format_duration

_MOST_RULES, _MOST_JUDGEMENTS = 200, 200_000_000
_MOST_PARTS_TOLD, _RECORDS_AROUND = 3, 200
_ALWAYS_NULL, _NEVER_TRUE, NOT_EXPIRED = "always NULL", "never true", "never expired"


@dataclass(frozen=True)
class NearMiss:
    """A near miss tells why a rule didn't fire. It has a key and a time unless the rule judged no record."""

    label: str
    rule: Rule
    outcome: str
    """This is a word or two for the kind of miss."""
    text: str
    key: dict[str, Any] | None = None
    held: Episode = (0, 0)
    """This is the time of the nearest record, the stretch for which the condition held, or the silence."""
    around: Episode = (0, 0)
    """This is the range of time to draw."""

    @property
    def is_nearest(self) -> bool:
        """Tells whether its record came nearer than others. If none could be measured, it is only the first."""
        return self.outcome not in (_ALWAYS_NULL, _NEVER_TRUE)


def near_misses(backtest: Backtest, records: int) -> tuple[list[NearMiss], int]:
    """Returns the near misses, and the number of rules with no firings that the limits have left out."""
    tally, extent = backtest.main.tally, backtest.history.extent
    silent = [label for label in tally.rules if not tally.count(label)]
    labels = silent[: max(1, min(_MOST_RULES, _MOST_JUDGEMENTS // max(1, records)))]
    rules = [tally.rules[label] for label in labels]
    approaches = [Approach() for _ in rules]
    if rules and extent:
        approaches = find_approaches(backtest.history, backtest.main.trial, rules)
    lookback, misses = lookbacks(tally.plan, 0), []
    for label, rule, approach in zip(labels, rules, approaches, strict=True):
        outcome, text, seen = _tell(rule, approach, Wording(tally.plan, rule.stream))
        if seen is None:
            misses.append(NearMiss(label, rule, outcome, text))
            continue
        start = seen.time + int(seen.distance) if seen is approach.longest else seen.time
        start = seen.start if isinstance(seen, Silence) else start
        if seen is approach.longest and rule.hold and seen.time >= extent.last:
            text += " That stretch runs up to the last record."
        spacing = (seen.time - extent.first) / seen.index if seen.index > 0 else 0
        margin = int(max(3 * lookback[rule], _RECORDS_AROUND * spacing) if spacing else extent.last - extent.first)
        first, last = (
            max(start - margin, min(extent.first, start)),
            min(seen.time + margin, max(extent.last, seen.time)),
        )
        key = tally.plan.masker.key(rule.stream, seen.key)
        around = first, max(last, first + MILLISECOND)
        misses.append(NearMiss(label, rule, outcome, text, key, (start, seen.time), around))
    return misses, len(silent) - len(labels)


def _tell(rule: Rule, approach: Approach, words: Wording) -> tuple[str, str, Sighting | Silence | None]:
    """Returns the outcome, a sentence about it, and the record to draw."""
    if approach.standing:
        return "already open", "An episode had opened before the start, and was still open.", approach.standing
    if (longest := approach.longest) and -longest.distance < rule.hold:
        held = f"for {spell_span(-int(longest.distance))}" if longest.distance else "for one moment"
        return (
            "too brief",
            f"The condition held {held} at most, and FOR asks for {format_duration(rule.hold)}.",
            longest,
        )
    if longest:
        cause = "THROTTLE kept it from firing" if rule.throttle else "it didn't fire: tocsin explain says why"
        return "held back", f"The condition held, but {cause}.", longest
    if not (nearest := approach.nearest):
        return "no records", f"The stream {rule.stream.name} had no records.", None
    parts = followed_parts(rule)
    nulls = [part for n, part in enumerate(parts) if approach.was_null(n)]
    remarks = [f"{words(part.test)} was NULL on every record." for part in nulls[:_MOST_PARTS_TOLD]]
    expiry = expiry_part(rule)
    silence = None if expiry is None or approach.was_true(expiry) else approach.silence
    remarks += [_tell_silence(silence)] if silence else []
    if nearest.distance < FAR:
        failed = blamed(
            rule.condition, [None if held else FAR if gap is None else gap for held, gap, *_ in nearest.parts]
        )
        measured = [n for n in failed if parts[n].sides and nearest.parts[n][0] is False]
        told = [_shortfall(parts[n], nearest.parts[n][2:], words) for n in measured[:_MOST_PARTS_TOLD]]
        told += [f"{len(measured) - len(told)} more of its tests failed."] if measured[len(told) :] else []
        return "fell short", " ".join([*told, *remarks]) or "This record came nearest.", nearest
    told_already = [*nulls, *(part for n, part in enumerate(parts) if silence and n == expiry)]
    never = [part for n, part in enumerate(parts) if not approach.was_true(n) and part not in told_already]
    remarks += [f"{words(part.test)} was never true." for part in never[:_MOST_PARTS_TOLD]]
    text = " ".join(remarks) or "The parts of the condition were never true together."
    if silence:
        return NOT_EXPIRED, text, silence
    return _ALWAYS_NULL if nulls else _NEVER_TRUE, text, nearest


def _tell_silence(silence: Silence) -> str:
    longest = "longest silence" if silence.has_common_ttl else "silence that came nearest to its TTL"
    ongoing = " It runs up to the last record." if silence.is_ongoing else ""
    return f"The {longest} was {spell_span(silence.length)}, and TTL allows {spell_span(silence.ttl)}.{ongoing}"


def _shortfall(part: Part, values: Sequence[float], words: Wording) -> str:
    sides = [(words(side), value, constant_number(side)) for side, value in zip(part.sides, values, strict=True)]
    (name, value, _), (other, limit, fixed) = sides if sides[0][2] is None else sides[::-1]
    limit_text = f"{other} ({_spell(limit)})" if fixed is None else _spell(limit)
    if value == limit:
        return f"{name} reached {limit_text}, but didn't pass it."
    distance = float(abs(Decimal(repr(value)) - Decimal(repr(limit))))
    return (
        f"{name} was {_spell(value)}, which is {_spell(distance)} {'below' if value < limit else 'above'} {limit_text}."
    )


def _spell(number: float) -> str:
    """Spells a number exactly if that is short, and otherwise as plainly rounded."""
    return f"{number:.12g}" if float(f"{number:.12g}") == number else f"≈{number:.8g}"
