"""What `explain` is asked, and the firings that bear on it."""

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
    plan: Plan
    rule: Rule
    """One of the plan's. An app may have had other versions of it."""
    key: dict[str, Any]
    """As a firing has it."""
    at: int
    count: int
    """How many records of each stream to show."""

    def is_about(self, rule: str, stream: str) -> bool:
        """An edit may have moved the rule to another stream, so that counts only where it tells namesakes apart."""
        namesakes = sum(other.name == rule for other in self.plan.rules)
        return rule == self.rule.name and (stream == self.rule.stream.name or namesakes == 1)

    def key_for(self, rule: Rule) -> KeyValues | None:
        """As the engine holds it for this version of the rule. None if that has another kind of key."""
        try:
            return watched_key(self.plan.masker, rule.stream, tuple(self.key[name] for name in rule.stream.keys))
        except (KeyError, ValueError):
            return None


@dataclass
class Firings:
    """Those of the rule and the key that are nearest to the time."""

    question: Question
    before: Firing | None = None
    after: Firing | None = None
    open: dict[str, Firing] = field(default_factory=dict)
    """The starts of the episodes that had no end by then."""

    def add(self, firings: Iterable[Firing]) -> None:
        question = self.question
        for firing in firings:
            # An end may come under another name, if the rule was renamed meanwhile.
            if firing.episode not in self.open and not (
                firing.key == question.key and question.is_about(firing.rule, firing.stream)
            ):
                continue
            if firing.time > question.at:
                self.after = firing if self.after is None or firing.time < self.after.time else self.after
                continue
            self.before = firing if self.before is None or firing.time >= self.before.time else self.before
            if firing.status == "firing":
                self.open[firing.episode] = firing
            else:
                self.open.pop(firing.episode, None)
