"""The value of an expression, for one record or for a quiet key."""

from dataclasses import dataclass, is_dataclass
from datetime import timedelta

from tests.reference import windows
from tests.reference.model import Apply, Case, Column, Literal, Variable
from tests.reference.scalars import apply, truth


def walk(node):
    yield node
    if is_dataclass(node) or isinstance(node, dict | list | tuple):
        inner = vars(node) if is_dataclass(node) else node
        for part in inner.values() if isinstance(inner, dict) else inner:
            yield from walk(part)


@dataclass
class Scope:
    """What the expressions of one stream can read."""

    fields: dict
    variables: dict
    time: int
    latest: int
    samples: dict
    """Of the stream's windows, by their place."""
    quiet: bool
    """Whether the record, the key's newest, is being judged again. Windows then take nothing in."""

    def value(self, node, place):
        """Skips no operand, so every window sees every record. `place` tells windows apart."""
        match node:
            case None:
                return None
            case Literal(value):
                return value
            case Column(name):
                return self.fields[name]
            case Variable(name):
                return self.variables[name]
            case Apply(symbol, operands):
                values = [self.value(operand, (*place, n)) for n, operand in enumerate(operands)]
                if symbol == "^" and isinstance(operands[1], Literal):
                    symbol = "whole ^" if list(map(type, values)) == [int, int] and values[1] >= 0 else symbol
                return apply(symbol, *values)
            case Case():
                return self._case(node, place)
        return self._window(node, place)

    def _window(self, window, place):
        samples = self.samples.setdefault((isinstance(window.width, timedelta), place), [])
        if self.quiet:
            return windows.evaluate(window, samples, self.latest, newest=self.time)
        samples.append(windows.Sample(self.time, self.value(window.operand, (*place, 0)) if window.operand else True))
        return windows.evaluate(window, samples, self.latest)

    def _case(self, case, place):
        subject = self.value(case.subject, (*place, "subject"))
        results = []
        for n, (test, result) in enumerate(case.branches):
            test, result = self.value(test, (*place, "when", n)), self.value(result, (*place, "then", n))
            if truth(apply("=", subject, test) if case.subject else test):
                results.append(result)
        first, *_ = *results, self.value(case.otherwise, (*place, "else"))
        return float(first) if case.floats and first is not None else first
