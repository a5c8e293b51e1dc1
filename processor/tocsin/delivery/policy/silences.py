"""Decides which firings the active silences mute."""

import logging
from collections.abc import Callable, Iterable

from tocsin.engine.expressions.matching import compile_match
from tocsin.kafka.logs.silences import Silence
from tocsin.language.check.conditions import check_condition
from tocsin.language.errors import Mistake
from tocsin.language.model.plan import Plan
from tocsin.language.syntax.parser import parse_expression
from tocsin.plugin import Firing

log = logging.getLogger(__name__)


class Silences:
    """This holds one set of active silences, and compiles their conditions as they are needed."""

    def __init__(self, plan: Plan, active: Iterable[Silence] = ()) -> None:
        self.active = tuple(active)
        self._plan = plan
        renamed = [(rule.stream.name, {rule.name, rule.renamed_from}) for rule in plan.rules if rule.renamed_from]
        self._names = {(stream, name): names for stream, names in renamed for name in names}
        """A renamed rule has two names, since its open alerts keep the one that they started with."""
        self._tests: dict[tuple[str, str], Callable[[Firing], bool]] = {}

    def with_active(self, active: Iterable[Silence]) -> "Silences":
        """Returns another set of silences, which reuses the conditions that are compiled already."""
        following = Silences(self._plan, active)
        wanted = {silence.where for silence in following.active}
        following._tests = {key: test for key, test in self._tests.copy().items() if key[0] in wanted}
        return following

    def mute(self, firing: Firing) -> bool:
        return self.muting(firing) is not None

    def muting(self, firing: Firing) -> Silence | None:
        """Returns the first silence that mutes the firing."""
        names = {None, firing.rule, *self._names.get((firing.stream, firing.rule), ())}
        return next((each for each in self.active if each.rule in names and self._matches(each, firing)), None)

    def _matches(self, silence: Silence, firing: Firing) -> bool:
        """Returns whether the silence's condition holds. One that fails mutes nothing, so that somebody is told."""
        if silence.where is None:
            return True
        if (key := (silence.where, firing.stream)) not in self._tests:
            self._tests[key] = self._compile(*key)
        try:
            return self._tests[key](firing)
        except Exception as error:
            message = "the silence %s doesn't mute firing %s, since its condition failed: %s"
            log.error(message, silence.id, firing.id, error)
            return False

    def _compile(self, text: str, name: str) -> Callable[[Firing], bool]:
        try:
            stream = self._plan.streams[name]
            return compile_match(stream, check_condition(self._plan, stream, parse_expression(text)))
        except (KeyError, Mistake):  # The condition is about the fields of some other stream.
            return lambda firing: False
