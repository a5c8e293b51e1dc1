"""This module works out how far back in time a stream or a rule looks."""

from collections.abc import Callable, Iterable

from tocsin.language.model.expressions import Expression, VariableValue, Window
from tocsin.language.model.joins import Join
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import Index, Inlet, Paired, Sessions, TumblingWindows
from tocsin.language.model.rules import Rule
from tocsin.language.model.sequences import EventSequence
from tocsin.language.model.streams import Rearranged, Stream
from tocsin.plugin import Fold

_HALF_LIVES = 10
"""A fading window looks this far back, where a value is down to a thousandth of its weight."""


class Lookback:
    """A lookback adds up the durations on the way from the sources: windows, TTLs, and tumbling windows' grace."""

    def __init__(self, plan: Plan, unmeasured: Callable[[Expression | Stream], float]) -> None:
        """`unmeasured` returns a length for what is not measured in time, such as a window of records."""
        self._unmeasured = unmeasured
        self._streams: dict[str, float] = {}
        self._expressions: dict[Expression, float] = {}
        """An alias may be read many times over."""
        for stage in plan.stages:  # Parents come first.
            for stream in stage.streams.values():
                parents = [stream.outlet] if isinstance(stream, Inlet) else stream.inputs
                inherited = max(map(self.of_stream, parents), default=0)
                self._streams[stream.name] = self._own(stream) + self.of_expressions(stream.reads) + inherited

    def of_stream(self, stream: Stream) -> float:
        return self._streams[stream.name]

    def of_rule(self, rule: Rule) -> float:
        """Returns how much input it takes to fill the values that the rule reads. Its FOR comes on top of that."""
        return self.of_stream(rule.stream) + self.of_expressions(rule.expressions)

    def of_expressions(self, expressions: Iterable[Expression]) -> float:
        return max(map(self._of_expression, expressions), default=0)

    def _of_expression(self, expression: Expression) -> float:
        if expression not in self._expressions:
            self._expressions[expression] = self._reach(expression) + self.of_expressions(expression.operands)
        return self._expressions[expression]

    def _reach(self, expression: Expression) -> float:
        own = self._unmeasured(expression) if isinstance(expression, VariableValue) else 0
        if isinstance(expression, Window):
            own = expression.width if expression.timed else self._unmeasured(expression)
            own *= _HALF_LIVES if expression.fades else 1
            if isinstance(expression.aggregate, Fold) and expression.aggregate.baseline:
                own *= 2  # It starts from the sample before the window.
            if expression.full:  # It takes a record from before the window to show that the key was there.
                own += expression.delay + self._unmeasured(expression)
        return own

    def _own(self, stream: Stream) -> float:
        if isinstance(stream, Index):
            return self._unmeasured(stream) if stream.ttl is None or stream.ttl_column is not None else stream.ttl
        if isinstance(stream, Sessions):
            return stream.longest + stream.gap + stream.grace
        if isinstance(stream, EventSequence):
            return 2 * stream.within  # A match that began earlier may have used up an open attempt's records.
        if isinstance(stream, Join):
            return max(stream.waits)
        if isinstance(stream, TumblingWindows):
            return stream.periods.longest * (stream.periods.reach + stream.has_baselines) + stream.grace
        return self._unmeasured(stream) if stream.interval or isinstance(stream, Paired | Rearranged) else 0
