"""These classes hold what `explain` is asked, and the firings that bear on it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tocsin.backtest.figures.tally import KeyValues
from tocsin.backtest.probes import watched_key
from tocsin.language.model.plan import Plan
from tocsin.language.model.rules import Rule
from tocsin.plugin import Firing


@dataclass(frozen=True)
class Question:
    """A question asks why a rule did or did not fire for a key at the time `at`."""

    plan: Plan
    rule: Rule
    """This is one of the plan's rules. An app may have had other versions of it."""
    key: dict[str, Any]
    """The key is in the form that a firing has."""
    at: int
    count: int
    """This many records of each stream are shown."""

    def is_about(self, rule: str, stream: str) -> bool:
        """Tells whether this is the rule. An edit may have moved it, so its stream counts only among namesakes."""
        namesakes = sum(other.name == rule for other in self.plan.rules)
        return rule == self.rule.name and (stream == self.rule.stream.name or namesakes == 1)

    def key_for(self, rule: Rule) -> KeyValues | None:
        """Returns the key as the engine holds it for this version of the rule, or None if that has other keys."""
        try:
            return watched_key(self.plan.masker, rule.stream, tuple(self.key[name] for name in rule.stream.keys))
        except (KeyError, ValueError):
            return None


@dataclass
class Firings:
    """This keeps the firings of the question's rule and key that are nearest to its time."""

    question: Question
    before: Firing | None = None
    after: Firing | None = None
    open: dict[str, Firing] = field(default_factory=dict)
    """These are the starts of the episodes that had not ended by then."""

    def add(self, firings: Iterable[Firing]) -> None:
        question = self.question
        for firing in firings:
            is_own = firing.key == question.key and question.is_about(firing.rule, firing.stream)
            # An end may come under another name, if the rule was renamed meanwhile.
            if not is_own and firing.episode not in self.open:
                continue
            if firing.time > question.at:
                self.after = firing if self.after is None or firing.time < self.after.time else self.after
                continue
            self.before = firing if self.before is None or firing.time >= self.before.time else self.before
            if firing.status == "firing":
                self.open[firing.episode] = firing
            elif firing.status != "updated":
                self.open.pop(firing.episode, None)
